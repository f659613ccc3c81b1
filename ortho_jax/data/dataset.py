"""What every source is read into."""

import dataclasses
import functools
import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ortho_jax.data.numerals import parse_numbers
from ortho_jax.data.options import ReadOptions
from ortho_jax.data.preparation import Preparation
from ortho_jax.data.spelling import column_key, text_key
from ortho_jax.errors import InputError, listing

_SITE = re.compile(r"(study|clinical|data)?(site|hospital|cent(er|re)|institut(e|ion)|clinic|source)(id|name|code|no)?")


@dataclasses.dataclass(frozen=True)
class LazyImages:
    """Images that are decoded on access, for sets too large to hold."""

    loaders: Sequence[Callable[[], np.ndarray]]

    def __len__(self) -> int:
        return len(self.loaders)

    def __getitem__(self, index: int) -> np.ndarray:
        return self.loaders[index]()


Images = np.ndarray | list[np.ndarray] | LazyImages


@dataclasses.dataclass(frozen=True)
class Stack:
    """The slices of one sequence of one case.

    Attributes:
      count: how many there are.
      digest: a hash of their pixels, known without loading them. For one slice, it is `digest` of that picture.
      load: returns the slices at the given positions, `(slices, height, width, 1 or 3)`, valued as `Dataset.images`.
    """

    count: int
    digest: str
    load: Callable[[np.ndarray], np.ndarray]

    def slices(self, most: int | None = None) -> np.ndarray:
        """Returns every slice, or `most` evenly spaced ones. A large scan is decoded again on each call."""
        taken = min(most or self.count, self.count)
        return self.load(((np.arange(taken) + 0.5) * self.count / taken).astype(int))


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Cases in the order of their source. Every array has one entry per case.

    Attributes:
      images: one picture per case, `(height, width, 1 or 3)`, uint8 or float32 in [0, 1]. Of a volume it is the
        first sequence's middle slice, or the one with the largest mask area. Empty for a table of features.
      names: file paths, or positions in an archive.
      rows: each case's position in its `Manifest`.
      labels: indices into `classes`; -1 where there is no label, and everywhere if there are `findings`.
      classes: the names of the classes, or of the findings.
      outcome: what the labels are: "classes"; "grades", with `classes` in rising order; "continuous", with the
        numbers in `values`; or "findings".
      patients: ids. Where none is known, the case's name, or that of its first copy.
      patients_known: whether the source gave any ids.
      lacks_patients: whether it gave none although they may matter: it is no benchmark, and the user did not
        say that each image is its own patient.
      units: cases that must share a fold have one number: a patient's, identical ones and near-copies.
      exact_units: `units` without the links that were judged from values: near-copies and ids found in names.
      copies: one number for each group of identical images and near-copies; -1 for a case with no copy.
      splits: "train", "validation" or "test".
      digests: hashes of `images`, or of the rows of `features`.
      preparation: what a saved classifier keeps, to read new cases alike.
      features: ready-made features, `(cases, len(feature_names))`, with NaN for blanks.
      feature_names: their columns; empty for images.
      findings: `(cases, len(classes))` of 1, 0, and -1 for unknown, if a case can have several; otherwise None.
      stacks: each case's slices by sequence; empty if `images` is all there is. Read them through `stack`.
      measurements: raw values in the region, and the physical sizes of its structures, by name. They are floats,
        NaN where absent. Whole 8-bit images have none, because the network sees their values unchanged.
      columns: the table's other columns, as text.
      cues: facts about each file that should not predict the label, such as its width or its scanner. Each is
        an array of floats with NaN for unknown, or of text with "".
      notes: what the reader decided. They hold no id or file name, so reports may show them.
      left_out: for each reason, the files, rows or columns that are not used.
    """

    images: Images
    names: np.ndarray
    rows: np.ndarray
    labels: np.ndarray
    classes: tuple[str, ...]
    patients: np.ndarray
    patients_known: bool
    units: np.ndarray
    exact_units: np.ndarray
    copies: np.ndarray
    splits: np.ndarray
    digests: np.ndarray
    preparation: Preparation
    features: np.ndarray
    lacks_patients: bool = False
    feature_names: tuple[str, ...] = ()
    outcome: str = "classes"
    findings: np.ndarray | None = None
    stacks: Sequence[tuple[Stack, ...]] = ()
    measurements: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    columns: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    cues: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    notes: tuple[str, ...] = ()
    left_out: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.names)

    @property
    def options(self) -> ReadOptions:
        """The options that give new images the same treatment."""
        return self.preparation.options

    @property
    def regions(self) -> bool:
        """Whether every case was cut to a mask, a box or a point."""
        return self.preparation.regions

    @property
    def sequences(self) -> tuple[str, ...]:
        """The names of the scans that each case has, such as ("t2", "adc"); one empty name if it has just one."""
        return self.preparation.sequences

    @property
    def values(self) -> np.ndarray | None:
        """Each case's label as a number, NaN where it has none. None unless every class is a number."""
        values = parse_numbers(self.classes)
        if self.findings is not None or not self.classes or not np.isfinite(values).all():
            return None
        return np.append(values, np.nan)[self.labels]

    @property
    def site_column(self) -> str:
        """The one of `columns` that names the hospital or site, or "" if there is none."""
        return next((name for name in self.columns if _SITE.fullmatch(column_key(name))), "")

    def stack(self, index: int, sequence: int = 0) -> Stack:
        """Returns the slices of one case's region, in the sequence at this position of `sequences`."""
        if self.stacks:
            return self.stacks[index][sequence]
        return Stack(1, str(self.digests[index]), lambda positions: self.images[index][None][positions])

    def column(self, name: str) -> np.ndarray:
        """Returns the cells of one of `columns`, whose name may differ in letter case and punctuation."""
        alike = [known for known in self.columns if column_key(known) == column_key(name)]
        if name not in self.columns and len(alike) != 1:
            raise InputError(f"The data has no column {name!r}. It has {listing(self.columns, 40) or 'no spare one'}.")
        return self.columns[name if name in self.columns else alike[0]]

    def take(self, indices: np.ndarray) -> Dataset:
        """Returns the cases at these positions."""
        changes: dict[str, Any] = {}
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):
                changes[name] = value[indices]
        for name in ("measurements", "columns", "cues"):
            changes[name] = {key: values[indices] for key, values in getattr(self, name).items()}
        if isinstance(self.images, LazyImages):
            changes["images"] = LazyImages([self.images.loaders[index] for index in indices])
        elif isinstance(self.images, list) and self.images:
            changes["images"] = [self.images[index] for index in indices]
        if self.stacks:
            changes["stacks"] = [self.stacks[index] for index in indices]
        return dataclasses.replace(self, **changes)

    def with_classes(self, classes: Sequence[str]) -> Dataset:
        """Returns the same cases with their labels numbered by `classes`, such as those of a saved classifier.

        A finding that the data lacks is unknown in every case. A class that `classes` lacks is an error.
        """
        if self.findings is not None:
            own = {text_key(name): position for position, name in enumerate(self.classes)}
            padded = np.pad(self.findings, ((0, 0), (0, 1)), constant_values=-1)
            findings = padded[:, [own.get(text_key(name), -1) for name in classes]]
            return dataclasses.replace(self, classes=tuple(classes), findings=findings)
        wanted = {text_key(name): position for position, name in enumerate(classes)}
        if strangers := [name for name in self.classes if text_key(name) not in wanted]:
            raise InputError(
                f"The labels {listing(strangers)} are not among the classes {listing(classes)}. "
                "Rename them or leave them out with --classes."
            )
        renumbered = np.array([*(wanted[text_key(name)] for name in self.classes), -1])
        return dataclasses.replace(self, classes=tuple(classes), labels=renumbered[self.labels])

    def with_exact_units(self) -> Dataset:
        """Returns the same cases grouped as release 0.1 grouped them, so that its training runs resume."""
        return dataclasses.replace(self, units=self.exact_units)

    def image_codes(self) -> np.ndarray:
        """Returns the digests, cut to 64-bit numbers that are cheap to store."""
        return np.array([int(content[:16], 16) for content in self.digests.tolist()], np.uint64)

    def fingerprint(self) -> str:
        """Returns a hash that changes with the pictures, the labels, the grouping or the splits."""
        labels = self.labels if self.findings is None else self.findings.ravel()
        parts = (self.digests, labels, self.units, self.splits)
        return digest(np.concatenate([part.astype("S") for part in parts]))


_type_name = functools.cache(str)  # NumPy takes longer to name a type than to hash a small image.


def digest(array: np.ndarray) -> str:
    """Returns a hash of an array's shape, type and values."""
    hasher = hashlib.sha256(f"{array.shape}{_type_name(array.dtype)}".encode())
    hasher.update(np.ascontiguousarray(array).data)
    return hasher.hexdigest()[:32]
