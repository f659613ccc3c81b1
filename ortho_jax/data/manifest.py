"""A plain table with a row per case: its files, region, label, patient, split and other columns."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from ortho_jax.data.formats.outlines import Outlines
from ortho_jax.data.formats.scan import Scan

Box = tuple[int, int, int, int]  # Left, top, right, bottom; the last two exclusive.


class Source(Protocol):
    """Where one scan's pixels are: a file, a DICOM series, or a place in an archive."""

    @property
    def address(self) -> str:
        """The text that finds it again from a table anywhere on this machine."""

    def read(self) -> Scan | Outlines:
        """Decodes it."""


@dataclasses.dataclass(frozen=True, slots=True)
class Region:
    """The part of a case to classify. The default is all of it.

    Attributes:
      masks: one for all sequences, or one for each.
      box: in the first sequence's own pixels.
      slice: along its own last axis, counted from 0.
      point: in scanner coordinates, LPS millimetres.
    """

    masks: tuple[Source, ...] = ()
    box: Box | None = None
    slice: int | None = None
    point: tuple[float, ...] | None = None

    @property
    def is_cut(self) -> bool:
        """Whether it narrows the image within its plane."""
        return bool(self.masks or self.box or self.point)


WHOLE = Region()


@dataclasses.dataclass(frozen=True)
class Cases:
    """What a source lists, before labels and patients are decided. Every list has one entry per case.

    Attributes:
      names: as the user knows them.
      scans: by sequence; the only sequence has an empty name. Empty for a table of features.
      splits: "train", "validation" or "test".
      paths: the names of files or rows in lower case and without extensions, if they may hold a patient's id.
      label_cells: by column: one column of labels, or one of 0 and 1 for each finding, or none.
      gathered: whether each scan was found in a folder and not named by the user; empty if none was.
      regions: empty if every case is whole.
      stated_ids: patient ids from a column, a layout or folders; empty if there are none.
      header_ids: patient ids from DICOM headers; empty if there are none.
      links: further ids. Cases that share one must share a fold.
      likely_ids: ids that may be patients', by where they were found.
      columns: the table's other columns.
      features: a table's ready-made features, by name.
      pixels: all the images in one array, `(cases, slices, rows, columns, channels)`, if the source holds them so.
    """

    names: list[str]
    scans: Mapping[str, list[Source]]
    splits: list[str]
    paths: list[str] = dataclasses.field(default_factory=list)
    label_cells: Mapping[str, list[str]] = dataclasses.field(default_factory=dict)
    gathered: list[bool] = dataclasses.field(default_factory=list)
    regions: list[Region] = dataclasses.field(default_factory=list)
    stated_ids: list[str] = dataclasses.field(default_factory=list)
    header_ids: list[str] = dataclasses.field(default_factory=list)
    links: Mapping[str, list[str]] = dataclasses.field(default_factory=dict)
    likely_ids: Mapping[str, list[str]] = dataclasses.field(default_factory=dict)
    columns: Mapping[str, list[str]] = dataclasses.field(default_factory=dict)
    features: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    pixels: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.names)

    def take(self, indices: Sequence[int]) -> Cases:
        """Returns the cases at these positions."""

        def picked(values: Any) -> Any:
            if isinstance(values, Mapping):
                return {key: picked(column) for key, column in values.items()}
            if isinstance(values, np.ndarray):
                return values[list(indices)]
            return [values[index] for index in indices] if values else values

        return Cases(**{name: picked(values) for name, values in vars(self).items()})


@dataclasses.dataclass(frozen=True)
class Labels:
    """Each case's class or findings. The attributes are those of `Dataset`."""

    indices: np.ndarray
    classes: tuple[str, ...] = ()
    outcome: str = "classes"
    findings: np.ndarray | None = None

    def take(self, kept: np.ndarray, *, only_present: bool) -> Labels:
        """Returns the labels of these cases. `only_present` drops the classes that none of them has."""
        if self.findings is not None:
            return dataclasses.replace(self, indices=self.indices[kept], findings=self.findings[kept])
        if not only_present:
            return dataclasses.replace(self, indices=self.indices[kept])
        present, indices = np.unique(self.indices[kept], return_inverse=True)
        return dataclasses.replace(self, indices=indices, classes=tuple(self.classes[index] for index in present))


@dataclasses.dataclass(frozen=True)
class Patients:
    """Who each case belongs to.

    Attributes:
      ids: each case's patient; empty if none is known.
      stated_links, judged_links: lists of ids. Cases that share an id of any list must share a fold. The judged
        ones rest on the look of a name or of a column's values.
    """

    ids: list[str] = dataclasses.field(default_factory=list)
    stated_links: list[list[str]] = dataclasses.field(default_factory=list)
    judged_links: list[list[str]] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class Account:
    """What a reading decided and what it left out, collected as it goes.

    Attributes:
      notes: sentences without ids or file names, so that a report may show them.
      left_out: the names of files, rows or columns, by the reason that they are not used.
    """

    notes: list[str] = dataclasses.field(default_factory=list)
    left_out: dict[str, list[str]] = dataclasses.field(default_factory=dict)

    def note(self, sentence: str) -> None:
        """Records a decision, once."""
        if sentence not in self.notes:
            self.notes.append(sentence)

    def leave_out(self, reason: str, names: Iterable[str]) -> None:
        """Records what is not used. `reason` is a plural phrase, such as "mask files"."""
        if names := list(names):
            self.left_out.setdefault(reason, []).extend(names)


@dataclasses.dataclass(frozen=True)
class Manifest:
    """All that is known about a data set before its pixels are decoded.

    Attributes:
      cut: whether the user gave every case a region, so that new cases need one too.
      benchmark: whether it is a published benchmark, which has no patients and keeps its own splits.
    """

    cases: Cases
    labels: Labels
    patients: Patients
    account: Account
    cut: bool = False
    benchmark: bool = False
