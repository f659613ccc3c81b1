"""The formats that are read, and the choice among them."""

import dataclasses
import importlib
from pathlib import Path

from ortho_jax.data.formats.scan import Format, Scan
from ortho_jax.errors import InputError

# Modules of this package that each define a `FORMAT`. They import their libraries only when they read.
_MODULES = [
    "dicom",
    "nifti",
    "nrrd",
    "metaimage",
    "npy",
    "tiff",
    "picture",
]

FORMATS: list[Format] = [importlib.import_module(f"{__package__}.{name}").FORMAT for name in _MODULES]
SUFFIXES = tuple(suffix for known in FORMATS for suffix in known.suffixes)
_SIGNATURE_BYTES = 132


def signature(path: Path) -> bytes:
    """Returns the first bytes of a file, by which formats are recognised."""
    with path.open("rb") as file:
        return file.read(_SIGNATURE_BYTES)


def format_of(path: Path) -> Format:
    """Returns a file's format, by its content first, because many a JPEG is named .png."""
    start, name = signature(path), path.name.lower()
    by_content = [known for known in FORMATS if known.recognises(start)]
    by_name = [known for known in FORMATS if name.endswith(known.suffixes)]
    if not (by_content or by_name):
        raise InputError("not an image in a known format")
    return (by_content or by_name)[0]


def read_scan(path: Path) -> Scan:
    """Decodes one file at its full depth."""
    chosen = format_of(path)
    scan = chosen.read(path)
    return dataclasses.replace(scan, facts={"file type": chosen.name, **scan.facts})


def without_suffix(name: str) -> str:
    """Returns a path in lower case, without its image extension."""
    name = name.casefold()
    if not name.endswith(SUFFIXES):
        return name
    return name.removesuffix(max((suffix for suffix in SUFFIXES if name.endswith(suffix)), key=len))
