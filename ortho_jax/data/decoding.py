"""Image files to pixel values, by content and not by extension, at their full depth."""

import dataclasses
import gzip
import io
import math
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from ortho_jax.data.options import MAX_PIXELS
from ortho_jax.errors import InputError

_PICTURES = (".png", ".jpg", ".jpeg", ".jfif", ".tif", ".tiff", ".bmp", ".gif", ".webp")
SUFFIXES = (*_PICTURES, ".dcm", ".dicom", ".ima", ".nii", ".nii.gz")
# The DICOM classes of presentation states, reports, documents, and radiotherapy structures and plans.
_WITHOUT_PIXELS = re.compile(rb"1\.2\.840\.10008\.5\.1\.4\.1\.1\.(11\.|88\.|104\.|481\.[35]\b)")


@dataclasses.dataclass(frozen=True)
class Scan:
    """A file's pixels, `(frames, height, width, channels)`, and what its header says.

    Attributes:
      modality: "ct", "other", or "" where the format does not say.
      inverted: whether low values are meant to look bright.
      timed: whether later time points were left out.
      mirrored: whether frames, rows and columns run against the file's own order; None if they are other axes.
    """

    pixels: np.ndarray
    modality: str = ""
    patient: str = ""
    inverted: bool = False
    timed: bool = False
    mirrored: tuple[bool, ...] | None = (False, False, False)


def is_image(path: Path) -> bool:
    """By extension, or by signature for DICOM, which scanners often save without one."""
    if path.name.lower().endswith(SUFFIXES):
        return True
    return path.name.upper() != "DICOMDIR" and path.is_file() and _signature(path)[128:132] == b"DICM"


def is_dicom_document(path: Path) -> bool:
    """Whether it is one of the files without pixels that scanners export beside their images."""
    if path.name.lower().endswith(_PICTURES) or not path.is_file():
        return False
    return bool(_WITHOUT_PIXELS.search(_signature(path, 256)))


def decode(path: Path) -> Scan:
    start, name = _signature(path), path.name.lower()
    if start[128:132] == b"DICM":
        return _dicom(path)
    if name.endswith((".nii", ".nii.gz")):
        return _nifti(path, compressed=start[:2] == b"\x1f\x8b")
    # Pillow would cut these to 8 bits, or not open them.
    if start[:4] == b"\x89PNG" and start[24] == 16:
        return _deep_png(path)
    if start[:2] in (b"II", b"MM") and (scan := _deep_tiff(path)):
        return scan
    if name.endswith((".dcm", ".dicom", ".ima")) and start[:2] in (b"\x08\x00", b"\x02\x00"):
        return _dicom(path)
    return decode_picture(path)


def _signature(path: Path, length: int = 132) -> bytes:
    with path.open("rb") as file:
        return file.read(length)


def _check_size(shape: Sequence[int]) -> None:
    if math.prod(shape) > MAX_PIXELS:
        raise InputError(f"{'x'.join(map(str, shape))} is past the limit of {MAX_PIXELS:,} pixels")


def decode_picture(file: Path | io.BytesIO) -> Scan:
    """Whatever Pillow opens, upright as a viewer shows it."""
    with Image.open(file) as image:
        count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)  # MPO adds a preview.
        _check_size((count, *image.size))
        frames = []
        for index in range(count):
            image.seek(index)
            frame = ImageOps.exif_transpose(image)
            if frame.mode in ("RGBA", "LA") and _drawn_in_alpha(frame):
                frame = frame.getchannel("A")
            if frame.mode not in ("L", "RGB", "F") and not frame.mode.startswith("I"):
                frame = frame.convert("RGBA" if frame.mode == "P" else "RGB")
            frames.append(np.atleast_3d(np.asarray(frame))[..., :3])
    return Scan(np.stack(np.broadcast_arrays(*[f for f in frames if f.shape[:2] == frames[0].shape[:2]])))


def _drawn_in_alpha(image: Image.Image) -> bool:
    """As painting tools save masks."""
    *colours, alpha = (np.ptp(extremes) for extremes in image.getextrema())
    return bool(alpha) and not any(colours)


def _without_alpha(pixels: np.ndarray) -> np.ndarray:
    if pixels.shape[-1] > 4:
        raise InputError(f"{pixels.shape[-1]} channels are neither grey nor colour")
    return pixels[..., :3] if pixels.shape[-1] > 2 else pixels[..., :1]


