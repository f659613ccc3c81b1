"""Traces a Linen model's `init` without computing anything, and records what it did."""

import dataclasses
import re
from collections.abc import Iterator
from typing import Any

import flax.linen as nn
import jax
import jax.extend.core
import numpy as np

from ortho_jax.penalty.tree import PyTree, named_leaves

_CALL_MARK = "ortho_call_"


@dataclasses.dataclass
class Call:
    """One call of a module's method.

    Attributes:
      scope: the prefix of the paths of the module's own parameters, such as "block1/conv/".
      kernel_sizes: the number of values in the kernel of each convolution that the method itself ran.
    """

    module: nn.Module
    scope: str
    kernel_sizes: set[int] = dataclasses.field(default_factory=set)


@dataclasses.dataclass(frozen=True)
class Trace:
    """What `init` did.

    Attributes:
      shapes: of the parameters, by path.
      transposed: the paths of the parameters whose last operation was a transposition.
    """

    calls: list[Call]
    shapes: dict[str, tuple[int, ...]]
    transposed: set[str]


def scope_of(path: str) -> str:
    """Returns a parameter's path without its last part: "a/b/kernel" gives "a/b/"."""
    return path[: path.rfind("/") + 1]


def as_scope(keys: tuple[str, ...]) -> str:
    """Returns the scope of the module at these keys: ("a", "b") gives "a/b/"."""
    return "".join(f"{key}/" for key in keys)


def trace_init(model: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Trace:
    """Traces `model.init(key, *args, **kwargs)` so that every module with parameters is seen."""
    trace = _trace_once(model, args, kwargs)
    unseen_scopes = set(map(scope_of, trace.shapes)) - {call.scope for call in trace.calls}
    if not unseen_scopes:
        return trace
    # `nn.jit` does not call a module that it has traced before. Doing without jit is slower, and unrolls scans.
    with jax.disable_jit():
        return _trace_once(model, args, kwargs)


def _trace_once(model: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Trace:
    calls: list[Call] = []

    def record(method: Any, args: Any, kwargs: Any, context: Any) -> Any:
        if context.method_name == "setup" or context.module.scope is None:
            return method(*args, **kwargs)
        calls.append(Call(context.module, as_scope(context.module.scope.path)))
        with jax.named_scope(f"{_CALL_MARK}{len(calls) - 1}"):  # It marks the call's operations in the program.
            return method(*args, **kwargs)

    # Flags such as `train` must stay concrete, so only shape placeholders become arguments.
    leaves, structure = jax.tree.flatten((args, kwargs))
    placeholders = {place: leaf for place, leaf in enumerate(leaves) if isinstance(leaf, jax.ShapeDtypeStruct)}

    def initialise(arrays: dict[int, jax.Array]) -> PyTree:
        args, kwargs = jax.tree.unflatten(structure, [arrays.get(place, leaf) for place, leaf in enumerate(leaves)])
        rngs = kwargs.pop("rngs", jax.random.key(0))
        with nn.intercept_methods(record):
            return model.init(rngs, *args, **kwargs).get("params", {})

    closed_program, params = jax.make_jaxpr(initialise, return_shape=True)(placeholders)
    program = closed_program.jaxpr
    for call_index, kernel_size in _convolutions(program):
        calls[call_index].kernel_sizes.add(kernel_size)
    shapes = {path: leaf.shape for path, leaf in named_leaves(params).items()}
    transposes = {id(equation.outvars[0]) for equation in program.eqns if equation.primitive.name == "transpose"}
    transposed = {path for path, output in zip(shapes, program.outvars, strict=True) if id(output) in transposes}
    return Trace(calls, shapes, transposed)


def _convolutions(program: jax.extend.core.Jaxpr, outer_call: int = 0) -> Iterator[tuple[int, int]]:
    """Yields, for each convolution, the index of the innermost call around it and the size of its kernel."""
    for equation in program.eqns:
        marks = re.findall(rf"{_CALL_MARK}(\d+)", str(equation.source_info.name_stack))
        innermost_call = int(marks[-1]) if marks else outer_call
        if equation.primitive.name == "conv_general_dilated":
            yield innermost_call, np.size(equation.invars[1].aval)  # type: ignore[arg-type]
        for inner_program in jax.extend.core.jaxprs_in_params(equation.params):
            yield from _convolutions(inner_program, innermost_call)
