"""Finds a model's convolutions and their geometry, which its parameters alone do not show."""

import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.extend.core
import numpy as np

from ortho_jax.errors import InputError
from ortho_jax.penalty.geometry import PerAxis, check_kernel, per_axis
from ortho_jax.penalty.layers import Layer, Layers, Patterns, select_names
from ortho_jax.penalty.tree import PyTree, named_leaves

# By kernel path: its layer, or the reason why it cannot be penalised.
Findings = dict[str, Layer | str]

_CUSTOM = "is in a custom module; describe it with declare_layers"


def find_layers(
    model: Any,
    *call_args: Any,
    include: Patterns = None,
    exclude: Patterns = None,
    dense: bool = False,
    **call_kwargs: Any,
) -> Layers:
    """Lists the convolutions of a Linen or NNX model, without computing anything.

    Args:
      model: a Linen or NNX module.
      *call_args: what `model.init` takes after the key; `jax.ShapeDtypeStruct` will do for an
        array. An NNX model needs none.
      include: shell-style patterns for the layers to keep; by default, all.
      exclude: patterns for the layers to leave out.
      dense: whether to take dense layers too. Attention projections are never taken.
      **call_kwargs: passed to `model.init`.

    Raises:
      InputError: if a pattern matches nothing, no layer is left, or a convolution that is not
        excluded cannot be penalised.

    >>> model = nn.Sequential([nn.Conv(8, (3, 3), strides=2), nn.relu, nn.Dense(4)])
    >>> print(find_layers(model, np.zeros((1, 8, 8, 3))))
    layer     kernel   strides  dilation  groups  minimum
    layers_0  3x3x3x8  2x2      1x1       1       0
    """
    if isinstance(model, nn.Module):
        findings = _search_linen(model, call_args, call_kwargs, dense)
    else:
        findings = _search_nnx(model, dense)
    kept = select_names(findings, include, exclude)
    problems = [f"{path} {why}" for path, why in findings.items() if path in kept and isinstance(why, str)]
    if problems:
        raise InputError(f"Cannot penalise every convolution: {'; '.join(problems)}. Or pass exclude=.")
    if not kept:
        raise InputError("The model has no convolution to penalise. For dense layers, pass dense=True.")
    return Layers(tuple(v for path, v in findings.items() if path in kept and isinstance(v, Layer)))


def declare_layers(params: PyTree, kernels: Mapping[str, Mapping[str, Any]], *, layout: str) -> Layers:
    """Describes the convolutions of any pytree, such as an Equinox model or Haiku parameters.

    Args:
      params: the tree.
      kernels: for each pattern of leaf paths, any of `strides`, `dilation`, `groups` and `layout`.
        Where patterns overlap, the later one wins.
      layout: one letter per stored axis: "I" for inputs, "O" for outputs, "N" for stacked layers
        and any other for space. Flax and Haiku use "HWIO", Equinox "OIHW". For a transposed
        convolution, write "O" on its input axis and "I" on its output axis.

    >>> params = {"stem": {"w": np.zeros((8, 3, 5, 5))}}
    >>> declare_layers(params, {"stem/w": {"strides": 2}}, layout="OIHW")[0].kernel_shape
    (5, 5, 3, 8)
    """
    leaves = named_leaves(params)
    layers = {
        path: _layer(path, np.shape(leaves[path]), **{"layout": layout, **geometry})
        for pattern, geometry in kernels.items()
        for path in select_names(leaves, pattern)
    }
    return Layers(tuple(layers[path] for path in leaves if path in layers))


def _layer(
    path: str, shape: tuple[int, ...], layout: str, strides: PerAxis = 1, dilation: PerAxis = 1, groups: int = 1
) -> Layer:
    if len(layout) != len(shape) or layout.count("I") != 1 or layout.count("O") != 1:
        raise InputError(f"{path} has shape {shape}, which does not fit the layout {layout!r}.")
    order = {"N": 0, "I": 2, "O": 3}
    axes = tuple(sorted(range(len(shape)), key=lambda axis: order.get(layout[axis], 1)))
    check_kernel([shape[axis] for axis in axes], groups)
    rank = sum(letter not in order for letter in layout)
    steps, gaps = per_axis(strides, rank, "strides"), per_axis(dilation, rank, "dilation")
    return Layer(path, tuple(shape), steps, gaps, groups, axes)


def _describe(module: Any, path: str, shape: tuple[int, ...]) -> Layer | str:
    """Reads a Flax convolution or dense layer. Linen and NNX name their attributes alike."""
    sizes = tuple(np.atleast_1d(getattr(module, "kernel_size", ())).tolist())
    stacked = len(shape) - len(sizes) - 2
    if getattr(module, "mask", None) is not None:
        return "is masked"
    if np.any(np.asarray(getattr(module, "input_dilation", None) or 1) != 1):
        return "dilates its input; use ConvTranspose"
    if shape[stacked:-2] != sizes:
        return "is not stacked along its first axis; describe it with declare_layers"
    # A transposed convolution is orthogonal exactly when the convolution it transposes is.
    channels = "IO" if getattr(module, "transpose_kernel", True) else "OI"
    return _layer(
        path,
        shape,
        "N" * stacked + "S" * len(sizes) + channels,
        getattr(module, "strides", 1),
        getattr(module, "kernel_dilation", 1),
        getattr(module, "feature_group_count", 1),
    )


