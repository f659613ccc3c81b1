"""NRRD, as 3D Slicer saves scans and segmentations."""

from pathlib import Path
from typing import Any

import numpy as np

from ortho_jax.data.formats.scan import Format, Scan, as_measured, check_size, completed_affine
from ortho_jax.errors import InputError

_SPATIAL_KINDS = ("domain", "space", "???", "none")


def read(path: Path) -> Scan:
    """Reads a volume. An axis that is not spatial, such as a list of layers, becomes its channels."""
    import nrrd

    with path.open("rb") as file:
        if not file.peek(4).startswith(b"NRRD"):
            raise InputError("this is no NRRD header")
        header = nrrd.read_header(file)
        check_size(header["sizes"])
        voxels = nrrd.read_data(header, file, str(path))
    spatial = _spatial_axes(header)
    colour = voxels.dtype == np.uint8 and any("color" in kind.lower() for kind in header.get("kinds", []))
    voxels = np.moveaxis(voxels if colour else as_measured(voxels), spatial, range(len(spatial)))
    voxels = voxels.reshape(*(*voxels.shape[: len(spatial)], 1)[:3], -1).transpose(2, 1, 0, 3)
    if "space directions" in header:
        return Scan(voxels[..., :3] if colour else voxels, _affine(header, spatial), colour=colour)
    spacings = np.nan_to_num(header["spacings"][spatial], nan=1.0) if "spacings" in header else None
    return Scan(voxels, spacing=None if spacings is None else (*np.abs(spacings), 1.0)[:3], colour=colour)


def _spatial_axes(header: dict[str, Any]) -> list[int]:
    if "space directions" in header:
        is_spatial = [np.isfinite(direction).all() for direction in header["space directions"]]
    else:
        is_spatial = [kind in _SPATIAL_KINDS for kind in header.get("kinds", ["domain"] * header["dimension"])]
    return np.flatnonzero(is_spatial)[:3].tolist()


def _affine(header: dict[str, Any], spatial: list[int]) -> np.ndarray:
    directions = np.array([header["space directions"][axis][:3] for axis in spatial]).T
    affine = completed_affine(directions, header.get("space origin", [0, 0, 0])[:3])
    space = header.get("space", "LPS").lower()
    letters = [word[0] for word in space.split("-")] if "-" in space else space
    signs = [-1 if letter in letters else 1 for letter in "lp"]
    return np.diag([*signs, 1, 1]) @ affine


FORMAT = Format("NRRD", (".nrrd", ".nhdr"), read, recognises=lambda start: start.startswith(b"NRRD"))
