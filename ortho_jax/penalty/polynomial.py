"""Fast exact algorithms that treat a stride-1 kernel as a matrix polynomial K(z).

The self-convolution is the product K(z)^T K(1/z). Evaluating it at a few points takes one matrix
product per pair of points {z, 1/z}, far fewer than one per pair of taps. The two schemes here
differ only in their points, and so only in their tables.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

# Closed under z -> 1/z, which reverses each list. Written as (numerator, denominator), so that
# infinity is a point. Real points for more taps would lose too many float32 digits.
_REAL_POINTS = {
    1: [(1, 1)],
    2: [(-1, 3), (1, 1), (3, -1)],
    3: [(0, 1), (-1, 2), (1, 1), (2, -1), (1, 0)],
}


class Scheme(NamedTuple):
    """With L = left . K and R = right . K, the residual at each point is Y = L^T R - identity * I.

    The penalty is <Y, direct . Y + mirrored . Y^T>.
    """

    left: np.ndarray  # (points, parts, taps)
    right: np.ndarray
    identity: np.ndarray  # (points,)
    direct: np.ndarray  # (points, points), or (points,) where the points are orthogonal
    mirrored: np.ndarray | None


def can_interpolate(sizes: tuple[int, ...]) -> bool:
    """Whether real points keep float32 results within 1e-5: up to 3x3, or 2x2x2."""
    return max(sizes, default=1) <= 3 and int(np.prod(sizes)) <= 9


@functools.cache
def toom_cook_scheme(sizes: tuple[int, ...]) -> Scheme:
    """Real points: 13 products give a 3x3 kernel's 25 lags."""

    def powers(degree: int, size: int) -> np.ndarray:
        points = np.array(_REAL_POINTS[size], float)
        points /= np.linalg.norm(points, axis=1, keepdims=True)
        exponents = np.arange(degree + 1)
        return points[:, :1] ** exponents * points[:, 1:] ** exponents[::-1]

    one: np.ndarray = np.ones((1, 1))
    at_points = functools.reduce(np.kron, [powers(size - 1, size) for size in sizes], one)
    from_lags = functools.reduce(np.kron, [powers(2 * size - 2, size) for size in sizes], one)
    half = len(from_lags) // 2 + 1
    to_lags = np.linalg.inv(from_lags)
    # The later points hold the earlier ones' transposes; the middle one is its own transpose.
    to_lags[:, half - 1] /= 2
    own, mirror = to_lags[:, :half], to_lags[:, ::-1][:, :half]
    return Scheme(
        left=at_points[:half, None],
        right=at_points[::-1][:half, None],
        identity=from_lags[:half, half - 1],
        direct=2 * own.T @ own,
        mirrored=2 * own.T @ mirror,
    )


@functools.cache
def fourier_scheme(sizes: tuple[int, ...]) -> Scheme:
    """Roots of unity: twice the products, but well conditioned at any size.

    The real part of a Hermitian product is symmetric and its imaginary part antisymmetric, so
    their sum is one real matrix with the same norm.
    """
    lags = np.array([2 * size - 1 for size in sizes])
    count = int(lags.prod())
    frequencies = (np.array(list(np.ndindex(*lags))) - lags // 2)[count // 2 :] / lags
    angles = 2 * np.pi * frequencies @ np.array(list(np.ndindex(*sizes))).T
    cos, sin = np.cos(angles), np.sin(angles)
    weights = np.full(len(angles), 2 / count)
    weights[0] /= 2  # Frequency zero has no conjugate twin.
    left, right = np.stack([cos, sin], 1), np.stack([cos + sin, sin - cos], 1)
    return Scheme(left, right, np.ones(len(angles)), weights, None)


def value_and_gradient(
    kernel: jax.Array, precision: lax.PrecisionLike, scheme: Scheme, by_rows: bool
) -> tuple[jax.Array, jax.Array]:
    """The penalty and its gradient; `by_rows` gives those of the kernel with channels swapped."""
    einsum = functools.partial(jnp.einsum, precision=precision, preferred_element_type=kernel.dtype)
    inputs, outputs = kernel.shape[-2:]
    points, parts, taps = scheme.left.shape
    tables = [np.asarray(t, kernel.dtype).reshape(-1, taps) for t in (scheme.left, scheme.right)]
    flat = kernel.reshape(taps, -1)
    if by_rows and parts > 1:
        value, gradient = value_and_gradient(kernel.mT, precision, scheme, False)
        return value, gradient.mT
    left, right = (einsum("pt,tx->px", t, flat).reshape(points, -1, outputs) for t in tables)
    li, rj = ("pic", "pjc") if by_rows else ("pci", "pcj")
    eye = jnp.eye(inputs if by_rows else outputs, dtype=kernel.dtype)
    identity = np.asarray(scheme.identity, kernel.dtype)[:, None, None] * eye[None]
    residual = einsum(f"{li},{rj}->pij", left, right) - identity
    direct = np.asarray(scheme.direct, kernel.dtype)
    if scheme.mirrored is None:
        weighted = direct[:, None, None] * residual
    else:
        mirrored = np.asarray(scheme.mirrored, kernel.dtype)
        rows = residual.reshape(points, -1)
        weighted = einsum("qp,px->qx", direct, rows).reshape(residual.shape)
        weighted += einsum("qp,px->qx", mirrored, rows).reshape(residual.shape).mT
    if by_rows:
        backward = einsum("pij,pjc->pic", weighted, right), einsum("pij,pic->pjc", weighted, left)
    else:
        backward = einsum("pcj,pij->pci", right, weighted), einsum("pci,pij->pcj", left, weighted)
    from_left, from_right = (
        einsum("tp,px->tx", 2 * table.T, part.reshape(len(table), -1))
        for table, part in zip(tables, backward, strict=True)
    )
    return jnp.sum(residual * weighted), (from_left + from_right).reshape(kernel.shape)
