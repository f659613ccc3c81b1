"""Tells which new cases are unlike those that a classifier was trained on."""

import dataclasses
from collections.abc import Mapping
from typing import Self

import numpy as np

from ortho_jax.transfer.recipes.blocks import Features, spans
from ortho_jax.transfer.recipes.linear import column_means, fill_blanks

_FALSE_ALARMS = 0.01  # The share of familiar cases that lie past the limit, in each part of the features.
_MARGIN = 1.1  # Widens the limit, because there are many parts and few cases to set it by.
_LEAST_LIMIT = 1e-3  # In columns that never vary, anything nearer is rounding.
_MOST_CASES = 1000
_MOST_AXES = 32
_NUM_FOLDS = 5
_VARIANCE_FLOOR = 0.01  # Of a network's features, as a share of their mean variance: some are all but silent.


@dataclasses.dataclass(frozen=True)
class _Cloud:
    """The shape of the training cases in some columns.

    Attributes:
      scale: the factors that standardise the columns.
      axes: `(columns, axes)`; the main directions, each the longer the more the cases spread along it.
      limit: the distance past which a case is unfamiliar.
      never_blank: whether every training case had a value in these columns.
    """

    centre: np.ndarray
    scale: np.ndarray
    axes: np.ndarray
    limit: np.ndarray
    never_blank: np.ndarray

    def distances(self, values: np.ndarray) -> np.ndarray:
        """Returns each case's Mahalanobis distance, as if no direction had a variance below 1."""
        standardized = (fill_blanks(values, self.centre) - self.centre) * self.scale
        excused = np.square(standardized @ self.axes).sum(1)
        return np.sqrt(np.maximum(np.square(standardized).sum(1) - excused, 0))


@dataclasses.dataclass(frozen=True)
class Familiarity:
    """A case is unfamiliar if it lies far from the training cases in any block, or in any stage of a network.

    It is also unfamiliar if it lacks a measurement or covariate that every training case had.
    """

    clouds: tuple[_Cloud, ...]

    @classmethod
    def fit(cls, features: Features, units: np.ndarray) -> Self:
        """Learns from the training cases. The limits come from the distances of patients who were left out."""
        sample = sample_rows(len(features))
        folds = np.unique(units[sample], return_inverse=True)[1] % _NUM_FOLDS
        clouds = []
        for block, columns in features.by_block():
            for part in spans(block.parts):
                values, floor = columns[sample, part], _VARIANCE_FLOOR * (block.kind == "image")
                left_out = [_cloud(values[folds != k], floor).distances(values[folds == k]) for k in np.unique(folds)]
                far = np.quantile(np.concatenate(left_out), 1 - _FALSE_ALARMS, method="weibull")
                limit = max(_MARGIN * far, _LEAST_LIMIT)
                never_blank = not np.isnan(columns[:, part]).all(1).any()
                cloud = _cloud(values, floor)
                clouds.append(dataclasses.replace(cloud, limit=np.array(limit), never_blank=np.array(never_blank)))
        return cls(tuple(clouds))

    def unfamiliar(self, features: Features) -> np.ndarray:
        """Returns whether each case is unlike the training cases."""
        flagged = np.zeros(len(features), bool)
        for cloud, part in zip(self.clouds, spans(len(cloud.centre) for cloud in self.clouds), strict=True):
            values = features.values[:, part]
            flagged |= ~(cloud.distances(values) <= cloud.limit)  # A distance that overflows is far, too.
            flagged |= cloud.never_blank & np.isnan(values).all(1)
        return flagged

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Returns its arrays by name."""
        return {
            f"familiarity/{index}/{name}": array
            for index, cloud in enumerate(self.clouds)
            for name, array in vars(cloud).items()
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self | None:
        """Undoes `to_arrays`, or returns None if the arrays hold no familiarity."""
        clouds: list[_Cloud] = []
        while f"{(prefix := f'familiarity/{len(clouds)}/')}centre" in arrays:
            clouds.append(_Cloud(*(arrays[prefix + field.name] for field in dataclasses.fields(_Cloud))))
        return cls(tuple(clouds)) if clouds else None


def sample_rows(count: int) -> np.ndarray:
    """Returns the positions of as many training cases as their shape needs."""
    return np.sort(np.random.default_rng(0).permutation(count)[:_MOST_CASES])


def _cloud(values: np.ndarray, variance_floor: float) -> _Cloud:
    """Returns the shape of these cases, as yet without a limit."""
    centre = column_means(values)
    centred = fill_blanks(values, centre) - centre
    variances = np.square(centred).mean(0) * (np.ptp(centred, axis=0) > 0)
    deviations = np.sqrt(variances + variance_floor * variances.mean())
    scale = 1 / np.where(deviations > 0, deviations, np.maximum(np.abs(centre), 1))
    standardized = centred * scale / len(values) ** 0.5
    axes = _main_axes(standardized)
    spreads = np.maximum(np.square(axes).sum(0), 1)  # The variance along each axis.
    return _Cloud(centre, scale, axes * np.sqrt(spreads - 1) / spreads, np.array(np.inf), np.array(False))


def _main_axes(rows: np.ndarray) -> np.ndarray:
    """Returns the leading right singular vectors as columns, each multiplied by its singular value."""
    is_wide = rows.shape[1] > len(rows)
    products = rows @ rows.T if is_wide else rows.T @ rows
    values, vectors = (leading[..., -_MOST_AXES:] for leading in np.linalg.eigh(products))
    return rows.T @ vectors if is_wide else vectors * np.sqrt(values.clip(0))
