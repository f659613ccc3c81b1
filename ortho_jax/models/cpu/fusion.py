"""Two ways to keep XLA's CPU backend from fusing operations that are faster apart."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir


def materialize(x: jax.Array) -> jax.Array:
    """The identity, but computed only once, and so is its cotangent.

    XLA recomputes cheap elementwise chains inside each consumer, which makes a residual stream
    quadratic in depth. It does not duplicate a division, so on the CPU this divides by 1.
    """
    return _materialize.bind(x)


def _divide_by_one(x: jax.Array) -> jax.Array:
    # XLA would turn division by any mere broadcast into multiplication, so the 1 depends on x.
    return x / jnp.where(x == x, 1, 2).astype(x.dtype)


# A primitive, because its lowering is not linear and so could not be transposed.
_materialize = Primitive("materialize")
_materialize.def_impl(lambda x: x)
_materialize.def_abstract_eval(lambda x: x)
ad.deflinear2(_materialize, lambda cotangent, _: [materialize(cotangent)])
batching.defvectorized(_materialize)
mlir.register_lowering(_materialize, lambda _, x: [x])
mlir.register_lowering(_materialize, mlir.lower_fun(_divide_by_one, multiple_results=False), platform="cpu")


def unfused(function: Callable[..., jax.Array], *arguments: jax.Array) -> jax.Array:
    """`function(*arguments)` in a branch that is always taken, since XLA fuses nothing into a branch."""
    return lax.cond(lax.optimization_barrier(True), function, lambda *a: jnp.zeros_like(function(*a)), *arguments)
