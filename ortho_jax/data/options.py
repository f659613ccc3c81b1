"""How a source is read, and how much of it may be."""

import dataclasses
from typing import Any

from ortho_jax.errors import InputError

MAX_IMAGES = 2_000_000
MAX_PIXELS = 2**29  # In one image or volume, over all its frames.
MAX_TABLE_BYTES = 2**29
MAX_ARCHIVE_BYTES = 2**33  # Of an .npz, unpacked.

CT_WINDOW = (-1000.0, 400.0)  # Air to bone, which keeps both lung and soft tissue.


def _option(default: Any, help: str) -> Any:
    return dataclasses.field(default=default, metadata={"help": help})


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """Each field is also a flag of the commands and a field of a config's `data`."""

    path_column: str = _option("", "the table's column of image files, if its name is unusual")
    label_column: str = _option("", "its column of labels")
    patient_column: str = _option("", "its column of patient ids; 'none' if each image is its own patient")
    image_root: str = _option("", "where the table's files lie; by default, beside it")
    modality: str = _option("", "'ct' or 'other', for deep images that do not say, such as NIfTI")
    window: tuple[float, ...] = _option((), "LOW,HIGH in Hounsfield units for CT (default -1000,400)")
    magnification: int = _option(40, "which BreaKHis images to take")
    outcome: str = _option("", "'classes', 'grades' or 'continuous', if the labels do not show which they are")

    @property
    def named_columns(self) -> dict[str, str]:
        """The columns that the user has named, by role."""
        named = {"path": self.path_column, "label": self.label_column, "patient": self.patient_column}
        return {role: name for role, name in named.items() if name and name.lower() != "none"}

    def __post_init__(self) -> None:
        object.__setattr__(self, "window", tuple(self.window))
        object.__setattr__(self, "modality", self.modality.lower())
        if self.modality not in ("", "ct", "other"):
            raise InputError(f"The modality is 'ct' or 'other'; got {self.modality!r}.")
        if self.window and not (len(self.window) == 2 and self.window[0] < self.window[1]):
            raise InputError(f"The window is LOW,HIGH with LOW below HIGH; got {self.window}.")
