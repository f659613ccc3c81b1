"""Which cases are cross-validated, which of those are scored, and which are held out as a test set."""

import dataclasses

import numpy as np

from ortho_jax.data import splits
from ortho_jax.data.dataset import Dataset
from ortho_jax.errors import InputError, listing
from ortho_jax.transfer.targets import MIN_PATIENTS, can_fit, plan_folds, targets_of


@dataclasses.dataclass(frozen=True)
class Division:
    """A data set as transfer uses it.

    Attributes:
      developed: the cases that are cross-validated, and that the saved classifier is fitted on.
      folds: the fold of each.
      scored: the indices of those that may be scored. A backbone has trained on the others.
      test: the held-out cases, which may be none.
      notes: sentences on whatever was left out or changed.
    """

    developed: Dataset
    folds: np.ndarray
    scored: np.ndarray
    test: Dataset
    notes: tuple[str, ...]


def divide(everything: Dataset, unseen: np.ndarray, num_folds: int, seed: int) -> Division:
    """Divides the cases. `unseen` has the indices of those on whose patients no backbone has trained."""
    developed, held_out = np.flatnonzero(everything.splits != "test"), np.flatnonzero(everything.splits == "test")
    notes = []
    if num_seen := len(everything) - len(unseen):
        if not _suffice(everything, unseen):
            raise InputError(
                f"The backbone was trained on these images or their patients ({num_seen} of {len(everything)}), so a "
                f"score on them would run high. Each class needs {MIN_PATIENTS} patients that it has not seen."
            )
        notes.append(f"The backbone was trained on {num_seen} of the images or their patients, which are not scored.")
        if not _suffice(everything, np.intersect1d(developed, unseen)):
            developed, held_out = np.arange(len(everything)), held_out[:0]
            notes.append("Too few others remain, so the test split joins the cross-validation.")
    held_out = np.intersect1d(held_out, unseen)
    tested = splits.unseen(everything.units, held_out, developed)
    if num_leaked := len(held_out) - len(tested):
        notes.append(f"Test images that share a patient or their content with training are not scored: {num_leaked}.")
    if len(developed) == 0:
        raise InputError("Every case is in the test split. To test a saved classifier on them, use predict.")
    folds = plan_folds(targets_of(everything.take(developed)), num_folds, seed)
    if folds.max() + 1 < num_folds:
        notes.append(f"The smallest class has {folds.max() + 1} patients, so there are that many folds.")
    if everything.findings is not None:
        common = _common_findings(everything.take(developed), folds, seed)
        if rare := [name for name in everything.classes if name not in common]:
            notes.append(f"Too few patients have, or lack, these findings, which are left out: {listing(rare)}.")
        everything = everything.with_classes(common)
    scored = np.flatnonzero(np.isin(developed, unseen))
    return Division(everything.take(developed), folds, scored, everything.take(tested), tuple(notes))


def _suffice(data: Dataset, rows: np.ndarray) -> bool:
    """Returns whether these cases have enough patients in each class, or for at least one finding."""
    return any(own.fewest_units() >= MIN_PATIENTS for own in targets_of(data).take(rows).separately())


def _common_findings(data: Dataset, folds: np.ndarray, seed: int) -> list[str]:
    """Returns the findings whose classifier can be fitted without any one of the folds."""
    common = [
        name
        for name, own in zip(data.classes, targets_of(data).separately(), strict=True)
        if own.fewest_units() >= MIN_PATIENTS and all(can_fit(own, folds != fold, seed) for fold in np.unique(folds))
    ]
    if not common:
        raise InputError(f"Each finding needs {MIN_PATIENTS} patients with it and as many without, and none has those.")
    return common
