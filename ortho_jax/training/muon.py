"""Muon's direction for convolutions' kernels (Jordan et al. 2024).

It equals that of `optax.contrib.muon` with `preconditioning="schatten"`. Optax multiplies the whole
matrix twice in each iteration. This iterates on the small Gram matrix, which takes fewer large products.
"""

import functools
import math

import jax
import jax.numpy as jnp
import optax

# Of the polynomial x * (a + b x^2 + c x^4), which pushes singular values towards 1.
_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
# Each iteration amplifies the Gram matrix's rounding about twelvefold, which float32 bears this often.
MAX_ITERATIONS = 5


def scale_by_muon(momentum: float, iterations: int) -> optax.GradientTransformation:
    """Returns Nesterov momentum, orthogonalised for each kernel as a matrix with a column per filter."""

    def direction(kernel: jax.Array, _: object) -> jax.Array:
        matrix = kernel.reshape(-1, kernel.shape[-1])
        inputs, outputs = matrix.shape
        return math.sqrt(max(1, outputs / inputs)) * orthogonalize(matrix, iterations).reshape(kernel.shape)

    return optax.chain(optax.trace(momentum, nesterov=True), optax.stateless_with_tree_map(direction))


@jax.jit(static_argnums=1)
def orthogonalize(matrix: jax.Array, iterations: int) -> jax.Array:
    """Returns the matrix with its singular values moved towards 1 by Newton-Schulz iterations."""
    is_tall = matrix.shape[0] >= matrix.shape[1]
    # Scaled first, so that the Gram matrix of tiny gradients does not underflow.
    matrix = matrix / (jnp.linalg.norm(matrix) + 1e-12)
    gram = _product(matrix.T, matrix) if is_tall else _product(matrix, matrix.T)
    size = jnp.linalg.norm(gram) + 1e-12  # At least the largest eigenvalue.
    gram = gram / size
    a, b, c = _COEFFICIENTS
    identity = jnp.eye(len(gram), dtype=gram.dtype)
    factors = []
    for _ in range(iterations):
        factor = a * identity + b * gram + c * _product(gram, gram)
        factors.append(factor)
        gram = _product(_product(factor, gram), factor)
    whole = functools.reduce(_product, factors) / jnp.sqrt(size)
    return _product(matrix, whole) if is_tall else _product(whole, matrix)


def _product(left: jax.Array, right: jax.Array) -> jax.Array:
    return jnp.matmul(left, right, precision="highest")  # Accelerators would round to too few bits.
