"""The penalty of a whole parameter tree."""

import functools
import math
import numbers
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from ortho_jax.errors import InputError, choose, listing
from ortho_jax.penalty import alternatives
from ortho_jax.penalty.convolution import widen
from ortho_jax.penalty.kernel import METHODS, kernel_penalty
from ortho_jax.penalty.layers import Layer, Layers

PyTree = Any

# Below this squared length, the gradient of normalising a filter would overflow float32.
_DEAD_FILTER = 1e-24


def path_name(path: jax.tree_util.KeyPath) -> str:
    """A leaf's keys joined by "/", without the box that NNX or `nn.Partitioned` puts around it."""
    if path and path[-1] == jax.tree_util.GetAttrKey("value"):
        path = path[:-1]
    return jax.tree_util.keystr(path, simple=True, separator="/")


def named_leaves(tree: PyTree) -> dict[str, Any]:
    """Returns the leaves of any pytree by their `path_name`."""
    return {path_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def locate(params: PyTree, layers: Layers) -> list[str]:
    """Each layer's leaf name in `params`, which may also be Linen's whole `variables`."""
    leaves = named_leaves(params)
    names = [layer.path if layer.path in leaves else f"params/{layer.path}" for layer in layers]
    missing = [layer.path for layer, name in zip(layers, names, strict=True) if name not in leaves]
    if missing:
        raise InputError(f"The parameters lack {listing(missing)}. They hold {listing(leaves)}.")
    return names


def gather_kernels(params: PyTree, layers: Layers) -> list[jax.Array]:
    """The stored kernels, in the order of `layers`."""
    leaves = named_leaves(params)
    return [leaves[name] for name in locate(params, layers)]


def replace_kernels(tree: PyTree, kernels: Mapping[str, jax.Array]) -> PyTree:
    """Returns a copy of `tree` in which the leaves with these names are replaced."""
    return jax.tree.map_with_path(lambda path, leaf: kernels.get(path_name(path), leaf), tree)


def check_options(method: str, criterion: str, every: int = 1) -> None:
    """Refuses an unknown method or criterion, and an `every` that is no count of steps."""
    choose("penalty method", method, METHODS)
    choose("penalty criterion", criterion, dict.fromkeys(["conv", *alternatives.CRITERIA]))
    is_injected = isinstance(every, jax.Array)  # `optax.inject_hyperparams` turns every number into an array.
    if not (is_injected or (isinstance(every, numbers.Integral) and every >= 1)):
        raise InputError(f"The penalty's `every` is a whole number of steps from 1; got {every!r}.")


def layer_penalties(
    params: PyTree,
    layers: Layers,
    method: str = "auto",
    criterion: str = "conv",
    precision: lax.PrecisionLike = "highest",
    scale_free: bool = False,
) -> dict[str, jax.Array]:
    """Returns each layer's penalty, by layer name. The arguments are those of `orthogonal_penalty`."""
    check_options(method, criterion)
    values = _penalties(gather_kernels(params, layers), layers, method, criterion, precision, scale_free)
    return {layer.name: value for layer, value in zip(layers, values, strict=True)}


def orthogonal_penalty(
    params: PyTree,
    layers: Layers,
    method: str = "auto",
    criterion: str = "conv",
    precision: lax.PrecisionLike = "highest",
    scale_free: bool = False,
) -> jax.Array:
    """Returns the sum of `kernel_penalty` over the layers.

    Args:
      params: the parameter tree.
      layers: from `find_layers` or `declare_layers`.
      method: the algorithm; see `kernel_penalty`.
      criterion: "conv" is the orthogonal convolution penalty. "kernel" and "srip" are the
        alternatives of Bansal et al. 2018, which look only at the flattened kernel.
      precision: of the products.
      scale_free: first gives every filter the length that it has in an orthogonal layer, so that
        only the angles between filters count. Use it for weights that were trained without the penalty.
    """
    values = layer_penalties(params, layers, method, criterion, precision, scale_free=scale_free)
    return jnp.sum(jnp.asarray(list(values.values())))


def penalty_share(params: PyTree, layers: Layers, axis_name: str, **options: Any) -> jax.Array:
    """Under `pmap` or `shard_map`, the penalty of this device's share of the layers.

    The shares add up to `orthogonal_penalty`, whose options apply, so N devices each do about
    1/N of its work.
    """
    shares = share_out(layers, lax.axis_size(axis_name))
    if len(shares) == 1:
        return orthogonal_penalty(params, layers, **options)
    # Adding it marks a value as varying over devices. Otherwise `shard_map` would sum the kernels'
    # gradients inside the branches, where devices do not meet.
    zero = 0 * (device := lax.axis_index(axis_name))

    def varying(array: jax.Array) -> jax.Array:
        return array + zero.astype(array.dtype)

    kernels = {layer.path: varying(k) for layer, k in zip(layers, gather_kernels(params, layers), strict=True)}
    branches = [lambda k, share=share: varying(orthogonal_penalty(k, share, **options)) for share in shares]
    return lax.switch(device, branches, kernels)


def share_out(layers: Layers, count: int) -> list[Layers]:
    """Deals the layers, dearest first, each to the share that has least work so far."""

    def work(layer: Layer) -> int:
        *sizes, inputs, outputs = layer.kernel_shape
        products = 2 if math.prod(sizes) == 1 else 4 * math.prod(sizes)
        return layer.copies * products * inputs * outputs * min(inputs, outputs // layer.groups)

    shares: list[list[Layer]] = [[] for _ in range(count)]
    for layer in sorted(layers, key=work, reverse=True):
        min(shares, key=lambda share: sum(map(work, share))).append(layer)
    return [Layers(tuple(share)) for share in shares]


def penalty_table(params: PyTree, layers: Layers) -> str:
    """A printable table of the layers, with each one's penalty in excess of its minimum."""
    values = layer_penalties(params, layers)
    return layers.table(excess=[f"{float(values[layer.name]) - layer.minimum:.4g}" for layer in layers])


@functools.partial(jax.jit, static_argnums=(2, 3, 4, 5))
def _penalties(
    kernels: list[jax.Array],
    layers: Layers,
    method: str,
    criterion: str,
    precision: lax.PrecisionLike,
    scale_free: bool,
) -> list[jax.Array]:
    def of_kernel(kernel: jax.Array, layer: Layer) -> jax.Array:
        if scale_free:
            dimensions = layer.input_dimensions if criterion == "conv" else math.prod(kernel.shape[:-1])
            kernel = _normalize_filters(kernel, dimensions, layer.groups)
        if criterion != "conv":
            return alternatives.CRITERIA[criterion](kernel, layer.groups, precision)
        return kernel_penalty(
            kernel, layer.strides, dilation=layer.dilation, groups=layer.groups, method=method, precision=precision
        )

    def of_layer(stored: jax.Array, layer: Layer) -> jax.Array:
        stack = layer.kernels(widen(stored))
        if layer.copies == 1:
            return of_kernel(stack.squeeze(0), layer)
        return jax.vmap(lambda kernel: of_kernel(kernel, layer))(stack).sum()

    return jax.tree.map(of_layer, kernels, list(layers))


def _normalize_filters(kernel: jax.Array, dimensions: int, groups: int) -> jax.Array:
    """Gives each filter length 1, or less where a group's filters outnumber the dimensions that they share.

    The shorter length keeps the least penalty at `Layer.minimum`. A filter of zeros stays zero.
    """
    wanted = min(1.0, dimensions * groups / kernel.shape[-1])
    squared_lengths = jnp.sum(kernel**2, axis=range(kernel.ndim - 1), keepdims=True)
    alive = squared_lengths > _DEAD_FILTER
    factors = lax.rsqrt(jnp.where(alive, squared_lengths, 1) / wanted)
    return kernel * jnp.where(alive, factors, 0)