def _deep_png(path: Path) -> Scan:
    import imagecodecs

    content = path.read_bytes()
    _check_size(np.frombuffer(content[16:24], ">u4").tolist())
    return Scan(_without_alpha(np.atleast_3d(imagecodecs.png_decode(content)))[None])


def _deep_tiff(path: Path) -> Scan | None:
    import tifffile

    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        if page.bitspersample <= 8:
            return None
        first = file.series[0]
        alike = [series for series in file.series if series.shape == first.shape]  # Pages written one by one.
        _check_size((len(alike), *first.shape))
        pixels, axes = np.stack([series.asarray() for series in alike]), "Q" + first.axes
    if timed := "T" in axes and "Z" in axes:
        pixels, axes = pixels.take(0, axes.index("T")), axes.replace("T", "")
    pixels = np.moveaxis(pixels, axes.index("S"), -1) if "S" in axes else pixels[..., None]
    return Scan(_without_alpha(pixels.reshape(-1, *pixels.shape[-3:])), inverted=page.photometric == 0, timed=timed)


def _dicom(path: Path) -> Scan:
    import pydicom

    header = pydicom.dcmread(path, force=True)
    if "TransferSyntaxUID" not in header.file_meta:  # Saved without a preamble.
        header.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    if "Rows" not in header:
        raise InputError("this DICOM file holds no image")
    shape = (int(header.get("NumberOfFrames") or 1), header.Rows, header.Columns)
    _check_size(shape)
    pixels, colours = header.pixel_array, header.PhotometricInterpretation
    if colours == "PALETTE COLOR":
        pixels = pydicom.pixels.apply_color_lut(pixels, header)
        pixels = (pixels / (257 if pixels.max() > 255 else 1)).round().astype(np.uint8)
    elif colours.startswith("MONOCHROME"):
        pixels = _rescaled(pixels.reshape(shape), header)
    modality = "ct" if header.get("Modality") == "CT" else "other"
    patient = str(header.get("PatientID") or header.get("PatientName") or "").strip()
    return Scan(_without_alpha(pixels.reshape(*shape, -1)), modality, patient, colours == "MONOCHROME1")


def _rescaled(frames: np.ndarray, header: Any) -> np.ndarray:
    """Applies the rescale slope and intercept, which enhanced files keep in functional groups."""
    from pydicom.pixels import apply_modality_lut

    for keyword in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        rules = [group.get("PixelValueTransformationSequence") for group in header.get(keyword, [])]
        if rules and all(rules):
            return np.stack([apply_modality_lut(frame, rules[i % len(rules)][0]) for i, frame in enumerate(frames)])
    if (header.get("RescaleSlope") or 1, header.get("RescaleIntercept") or 0) == (1, 0):
        return apply_modality_lut(frames, header) if "ModalityLUTSequence" in header else frames
    return apply_modality_lut(frames, header)


def _nifti(path: Path, compressed: bool) -> Scan:
    import nibabel

    with gzip.open(path) if compressed else path.open("rb") as file:
        second_version = file.read(8)[4:7] == b"n+2"
        file.seek(0)
        image = (nibabel.Nifti2Image if second_version else nibabel.Nifti1Image).from_stream(file)
        _check_size(image.shape)
        voxels = np.array(image.dataobj)
    colour = voxels.dtype.names is not None
    voxels = np.stack([voxels[name] for name in "RGB"], -1) if colour else voxels[..., None].astype(np.float32)
    voxels = voxels.reshape(*(*image.shape, 1)[:3], -1, voxels.shape[-1])[:, :, :, 0]  # The first time point.
    orientation = nibabel.io_orientation(image.affine)
    voxels = nibabel.apply_orientation(voxels, orientation)
    # Axial slices as a radiologist views them, like DICOM's; a lone slice stays in its own plane.
    axis = voxels.shape[:3].index(1) if 1 in voxels.shape[:3] else 2
    axial = axis == 2 and orientation[:, 0].tolist() == [0, 1, 2]
    return Scan(
        np.moveaxis(voxels, axis, 0).swapaxes(1, 2)[:, ::-1, ::-1],
        timed=math.prod(image.shape[3:]) > 1,
        mirrored=tuple(orientation[::-1, 1] == [-1, 1, 1]) if axial else None,
    )


def quietly() -> warnings.catch_warnings:
    """Decoders warn about header flaws that they then handle, which would bury real messages."""
    return warnings.catch_warnings(action="ignore")
