"""What a classifier stores so that new cases are prepared as its training cases were."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from ortho_jax.data.options import ReadOptions


@dataclasses.dataclass(frozen=True)
class Preparation:
    """How a data set's pixels and labels were read. Pass it to `read` to treat new cases alike.

    Attributes:
      options: the options of the reading, without any path on the user's machine.
      sequences: the names of the scans that each case has; one empty name if it has just one.
      modalities: for each sequence, "ct", "other", or "" if its images were 8-bit or mixed.
      regions: whether every case was cut to a mask, a box or a point.
      notes: sentences that say how the pixels were chosen and scaled.
      version: 1 for the rules of release 0.1, which took one slice of each file.
    """

    options: ReadOptions = dataclasses.field(default_factory=ReadOptions)
    sequences: tuple[str, ...] = ("",)
    modalities: tuple[str, ...] = ("",)
    regions: bool = False
    notes: tuple[str, ...] = ()
    version: int = 2

    def __iter__(self) -> Any:
        return iter(self.notes)

    def to_json(self) -> dict[str, Any]:
        """Returns plain values for `json.dumps`."""
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Preparation":
        """Undoes `to_json`. It also takes the `options` and `regions` that a classifier of release 0.1 stored."""
        options = ReadOptions(**stored["options"])
        return cls(
            options=options,
            sequences=tuple(stored.get("sequences", [""])),
            modalities=tuple(stored.get("modalities", [options.modality])),
            regions=stored["regions"],
            notes=tuple(stored.get("notes", [])),
            version=stored.get("version", 1),
        )
