"""MetaImage: a text header, followed by the pixels (.mha) or naming their file (.mhd)."""

import math
import zlib
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ortho_jax.data.formats.scan import LPS_TO_RAS, Format, Scan, as_measured, check_size, completed_affine
from ortho_jax.errors import InputError, choose

_INTEGER_BYTES = {"CHAR": 1, "SHORT": 2, "INT": 4, "LONG": 4, "LONG_LONG": 8}
_TYPES = {
    **{f"MET_{name}": f"i{size}" for name, size in _INTEGER_BYTES.items()},
    **{f"MET_U{name}": f"u{size}" for name, size in _INTEGER_BYTES.items()},
    "MET_FLOAT": "f4",
    "MET_DOUBLE": "f8",
}


def read(path: Path) -> Scan:
    """Reads an image of two to four dimensions. The fourth becomes its channels."""
    with path.open("rb") as file:
        header = _read_header(file)
        sizes = [int(size) for size in header["DimSize"].split()]
        channels = int(header.get("ElementNumberOfChannels", 1))
        check_size([*sizes, channels])
        data_file = header["ElementDataFile"]
        content = file.read() if data_file.upper() == "LOCAL" else (path.parent / data_file).read_bytes()
    values = _values(content, header, math.prod(sizes) * channels)
    colour = channels == 3 and values.dtype == np.uint8
    voxels = (values if colour else as_measured(values)).reshape(-1, *(*sizes, 1)[2::-1], channels)
    voxels = np.moveaxis(voxels, 0, 3).reshape(*voxels.shape[1:4], -1)
    return Scan(voxels, _affine(header, len(sizes)), colour=colour)


def _read_header(file: BinaryIO) -> dict[str, str]:
    header = {}
    for line in file:
        key, _, value = line.decode(errors="replace").partition("=")
        header[key.strip()] = value.strip()
        if "ElementDataFile" in header:  # Always the last field.
            return header
    raise InputError("this is no MetaImage header")


def _values(content: bytes, header: dict[str, str], count: int) -> np.ndarray:
    def is_set(key: str) -> bool:
        return header.get(key, "").lower() == "true"

    order = ">" if is_set("BinaryDataByteOrderMSB") or is_set("ElementByteOrderMSB") else "<"
    dtype = np.dtype(order + choose("element type", header["ElementType"], _TYPES))
    length = count * dtype.itemsize
    if is_set("CompressedData"):
        content = zlib.decompressobj(wbits=zlib.MAX_WBITS | 32).decompress(content, length)  # zlib or gzip.
    skipped = int(header.get("HeaderSize", 0))
    return np.frombuffer(content, dtype, count, offset=len(content) - length if skipped == -1 else skipped)


def _affine(header: dict[str, str], dimensions: int) -> np.ndarray:
    def numbers(keys: list[str], default: np.ndarray) -> np.ndarray:
        text = next((header[key] for key in keys if key in header), None)
        return default if text is None else np.array(text.split(), float).reshape(default.shape)

    axes = numbers(["TransformMatrix", "Orientation", "Rotation"], np.eye(dimensions))
    spacing = numbers(["ElementSpacing", "ElementSize"], np.ones(dimensions))
    origin = numbers(["Offset", "Position", "Origin"], np.zeros(dimensions))
    return LPS_TO_RAS @ completed_affine((axes.T * spacing)[:3, :3], origin[:3].tolist())


FORMAT = Format("MetaImage", (".mha", ".mhd"), read)
