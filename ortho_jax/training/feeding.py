"""Splits the data and feeds it to the devices: resident there if small, streamed if not."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Iterator

import numpy as np
from ml_collections import ConfigDict

from ortho_jax.data import pixels, splits
from ortho_jax.data.dataset import Dataset
from ortho_jax.errors import InputError, listing
from ortho_jax.threads import map_ahead
from ortho_jax.training.devices import Devices
from ortho_jax.training.step import Batch

log = logging.getLogger(__name__)

RESIDENT_BYTES = 2**28
_PREFETCH_BATCHES = 4


@dataclasses.dataclass(frozen=True)
class Partition:
    """Indices into the data set. No patient or identical image is in two of them."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray


def partition(data: Dataset, section: ConfigDict) -> Partition:
    """Follows the source's own splits and makes those that it lacks, the same for every seed.

    `section` is a config's `data`.
    """
    if data.feature_names:
        raise InputError("Training needs images, but the data is a table of features.")
    if data.outcome in ("findings", "continuous"):
        raise InputError(f"Training needs one class for each case, but the labels are {data.outcome}. Use transfer.")
    if len(data.classes) < 2:
        raise InputError(f"Training needs at least two classes; the data has only {listing(data.classes)}.")
    validation_fraction, max_examples = section.validation_fraction, section.max_examples
    train, validation, test = (np.flatnonzero(data.splits == name) for name in ("train", "validation", "test"))

    def hold_out(indices: np.ndarray, parts: int, part: int) -> tuple[np.ndarray, np.ndarray]:
        folds = splits.assign_folds(data.labels[indices], data.units[indices], parts, seed=0)
        return indices[folds != part], indices[folds == part]

    if len(train) == 0:
        raise InputError("The data has no training images.")
    if len(test) == 0:
        train, test = hold_out(train, section.num_folds, section.fold)
    if len(validation) == 0 and validation_fraction:
        parts = min(round(1 / validation_fraction), max(2, len(np.unique(data.units[train]))))
        train, validation = hold_out(train, parts, 0)
    clean = splits.unseen(data.units, validation, train), splits.unseen(data.units, test, np.r_[train, validation])
    if leaked := len(validation) + len(test) - sum(map(len, clean)):
        log.warning("%d held-out images share a patient or their content with training, and are not scored.", leaked)
    if len(clean[1]) == 0:
        raise InputError("Every test image shares a patient or its content with the training images.")
    parts_kept = [train, *clean]
    if max_examples:
        parts_kept = [np.sort(np.random.default_rng(0).permutation(part)[:max_examples]) for part in parts_kept]
    return Partition(*parts_kept)


def training_batches(indices: np.ndarray, batch_size: int, seed: int, epoch: int) -> np.ndarray:
    """An epoch's `(steps, batch)` indices. The few left over differ from epoch to epoch."""
    order = np.random.default_rng([seed, epoch]).permutation(indices)
    return order[: len(order) // batch_size * batch_size].reshape(-1, batch_size)


def evaluation_batches(indices: np.ndarray, batch_size: int) -> np.ndarray:
    """All of `indices` in order, with repeats at the end to fill the last batch."""
    return np.resize(indices, (-(-len(indices) // batch_size), batch_size))


Feed = Callable[[np.ndarray], Iterator[Batch]]


def make_feed(data: Dataset, size: int, devices: Devices) -> Feed:
    """A function from `(steps, batch)` indices to this host's batches."""
    labels = data.labels.astype(np.int32)
    if isinstance(data.images, np.ndarray) and data.images.nbytes <= RESIDENT_BYTES:
        return _resident(Batch(data.images, labels), devices)  # The step resizes these.

    def load(indices: np.ndarray) -> Batch:
        images = np.stack([pixels.resize(data.images[index], size) for index in indices.ravel()])
        return Batch(images.reshape(*indices.shape, size, size, 3), labels[indices])

    if len(data) * size * size * 3 * 4 <= RESIDENT_BYTES:
        return _resident(load(np.arange(len(data))), devices)
    return functools.partial(_stream, load, devices)


def _resident(everything: Batch, devices: Devices) -> Feed:
    held = devices.replicate(everything)
    gather = devices.map(lambda data, rows: Batch(data.images[rows], data.labels[rows]), shared_result=False)
    return lambda batches: (gather(held, devices.local_rows(indices)) for indices in batches)


def _stream(load: Callable[[np.ndarray], Batch], devices: Devices, batches: np.ndarray) -> Iterator[Batch]:
    """Returns the batches in order, while threads decode the next few."""
    return map_ahead(load, map(devices.local_rows, batches), _PREFETCH_BATCHES)
