"""The L2 hinge SVM along a grid of C, solved exactly in its dual form.

liblinear starts afresh at each C, and crawls once there are a thousand rows. With more features than rows, a
few linear solves lead from one C's solution to the next (Hintermüller, Ito and Kunisch 2002).
"""

from collections.abc import Iterator, Sequence

import numpy as np

from ortho_jax.transfer.recipes.liblinear import fit_svm
from ortho_jax.transfer.recipes.linear import Linear, score_per_class

_MOST_STEPS = 40
_TOLERANCE = 1e-6


def dual_path(features: np.ndarray, labels: np.ndarray, grid: Sequence[float]) -> Iterator[Linear]:
    """Yields the model of `LinearSVC(loss="hinge", C=c)` for each c."""
    gram = features @ features.T + 1  # As in liblinear, the intercept is the weight of a feature that is always 1.
    gram[np.diag_indices(len(gram))] *= 1 + 1e-9  # Repeated rows would make it singular.
    num_classes = labels.max() + 1
    signs = [np.where(labels == label, 1.0, -1.0) for label in ([1] if num_classes == 2 else range(num_classes))]
    # At first, every row is guessed to lie on the margin.
    guesses = [np.zeros(len(labels), int) for _ in signs]
    for position, c in enumerate(grid):
        solutions = [_solve(gram, own, c, guess) for own, guess in zip(signs, guesses, strict=True)]
        mixes = [mix for mix in solutions if mix is not None]
        if len(mixes) < len(signs):
            yield from (fit_svm(features, labels, c, sparse=False) for c in grid[position:])
            return
        mix = np.stack(mixes, axis=1)
        yield score_per_class(features.T @ mix, mix.sum(0))


def _solve(gram: np.ndarray, signs: np.ndarray, c: float, sides: np.ndarray) -> np.ndarray | None:
    """Returns each row's signed part in the weights, or None if the guesses do not settle, as can happen.

    `sides` holds a guess of whether each row lies beyond the margin (1), on it (0) or inside it (-1), and is
    corrected in place. A row beyond it has no part, and a row inside it has the largest, which is c.
    """
    for _ in range(_MOST_STEPS):
        on_margin = np.flatnonzero(sides == 0)
        mix = np.where(sides < 0, c * signs, 0)
        rows = gram[on_margin]
        mix[on_margin] = np.linalg.solve(rows[:, on_margin], signs[on_margin] - rows @ mix)
        parts, margins = signs * mix, signs * (gram @ mix)
        corrected = np.where(sides * (margins - 1) < -_TOLERANCE, 0, sides)
        corrected[parts < -_TOLERANCE * c] = 1
        corrected[parts > c + _TOLERANCE * c] = -1
        if (corrected == sides).all():
            return mix
        sides[:] = corrected
    return None
