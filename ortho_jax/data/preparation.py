"""What a classifier stores so that new cases are prepared as its training cases were."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from ortho_jax.data.options import PIXEL_OPTIONS, ReadOptions
from ortho_jax.errors import InputError

_KEPT_UNLESS_GIVEN = ("classes", "outcome", "structure", "mask_alignment")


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

    def applied_to(self, given: ReadOptions) -> ReadOptions:
        """Returns the options for new cases: those that decide the pixels as stored, and others unless given."""
        defaults = ReadOptions()
        fixed = {name: getattr(self.options, name) for name in PIXEL_OPTIONS}
        for name, stored in fixed.items():
            if getattr(given, name) not in (stored, getattr(defaults, name)):
                raise InputError(f"The classifier was trained with {name}={stored!r}, which new cases must keep.")
        kept = {name: getattr(given, name) or getattr(self.options, name) for name in _KEPT_UNLESS_GIVEN}
        return dataclasses.replace(given, **fixed, **kept)

    def to_json(self) -> dict[str, Any]:
        """Returns plain values for `json.dumps`."""
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Preparation:
        """Undoes `to_json`. It also takes the `options` and `regions` that a classifier of release 0.1 stored."""
        options = ReadOptions(**{"outcome": "classes", **stored["options"]})
        return cls(
            options=options,
            sequences=tuple(stored.get("sequences", [""])),
            modalities=tuple(stored.get("modalities", [options.modality])),
            regions=stored["regions"],
            notes=tuple(stored.get("notes", [])),
            version=stored.get("version", 1),
        )
