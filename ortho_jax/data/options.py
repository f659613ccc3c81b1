"""How a source is read, and how much of it may be."""

import dataclasses
from typing import Any

from ortho_jax.errors import InputError, listing

MAX_IMAGES = 2_000_000
MAX_PIXELS = 2**29  # In one image or volume, over all its frames.
MAX_TABLE_BYTES = 2**29
MAX_ARCHIVE_BYTES = 2**33  # Of an .npz, unpacked.

CT_WINDOW = (-1000.0, 400.0)  # Air to bone, which keeps both lung and soft tissue.

# The options that decide the pixels. A saved classifier keeps them, and new cases cannot have others.
PIXEL_OPTIONS = ("modality", "window", "magnification", "scaling", "channels", "region_size")

_CHOICES = {
    "modality": ("ct", "other"),
    "outcome": ("classes", "grades", "continuous", "findings"),
    "mask_alignment": ("geometry", "voxels"),
    "scaling": ("percentiles", "window"),
}


def _option(default: Any, help: str) -> Any:
    return dataclasses.field(default=default, metadata={"help": help})


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """Each field is also a flag of the commands and a field of a config's `data`. Lists are separated by commas."""

    path_column: str = _option("", "the table's column of image files, or one per sequence; 'none' for features")
    label_column: str = _option("", "its column of labels, or one column of 0 and 1 per finding")
    patient_column: str = _option("", "its column of patient ids; 'none' if each image is its own patient")
    image_root: str = _option("", "where the table's files lie; by default, beside it")
    modality: str = _option("", "'ct' or 'other' for deep images that do not say, or one of them per sequence")
    window: tuple[float, ...] = _option((), "LOW,HIGH in Hounsfield units for CT (default -1000,400)")
    magnification: int = _option(40, "which BreaKHis images to take")
    layout: str = _option("", "what the parts of each path mean, such as '{label}/{patient}_*'")
    classes: str = _option("", "the labels to keep, in order; 'cancer=BCC|MEL,benign' also merges two")
    outcome: str = _option("", "'classes', 'grades', 'continuous' or 'findings', if the labels do not show which")
    region_column: str = _option("", "the column of masks (or one per sequence), boxes or points; 'none' for no region")
    structure: str = _option("", "the structures of a mask that make the region, such as 'GTV*' or '1,2'; or 'all'")
    mask_alignment: str = _option("", "lay masks on scans by their 'geometry' or by their 'voxels'")
    region_size: float = _option(30.0, "the side, in millimetres, of the cube that is cut around a point")
    channels: str = _option("", "the stains or time points to take from each file, counted from 0")
    scaling: str = _option("", "scale all images by their own 'percentiles', or all deep ones by the 'window'")

    def __post_init__(self) -> None:
        object.__setattr__(self, "window", tuple(self.window))
        for name, choices in _CHOICES.items():
            value = getattr(self, name).lower()
            object.__setattr__(self, name, value)
            given = comma_list(value) if name == "modality" else [value] * bool(value)
            if not set(given) <= set(choices):
                raise InputError(f"The {name} is {listing(map(repr, choices[:-1]))} or {choices[-1]!r}; got {value!r}.")
        if self.window and not (len(self.window) == 2 and self.window[0] < self.window[1]):
            raise InputError(f"The window is LOW,HIGH with LOW below HIGH; got {self.window}.")
        if not all(channel.isdecimal() for channel in comma_list(self.channels)):
            raise InputError(f"The channels are whole numbers, such as 0,2; got {self.channels!r}.")
        if not 0 < self.region_size <= 1000:
            raise InputError(f"The region_size is above 0 and at most 1000 millimetres; got {self.region_size}.")


def comma_list(text: str) -> list[str]:
    """Returns the items of an option that may hold several."""
    return [item.strip() for item in text.split(",") if item.strip()]


def is_none(text: str) -> bool:
    """Tells whether an option is turned off by the word "none"."""
    return text.strip().lower() == "none"


def check_count(count: int, limit: int = MAX_IMAGES) -> None:
    """Refuses more cases than a command can take."""
    if count > limit:
        raise InputError(f"The data has more than {limit:,} images, which is the limit for this command.")