def _search_linen(model: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], dense: bool) -> Findings:
    called: list[nn.Module] = []
    scopes: list[str] = []

    def record(method: Any, args: Any, kwargs: Any, context: Any) -> Any:
        if context.method_name == "setup" or context.module.scope is None:
            return method(*args, **kwargs)
        called.append(context.module)
        scopes.append("".join(f"{key}/" for key in context.module.scope.path))
        with jax.named_scope(f"ortho_call_{len(called) - 1}"):
            return method(*args, **kwargs)

    # Flags such as `train` must stay concrete, so only shape placeholders become arguments.
    leaves, structure = jax.tree.flatten((args, kwargs))
    abstract = {i: leaf for i, leaf in enumerate(leaves) if isinstance(leaf, jax.ShapeDtypeStruct)}

    def initialise(arrays: dict[int, jax.Array]) -> PyTree:
        args, kwargs = jax.tree.unflatten(structure, [arrays.get(i, leaf) for i, leaf in enumerate(leaves)])
        with nn.intercept_methods(record):
            return model.init(kwargs.pop("rngs", jax.random.key(0)), *args, **kwargs).get("params", {})

    program, params = jax.make_jaxpr(initialise, return_shape=True)(abstract)
    shapes = {path: leaf.shape for path, leaf in named_leaves(params).items()}
    # A scan stacks along the first axis and then transposes, which shapes alone may not reveal.
    moved = {id(eqn.outvars[0]) for eqn in program.eqns if eqn.primitive.name == "transpose"}
    restacked = {path for path, var in zip(shapes, program.jaxpr.outvars, strict=True) if id(var) in moved}
    convolving = set(_convolving_calls(program.jaxpr))
    known = (nn.Conv, nn.ConvTranspose, *([nn.Dense] if dense else []))
    findings: Findings = {}
    rescaled: list[str] = []
    for index, (module, scope) in enumerate(zip(called, scopes, strict=True)):
        path = f"{scope}kernel"
        if isinstance(module, nn.WeightNorm | nn.SpectralNorm):
            rescaled.append("".join(f"{key}/" for key in module.layer_instance.path))
        elif isinstance(module, nn.ConvLocal):
            findings[path] = "does not share its weights over space"
        elif isinstance(module, known) and path in shapes:
            findings[path] = _describe(module, path, shapes[path])
            if path in restacked and len(shapes[path]) > np.size(getattr(module, "kernel_size", ())) + 2:
                findings[path] = "is not stacked along its first axis; describe it with declare_layers"
            if scope.startswith(tuple(rescaled)):
                findings[path] = "is normalised before use"
        elif index in convolving:
            own = [name for name in shapes if name.startswith(scope) and "/" not in name.removeprefix(scope)]
            findings |= {name: _CUSTOM for name in own if len(shapes[name]) > 2}
    return findings


def _convolving_calls(program: jax.extend.core.Jaxpr, caller: int = -1) -> Iterator[int]:
    """The innermost module call around each convolution primitive."""
    for equation in program.eqns:
        calls = re.findall(r"ortho_call_(\d+)", str(equation.source_info.name_stack))
        innermost = int(calls[-1]) if calls else caller
        if equation.primitive.name == "conv_general_dilated":
            yield innermost
        for inner in jax.extend.core.jaxprs_in_params(equation.params):
            yield from _convolving_calls(inner, innermost)


def _search_nnx(model: Any, dense: bool) -> Findings:
    nnx = sys.modules.get("flax.nnx")  # Whoever has an NNX model has imported it.
    if nnx is None or not isinstance(model, nnx.Module):
        raise InputError(f"find_layers takes a Linen or NNX model, not {type(model).__name__}; see declare_layers.")
    known = (nnx.Conv, nnx.ConvTranspose, *([nnx.Linear] if dense else []))
    modules = dict(nnx.iter_modules(model))
    findings: Findings = {}
    for keys, param in nnx.to_flat_state(nnx.state(model, nnx.Param)):
        path, module = "/".join(map(str, keys)), modules.get(keys[:-1])
        if isinstance(module, known) and keys[-1] == "kernel":
            findings[path] = _describe(module, path, param.shape)
            if isinstance(modules.get(keys[:-2]), nnx.WeightNorm | nnx.SpectralNorm):
                findings[path] = "is normalised before use"
        elif np.ndim(param.get_value()) > 2 and not type(module).__module__.startswith("flax."):
            findings[path] = _CUSTOM
    return findings
