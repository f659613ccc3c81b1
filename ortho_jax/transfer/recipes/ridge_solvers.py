"""Weighted ridge regression, solved for several strengths and several subsets of the rows at once.

Each model minimises `sum(weights * (targets - design @ coefficients - intercept) ** 2)` plus
`strength * sum(coefficients ** 2)`. Scores leave the intercept out: they are centred on the subset's rows.
"""

import dataclasses
from collections.abc import Callable

import numpy as np

_TOLERANCE = 1e-5
_MOST_ITERATIONS = 1000
_LARGEST_GRAM = 2000  # Past this many rows, building the matrix costs more than it saves.


@dataclasses.dataclass(frozen=True)
class Solutions:
    """The models of every strength and subset.

    Attributes:
      scores: `(strengths, subsets, rows, outputs)`, of all rows, whether in the subset or not.
      coefficients: `(strengths, columns, outputs)`, of the last subset only.
    """

    scores: np.ndarray
    coefficients: np.ndarray


def solve_by_columns(design: np.ndarray, targets: np.ndarray, weights: np.ndarray, strengths: np.ndarray) -> Solutions:
    """Solves the normal equations exactly, which is quick if the design has few columns.

    Args:
      design: `(rows, columns)`.
      targets: `(rows, outputs)`.
      weights: `(subsets, rows)`, with 0 for a row outside the subset.
      strengths: `(strengths,)`.
    """
    penalties = strengths[:, None, None] * np.eye(design.shape[1])
    scores = np.empty((len(strengths), len(weights), *targets.shape))
    for subset, row_weights in enumerate(weights):
        centred = design - row_weights @ design / row_weights.sum()
        weighted = centred.T * row_weights
        coefficients = np.linalg.solve(weighted @ centred + penalties, (weighted @ targets)[None])
        scores[:, subset] = centred @ coefficients
    return Solutions(scores, coefficients)


def solve_by_rows(design: np.ndarray, targets: np.ndarray, weights: np.ndarray, strengths: np.ndarray) -> Solutions:
    """Solves the dual problem iteratively, which is quick if the design has many columns.

    The coefficients are a mix of the design's rows, so there is one unknown for each row. All the models
    share their passes over the design. The arguments are those of `solve_by_columns`.
    """
    # Arrays below broadcast to (strengths, subsets, outputs, rows).
    weights = weights[:, None].astype(design.dtype)
    roots = np.sqrt(weights)
    shares = weights / weights.sum(-1, keepdims=True)
    penalties = strengths.astype(design.dtype).reshape(-1, 1, 1, 1)
    gram = design @ design.T if len(design) <= min(_LARGEST_GRAM, design.shape[1]) else None

    def centred(per_row: np.ndarray) -> np.ndarray:
        return per_row - np.vecdot(shares, per_row)[..., None]

    def mix_of(unknowns: np.ndarray) -> np.ndarray:
        """Makes the mix add up to 0, which is the same as centring the design's rows."""
        mix = roots * unknowns
        return mix - shares * mix.sum(-1, keepdims=True)

    def scores_of(mix: np.ndarray) -> np.ndarray:
        mixes = mix.reshape(-1, len(design))
        products = mixes @ design @ design.T if gram is None else mixes @ gram
        return centred(products.reshape(mix.shape))

    def left_side(unknowns: np.ndarray) -> np.ndarray:
        return roots * scores_of(mix_of(unknowns)) + penalties * unknowns

    right_side = np.ones_like(penalties) * roots * centred(targets.T.astype(design.dtype))
    mix = mix_of(_conjugate_gradients(left_side, right_side))
    return Solutions(scores_of(mix).swapaxes(2, 3), (mix[:, -1] @ design).swapaxes(1, 2))


def _conjugate_gradients(left_side: Callable[[np.ndarray], np.ndarray], right_side: np.ndarray) -> np.ndarray:
    """Solves one system along the last axis for each entry of the others. SciPy would take them one by one."""
    solution = np.zeros_like(right_side)
    residual = direction = right_side
    error = np.vecdot(residual, residual)[..., None]
    goal = _TOLERANCE**2 * error
    for _ in range(_MOST_ITERATIONS):
        unsolved = error > goal
        if not unsolved.any():
            break
        change = left_side(direction)
        curvature = np.vecdot(direction, change)[..., None]
        step = np.divide(error, curvature, out=np.zeros_like(error), where=unsolved)
        solution = solution + step * direction
        residual = residual - step * change
        previous_error, error = error, np.vecdot(residual, residual)[..., None]
        momentum = np.divide(error, previous_error, out=np.zeros_like(error), where=unsolved)
        direction = residual + momentum * direction
    return solution
