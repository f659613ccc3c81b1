"""NIfTI-1 and NIfTI-2."""

import gzip
from pathlib import Path
from typing import Any

import numpy as np

from ortho_jax.data.formats.scan import Format, Scan, as_measured, check_size, completed_affine

_MILLIMETRES = {"meter": 1000.0, "micron": 0.001}
_QUATERNION_ROUNDING = 1e-2  # Headers written with few decimals leave its length a little over 1.


def read(path: Path) -> Scan:
    """Reads a volume. Its fourth and later axes, such as time, become channels."""
    import nibabel

    with path.open("rb") as raw:
        compressed = raw.read(2) == b"\x1f\x8b"
    with gzip.open(path) if compressed else path.open("rb") as file:
        second_version = file.read(8)[4:7] == b"n+2"
        file.seek(0)
        header = (nibabel.Nifti2Header if second_version else nibabel.Nifti1Header).from_fileobj(file)
        shape = header.get_data_shape()
        check_size(shape)
        voxels = np.asarray(nibabel.arrayproxy.ArrayProxy(file, header, mmap=False))
    colour = voxels.dtype.names is not None
    voxels = np.stack([voxels[name] for name in "RGB"], -1) if colour else as_measured(voxels)
    voxels = voxels.reshape(*(*shape, 1, 1)[:3], -1)
    return Scan(voxels.transpose(2, 1, 0, 3), _affine(header), colour=colour)


def _affine(header: Any) -> np.ndarray:
    quaternion = np.array([header[f"quatern_{part}"] for part in "bcd"], float)
    if quaternion @ quaternion > 1:
        header.quaternion_threshold = _QUATERNION_ROUNDING
    affine = header.get_best_affine()
    if not (header["sform_code"] or header["qform_code"]):
        affine[:3, 3] = 0  # The file gives no position, and nibabel makes one up.
    try:
        unit = _MILLIMETRES.get(header.get_xyzt_units()[0], 1.0)
    except KeyError:  # A code that the standard does not define.
        unit = 1.0
    return completed_affine(affine[:3, :3] * unit, affine[:3, 3] * unit)


FORMAT = Format("NIfTI", (".nii", ".nii.gz"), read)
