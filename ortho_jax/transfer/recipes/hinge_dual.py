"""The L2 hinge SVM along a grid of C, solved exactly in its dual form.

liblinear starts afresh at each C, and crawls once there are a thousand rows. Given a good guess of which rows
lie on the margin, a few linear solves find the solution (Hintermüller, Ito and Kunisch 2002).
"""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from ortho_jax.transfer.recipes.liblinear import fit_svm
from ortho_jax.transfer.recipes.linear import Linear, score_per_class

_LARGEST_MATRIX = 5000  # Its side. Past this, liblinear takes over, as it needs no matrix.
_MOST_ROWS_PER_COLUMN = 20  # Past this, the guesses seldom settle, and liblinear is quicker.
_MOST_STEPS = 40
_TOLERANCE = 1e-6
_JITTER = 1e-9  # Repeated rows would make the Gram matrix singular.
_ROUGH_STEPS = (50, 300)  # The least and the most. More rows take more.
_RELAXATION = 1.8


@dataclasses.dataclass(frozen=True)
class _Gram:
    """The products of the design's rows with each other. `whole` holds them all where that is the cheaper form."""

    design: np.ndarray
    whole: np.ndarray | None

    def times(self, mix: np.ndarray) -> np.ndarray:
        return self.design @ (mix @ self.design) if self.whole is None else self.whole @ mix

    def among(self, rows: np.ndarray) -> np.ndarray:
        if self.whole is not None:
            return self.whole.take(rows, 0).take(rows, 1)
        chosen = self.design[rows]
        return chosen @ chosen.T


def dual_path(features: np.ndarray, labels: np.ndarray, grid: Sequence[float]) -> Iterator[Linear]:
    """Yields the model of `LinearSVC(loss="hinge", C=c)` for each c."""
    # As in liblinear, the intercept is the weight of a feature that is always 1.
    design = np.column_stack([features, np.ones(len(features))])
    num_classes = labels.max() + 1
    positives = [1] if num_classes == 2 else range(num_classes)
    paths = _paths(design, [np.where(labels == label, 1.0, -1.0) for label in positives], grid)
    for c, *solutions in zip(grid, *paths, strict=True):
        if any(mix is None for mix in solutions):
            yield fit_svm(features, labels, c, sparse=False)
        else:
            weights = design.T @ np.stack(solutions, axis=1)
            yield score_per_class(weights[:-1], weights[-1])


def _paths(design: np.ndarray, signs: list[np.ndarray], grid: Sequence[float]) -> list[list[np.ndarray | None]]:
    """Returns what `_solve` makes of each C, for each class's signs. None leaves that C to liblinear."""
    rows, columns = design.shape
    if min(rows, columns) > _LARGEST_MATRIX or rows > _MOST_ROWS_PER_COLUMN * columns:
        return [[None] * len(grid) for _ in signs]
    if rows < columns:
        gram = _Gram(design, design @ design.T)
        return [_step_by_step(gram, own, grid) for own in signs]
    gram = _Gram(design, None)
    return [
        [_solve(gram, own, c, sides) for c, sides in zip(grid, _rough_sides(design, own, grid), strict=True)]
        for own in signs
    ]


def _step_by_step(gram: _Gram, signs: np.ndarray, grid: Sequence[float]) -> list[np.ndarray | None]:
    """Solves each C from the last one's sides. With more features than rows, all may at first lie on the margin."""
    sides = np.zeros(len(signs), int)
    mixes: list[np.ndarray | None] = [None] * len(grid)
    for position, c in enumerate(grid):
        mixes[position] = _solve(gram, signs, c, sides)
        if mixes[position] is None:
            break
    return mixes


def _rough_sides(design: np.ndarray, signs: np.ndarray, grid: Sequence[float]) -> np.ndarray:
    """Returns a guess of the rows' sides for each C, from some steps of ADMM that all of them take together."""
    limits = np.array(grid)[:, None]
    stiffness = 1 / limits.mean()
    signed = signs[:, None] * design
    to_weights = np.linalg.solve(signed.T @ signed + stiffness * np.eye(design.shape[1]), signed.T).T
    unclipped = np.zeros((len(grid), len(signs)))
    for _ in range(np.clip(len(signs) // 8, *_ROUGH_STEPS)):
        parts = np.minimum(np.maximum(unclipped, 0), limits)
        wanted = 2 * parts - unclipped + 1 / stiffness
        unclipped += _RELAXATION * (wanted - wanted @ to_weights @ signed.T - parts)
    return (unclipped < 0).astype(int) - (unclipped > limits)


def _solve(gram: _Gram, signs: np.ndarray, c: float, sides: np.ndarray) -> np.ndarray | None:
    """Returns each row's signed part in the weights, or None if the guesses do not settle, as can happen.

    `sides` holds a guess of whether each row lies beyond the margin (1), on it (0) or inside it (-1), and is
    corrected in place. A row beyond it has no part, and a row inside it has the largest, which is c.
    """
    for _ in range(_MOST_STEPS):
        on_margin = np.flatnonzero(sides == 0)
        # Only as many rows as there are columns fit on the margin. A guess of twice that will not recover.
        if len(on_margin) > min(2 * gram.design.shape[1], _LARGEST_MATRIX):
            return None
        mix = np.where(sides < 0, c * signs, 0)
        products = gram.among(on_margin)
        products.flat[:: len(products) + 1] *= 1 + _JITTER
        mix[on_margin] = np.linalg.solve(products, (signs - gram.times(mix))[on_margin])
        parts, margins = signs * mix, signs * gram.times(mix)
        corrected = np.where(sides * (margins - 1) < -_TOLERANCE, 0, sides)
        corrected[parts < -_TOLERANCE * c] = 1
        corrected[parts > c + _TOLERANCE * c] = -1
        if (corrected == sides).all():
            return mix
        sides[:] = corrected
    return None
