"""DICOM images: single frames, multi-frame files, and series of files."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ortho_jax.data.formats.dicom_geometry import frame_field, place_frames
from ortho_jax.data.formats.scan import Format, Scan, check_size
from ortho_jax.errors import InputError

_FACTS = {
    "Manufacturer": "scanner maker",
    "ManufacturerModelName": "scanner model",
    "InstitutionName": "institution",
    "Modality": "modality",
    "MagneticFieldStrength": "field strength",
    "ConvolutionKernel": "reconstruction kernel",
    "KVP": "tube voltage",
    "ViewPosition": "view position",
    "PhotometricInterpretation": "photometric interpretation",
}


def open_dataset(path: Path, **options: Any) -> Any:
    """Returns a file as a pydicom `Dataset`. The options are those of `dcmread`."""
    import pydicom

    dataset = pydicom.dcmread(path, force=True, **options)
    if "TransferSyntaxUID" not in dataset.file_meta:  # Saved without a preamble.
        syntax = (
            pydicom.uid.ImplicitVRLittleEndian if dataset.original_encoding[0] else pydicom.uid.ExplicitVRLittleEndian
        )
        dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


def read(path: Path) -> Scan:
    """Reads one file."""
    dataset = open_dataset(path)
    return _scan([dataset], list(frames_of(dataset)))


def read_series(paths: Sequence[Path]) -> Scan:
    """Reads the single-frame files of one series as a volume, ordered by their positions."""
    datasets, frames = [], []
    for path in paths:
        try:
            dataset = open_dataset(path)
            check_size((len(paths), dataset.Rows, dataset.Columns))
            frames += list(frames_of(dataset))
        except Exception as error:  # Decoders raise anything at all on a damaged file.
            raise InputError(f"{path.name}: {error}") from error
        del dataset.PixelData
        datasets.append(dataset)
    scan = _scan(datasets, frames)
    return dataclasses.replace(scan, facts={"file type": FORMAT.name, **scan.facts})


def stored_frames(dataset: Any) -> np.ndarray:
    """Returns a file's values as stored, `(frames, rows, columns, channels)`."""
    from pydicom.pixels import pixel_array

    from ortho_jax.data.formats.dicom_codecs import plugin_for

    if "Rows" not in dataset:
        raise InputError("this DICOM file holds no image")
    shape = (int(dataset.get("NumberOfFrames") or 1), dataset.Rows, dataset.Columns)
    check_size(shape)
    plugin = plugin_for(dataset.file_meta.TransferSyntaxUID, dataset.get("BitsStored", 8))
    return pixel_array(dataset, decoding_plugin=plugin).reshape(*shape, -1)


def frames_of(dataset: Any) -> np.ndarray:
    """Returns a file's frames in real units or colours, with NaN for the padding of a deep image."""
    from pydicom.pixels import apply_color_lut

    stored, colours = stored_frames(dataset), dataset.PhotometricInterpretation
    if colours == "PALETTE COLOR":
        pixels = apply_color_lut(stored[..., 0], dataset)[..., :3]
        return (pixels / (257 if pixels.max() > 255 else 1)).round().astype(np.uint8)
    if not colours.startswith("MONOCHROME"):
        return stored[..., :3]
    values = np.stack([_rescaled(frame, dataset, index) for index, frame in enumerate(stored)])
    padding = _padding(stored, dataset)
    if padding is None:
        return values
    if values.dtype == np.uint8:
        return np.where(padding, np.uint8(255 * _is_inverted(dataset)), values)
    return np.where(padding, np.float32(np.nan), values.astype(np.float32))


def _rescaled(frame: np.ndarray, dataset: Any, index: int) -> np.ndarray:
    from pydicom.pixels import apply_modality_lut

    if dataset.get("ModalityLUTSequence"):
        return apply_modality_lut(frame, dataset)
    slope = float(frame_field(dataset, index, "PixelValueTransformationSequence", "RescaleSlope") or 1)
    intercept = float(frame_field(dataset, index, "PixelValueTransformationSequence", "RescaleIntercept") or 0)
    return frame if (slope, intercept) == (1, 0) else (frame * slope + intercept).astype(np.float32)


def _padding(stored: np.ndarray, dataset: Any) -> np.ndarray | None:
    """Returns where the stored values mark pixels outside the scanned area, if anywhere."""
    ends = [dataset.get(keyword) for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    ends = [int.from_bytes(end, "little") if isinstance(end, bytes) else end for end in ends if end is not None]
    if not ends:
        return None
    wrapped = np.array(ends).astype(stored.dtype)  # Headers often give a signed value as unsigned.
    padding = (stored >= wrapped.min()) & (stored <= wrapped.max())
    return padding if padding.any() and not padding.all() else None


def _is_inverted(dataset: Any) -> bool:
    # The two fields say the same thing, so together they still invert once.
    return dataset.PhotometricInterpretation == "MONOCHROME1" or dataset.get("PresentationLUTShape") == "INVERSE"


def _scan(datasets: Sequence[Any], frames: list[np.ndarray]) -> Scan:
    first = datasets[0]
    placement = place_frames(datasets, len(frames))
    dtype = np.result_type(*{frame.dtype for frame in frames})
    pixels = np.empty(
        (len(placement.order), *frames[0].shape[:2], placement.order.shape[1] * frames[0].shape[2]), dtype
    )
    for position, repeats in enumerate(placement.order):
        pixels[position] = np.concatenate([frames[index] for index in repeats], axis=-1)
    return Scan(
        pixels,
        placement.affine,
        placement.spacing,
        colour=placement.order.shape[1] == 1,
        modality="ct" if first.get("Modality") == "CT" else "other",
        inverted=_is_inverted(first),
        acquired_slices=True,
        facts={name: str(first[keyword].value) for keyword, name in _FACTS.items() if first.get(keyword)},
        notes=placement.notes,
    )


FORMAT = Format("DICOM", (".dcm", ".dicom", ".ima"), read, recognises=lambda start: start[128:132] == b"DICM")
