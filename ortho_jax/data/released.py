"""Prepares a case as release 0.1 did, so that the classifiers that it saved give the same predictions.

It took one axial slice of each file, laid masks voxel on voxel, and ignored some DICOM fields.
"""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from ortho_jax.data import alignment, intensity, masks, pixels, planes
from ortho_jax.data.dataset import Stack, digest
from ortho_jax.data.formats import dicom, picture, registry, tiff
from ortho_jax.data.formats.scan import Scan
from ortho_jax.data.layout.inventory import ScanFiles
from ortho_jax.data.manifest import Region, Source
from ortho_jax.data.preparing import PreparedCase, Rules, Signs
from ortho_jax.errors import InputError


def prepare_case(sources: Mapping[str, Source], region: Region, rules: Rules, read: object = None) -> PreparedCase:
    """Returns the one picture that release 0.1 made of a case. It decodes in its own way, so `read` is not used."""
    if len(sources) > 1 or region.point:
        raise InputError("this classifier takes one file for each case, with a mask or a box")
    scan = _decode(*sources.values())
    turn = _axial_turn(scan)
    values = scan.pixels
    inside = turn(np.broadcast_to(True, values.shape[:3]))
    if region.slice is not None or region.box:
        inside = turn(_marked(values.shape[:3], region))
    if region.masks:
        mask = _decode(region.masks[0])
        drawn = masks.foreground(_axial_turn(mask)(mask.pixels)) > 0
        if drawn.shape != inside.shape:
            raise InputError(f"its mask has shape {drawn.shape}, not {inside.shape}")
        inside = drawn if region.slice is None else drawn & inside.any(axis=(1, 2), keepdims=True)
    chosen = len(inside) // 2
    if region.masks or region.slice is not None:
        chosen = int(inside.sum(axis=(1, 2)).argmax())
    scale = intensity.choose_scale(values, rules.options, scan.modality or rules.options.modality)
    image = scale.apply(turn(values)[chosen][alignment.bounding_window(inside[chosen])], scan.inverted)
    image = np.array(pixels.without_false_colour(image), order="C")

    def again(positions: np.ndarray) -> np.ndarray:
        return prepare_case(sources, region, rules).image[None][positions]

    held: Callable[[np.ndarray], np.ndarray] = image[None].__getitem__
    stack = Stack(1, digest(image), held if image.nbytes <= rules.held_bytes else again)
    notes = (scale.note,) if scale.note else ()
    return PreparedCase(image, stack.digest, {"": stack}, {"": Signs(scale)}, notes=notes, voxels=values.size)


def display_images(batch: np.ndarray) -> np.ndarray | None:
    """Returns an archive's pictures if they hold display values, which release 0.1 judged from all of them at once."""
    scale = intensity.Scale(intensity.Rule.EIGHT_BIT) if batch.dtype == np.uint8 else intensity.display_scale(batch)
    return scale.apply(_grey_or_colour(batch[:, 0])) if scale and batch.shape[1] == 1 else None


def _axial_turn(scan: Scan) -> planes.Turn:
    return planes.Turn() if scan.affine is None else planes.viewing_turn(scan, planes.axial_axis(scan))


def _marked(shape: tuple[int, ...], region: Region) -> np.ndarray:
    left, top, right, bottom = (max(0, edge) for edge in region.box or (0, 0, shape[2], shape[1]))
    slices = slice(None) if region.slice is None else slice(region.slice, region.slice + 1)
    marked = np.zeros(shape, bool)
    marked[slices, top:bottom, left:right] = True
    if not marked.any():
        raise InputError("its box or slice is empty or outside the image")
    return marked


def _grey_or_colour(values: np.ndarray) -> np.ndarray:
    return values[..., : 3 if values.shape[-1] > 2 else 1]


def _decode(source: Source) -> Scan:
    if isinstance(source, ScanFiles) and len(source.paths) == 1:
        chosen = registry.format_of(source.paths[0])
        if chosen is dicom.FORMAT:
            return _dicom(source.paths[0])
        if chosen is tiff.FORMAT:
            return _tiff(source.paths[0])
    scan = source.read()
    if not isinstance(scan, Scan):
        raise InputError("this classifier takes masks as images, and no DICOM outlines")
    return dataclasses.replace(scan, pixels=_grey_or_colour(scan.pixels) if scan.colour else scan.pixels[..., :1])


def _dicom(path: Path) -> Scan:
    dataset = dicom.open_dataset(path)
    ignored = ["PixelPaddingValue", "PixelPaddingRangeLimit"]
    if not ("RescaleSlope" in dataset and "RescaleIntercept" in dataset):
        ignored += ["RescaleSlope", "RescaleIntercept"]
    for keyword in ignored:
        dataset.pop(keyword, None)
    modality = "ct" if dataset.get("Modality") == "CT" else "other"
    inverted = dataset.get("PhotometricInterpretation") == "MONOCHROME1"
    return Scan(dicom.frames_of(dataset), modality=modality, inverted=inverted)


def _tiff(path: Path) -> Scan:
    """Reads a TIFF with its stains as slices."""
    import tifffile

    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        if page.bitspersample <= 8:
            return picture.read(path)
        values, axes = tiff.read_pages(file)
    if "T" in axes and "Z" in axes:
        values, axes = values.take(0, axes.index("T")), axes.replace("T", "")
    values = np.moveaxis(values, axes.index("S"), -1) if "S" in axes else values[..., None]
    return Scan(_grey_or_colour(values.reshape(-1, *values.shape[-3:])), inverted=page.photometric == 0)
