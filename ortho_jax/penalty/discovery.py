"""Finds a model's convolutions and their geometry, which its parameters alone do not show."""

import math
import re
import sys
from collections.abc import Iterator
from typing import Any

import flax.linen as nn
import jax
import jax.extend.core
import numpy as np

from ortho_jax.errors import InputError, listing
from ortho_jax.penalty.declaration import make_layer
from ortho_jax.penalty.layers import Layer, Layers, Patterns, select_names
from ortho_jax.penalty.tree import PyTree, named_leaves

# By kernel path: its layer, or the reason why it cannot be penalised.
Findings = dict[str, Layer | str]

_CUSTOM = "is in a custom module; describe it with declare_layers"
_NORMALISED = "is normalised before use"
_RESTACKED = "is not stacked along its first axis; describe it with declare_layers"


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
      *call_args: what you gave `model.init` after the key, so that it reaches the same layers.
        `jax.ShapeDtypeStruct` will do for an array. An NNX model needs none.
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
        if call_kwargs:
            raise InputError(f"An NNX model takes only include, exclude and dense; got {listing(call_kwargs)}.")
    kept = select_names(findings, include, exclude)
    problems = [f"{path} {why}" for path, why in findings.items() if path in kept and isinstance(why, str)]
    if problems:
        raise InputError(f"Cannot penalise every convolution: {'; '.join(problems)}. Or pass exclude=.")
    if not findings:
        raise InputError("The model has no convolution to penalise. For dense layers, pass dense=True.")
    if not kept:
        raise InputError("Every layer is excluded.")
    return Layers(tuple(v for path, v in findings.items() if path in kept and isinstance(v, Layer)))


def _describe(module: Any, path: str, shape: tuple[int, ...]) -> Layer | str:
    """Reads a Flax convolution or dense layer. Linen and NNX name their attributes alike."""
    sizes = tuple(np.atleast_1d(getattr(module, "kernel_size", ())).tolist())
    stacked = len(shape) - len(sizes) - 2
    if getattr(module, "mask", None) is not None:
        return "is masked"
    if np.any(np.asarray(getattr(module, "input_dilation", None) or 1) != 1):
        return "dilates its input; use ConvTranspose"
    if shape[stacked:-2] != sizes:
        return _RESTACKED
    return make_layer(
        path,
        shape,
        "N" * stacked + "S" * len(sizes) + "IO",
        getattr(module, "strides", 1),
        getattr(module, "kernel_dilation", 1),
        getattr(module, "feature_group_count", 1),
        # With `transpose_kernel`, the kernel is stored as the plain convolution's already.
        transposed=not getattr(module, "transpose_kernel", True),
    )


def _trace_init(
    model: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[jax.extend.core.Jaxpr, dict[str, tuple[int, ...]], list[nn.Module], list[str]]:
    """The program of `model.init`, its parameters' shapes, and each call's module and scope."""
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
    return program.jaxpr, {path: leaf.shape for path, leaf in named_leaves(params).items()}, called, scopes


def _scope_of(path: str) -> str:
    return path[: path.rfind("/") + 1]


def _search_linen(model: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], dense: bool) -> Findings:
    program, shapes, called, scopes = _trace_init(model, args, kwargs)
    # `nn.jit` does not call a module that it has traced before. Doing without jit is slower, and unrolls scans.
    if set(map(_scope_of, shapes)) - set(scopes):
        with jax.disable_jit():
            program, shapes, called, scopes = _trace_init(model, args, kwargs)
    # A scan stacks along the first axis and then transposes, which shapes alone may not reveal.
    moved = {id(eqn.outvars[0]) for eqn in program.eqns if eqn.primitive.name == "transpose"}
    restacked = {path for path, var in zip(shapes, program.outvars, strict=True) if id(var) in moved}
    convolving = set(_kernel_sizes(program))
    known = (nn.Conv, nn.ConvTranspose, *([nn.Dense] if dense else []))
    findings: Findings = {}
    rescaled: list[str] = []
    suspects: list[str] = []
    linear = nn.Dense | nn.DenseGeneral | nn.Embed
    matrices = {scope for module, scope in zip(called, scopes, strict=True) if isinstance(module, linear)}
    for index, (module, scope) in enumerate(zip(called, scopes, strict=True)):
        path = f"{scope}kernel"
        if isinstance(module, nn.WeightNorm | nn.SpectralNorm):
            rescaled.append("".join(f"{key}/" for key in module.layer_instance.path))
        elif isinstance(module, nn.ConvLocal):
            findings[path] = "does not share its weights over space"
        elif isinstance(module, known) and path in shapes:
            findings[path] = _describe(module, path, shapes[path])
            if path in restacked and len(shapes[path]) > np.size(getattr(module, "kernel_size", ())) + 2:
                findings[path] = _RESTACKED
            # Weight standardisation is usually written as a `Conv` with its own `param`.
            if scope.startswith(tuple(rescaled)) or type(module).param is not nn.Module.param:
                findings[path] = _NORMALISED
        elif sizes := {size for caller, size in convolving if caller == index}:
            # A hand-written convolution's kernel is its module's own, or else shows by its size, perhaps stacked.
            for name, shape in shapes.items():
                own, fits = _scope_of(name) == scope, sizes & {math.prod(shape), math.prod(shape[1:])}
                if (own and len(shape) > 2) or (fits and len(shape) > 1 and _scope_of(name) not in matrices):
                    suspects.append(name)
    return findings | {name: _CUSTOM for name in suspects if name not in findings}


def _kernel_sizes(program: jax.extend.core.Jaxpr, caller: int = -1) -> Iterator[tuple[int, int]]:
    """For each convolution primitive, the innermost module call around it and the size of its kernel."""
    for equation in program.eqns:
        calls = re.findall(r"ortho_call_(\d+)", str(equation.source_info.name_stack))
        innermost = int(calls[-1]) if calls else caller
        if equation.primitive.name == "conv_general_dilated":
            yield innermost, np.size(equation.invars[1].aval)  # type: ignore[arg-type]
        for inner in jax.extend.core.jaxprs_in_params(equation.params):
            yield from _kernel_sizes(inner, innermost)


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
            if any(isinstance(modules.get(keys[:n]), nnx.WeightNorm | nnx.SpectralNorm) for n in range(len(keys))):
                findings[path] = _NORMALISED
        elif np.ndim(param.get_value()) > 2 and not type(module).__module__.startswith("flax.nnx.nn."):
            findings[path] = _CUSTOM
    return findings
