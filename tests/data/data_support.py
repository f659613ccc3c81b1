"""Small files that the tests of the reader share."""

import argparse
import csv
import shlex

import nibabel
import numpy as np
import pydicom
import pydicom.examples
from scipy.ndimage import gaussian_filter
from support import write_image

from ortho_jax.cli import reading
from ortho_jax.data import ReadOptions, read

RNG = np.random.default_rng(0)
GREY = RNG.integers(0, 256, (9, 11), dtype=np.uint8)


def essence(data):
    return list(data.digests), data.labels.tolist(), data.units.tolist(), [name.lower() for name in data.classes]


def only_image(path, **options):
    return read(path, ReadOptions(**options), labelled=False).images[0]


def write_dicom(path, pixels, photometric="MONOCHROME2", **tags):
    dataset = pydicom.Dataset()
    dataset.update({"SOPClassUID": pydicom.uid.CTImageStorage, **tags})
    dataset.set_pixel_data(pixels, photometric, 8 * pixels.itemsize)
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def fill(root, names):
    """A distinct image under each name."""
    for index, name in enumerate(names):
        write_image(root / name, GREY + np.uint8(index))
    return root


def tissue(seed, *shape):
    """Smooth noise from about 40 to 220, different for each seed."""
    field = gaussian_filter(np.random.default_rng(seed).normal(size=shape or (40, 40)), 1.5)
    return np.clip(128 + 30 * field / field.std(), 1, 254).astype(np.uint8)


def fill_many(root, names):
    """As `fill`, for more names than there are grey levels."""
    for name in names:
        write_image(root / name, RNG.integers(0, 256, (4, 4), dtype=np.uint8))
    return root


def write_table(path, header, rows, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", **{"encoding": "utf-8", **options}) as file:
        csv.writer(file).writerows([header.split(","), *rows] if header else rows)
    return path


def write_nifti(path, voxels, affine=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(voxels, np.eye(4) if affine is None else affine), path)
    return path


def write_series(folder, volume, heights, **tags):
    """Axial slices of 1 mm pixels with their first corner at (-10, -20), in files whose names give no order."""
    tags = {"SeriesInstanceUID": pydicom.uid.generate_uid(), "Modality": "MR", "PixelSpacing": [1, 1], **tags}
    for number, (name, pixels, height) in enumerate(zip(RNG.permutation(len(volume)), volume, heights, strict=True)):
        place = {"ImagePositionPatient": [-10, -20, height], "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}
        write_dicom(folder / f"IM{name}", pixels, InstanceNumber=number, **place, **tags)
    return folder


def same_groups(found, expected):
    return len(set(zip(found, expected, strict=True))) == len(set(found)) == len(set(expected))


def follow(error, index=0):
    """The options that one of an `Ambiguous` error's readings gives, as a shell would pass them."""
    parser = argparse.ArgumentParser()
    reading.add_flags(parser)
    return reading.options(parser.parse_args(["--data=x", *shlex.split(list(error.value.readings)[index])]))
