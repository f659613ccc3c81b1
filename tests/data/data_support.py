"""Small files that the tests of the reader share."""

import numpy as np
import pydicom
import pydicom.examples
from support import write_image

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
