"""Matrix products whose gradients take the forms that XLA's CPU backend runs fastest."""

import jax
import numpy as np

from ortho_jax.models.cpu.fusion import materialize

Array = jax.Array


@jax.custom_jvp
def weigh(rows: Array, weights: Array) -> Array:
    """Returns `rows @ weights`."""
    return rows @ weights


@weigh.defjvp
def _weigh_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    (rows, weights), (drows, dweights) = primals, tangents
    count, inputs, outputs = *rows.shape[-2:], weights.shape[-1]
    if outputs < min(inputs, count):
        # The weights' gradient is up to three times as fast when it comes out wide, and is transposed afterwards.
        dweights = materialize(dweights.mT).mT
    return rows @ weights, drows @ weights + rows @ dweights


def transform(table: np.ndarray, x: Array) -> Array:
    """Returns `table @ x`. Autodiff would contract the table's first axis, which XLA does far more slowly."""

    @jax.custom_jvp
    def product(x: Array) -> Array:
        return table @ x

    @product.defjvp
    def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
        y = product(*primals)
        return y, jax.linear_transpose(lambda cotangent: table.T.copy() @ cotangent, y)(*tangents)[0]

    return product(x.reshape(table.shape[1], -1))
