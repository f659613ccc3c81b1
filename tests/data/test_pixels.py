"""From files to pixels: formats, intensities, slices and regions."""

import itertools
from pathlib import Path

import imagecodecs
import nibabel
import numpy as np
import pydicom
import pydicom.examples
import pytest
import tifffile
from data_support import GREY, RNG, only_image, write_dicom
from PIL import Image
from support import assert_close, assert_identical, write_image

from ortho_jax import InputError
from ortho_jax.data import ReadOptions, read
from ortho_jax.data.sources import read_images


@pytest.mark.parametrize("signs", list(itertools.product([1, -1], repeat=3))[::3])
def test_nifti_boxes_count_in_the_files_voxels(tmp_path, signs):
    volume = np.full((8, 6, 5), -1000, np.float32)
    volume[1:3, 1:4, 1] = 400
    nibabel.save(nibabel.Nifti1Image(volume, np.diag([*signs, 1])), tmp_path / "a.nii")
    (tmp_path / "t.csv").write_text("file,xmin,ymin,xmax,ymax,slice\na.nii,1,1,3,4,1")
    np.testing.assert_array_equal(only_image(tmp_path / "t.csv"), np.ones((3, 2, 1)))
    nibabel.save(nibabel.Nifti1Image(volume, np.eye(4)[[2, 0, 1, 3]]), tmp_path / "a.nii")
    assert only_image(tmp_path / "t.csv").min() == 1 and only_image(tmp_path / "t.csv").size == 6


@pytest.mark.parametrize(
    ("outside", "inside"),
    [(0, 1), (0, 100), (255, 0), ((68, 1, 84), (253, 231, 36)), ((255, 255, 255, 0), (255, 255, 255, 255))],
)
def test_masks_as_tools_save_them(tmp_path, outside, inside):
    mask = np.full((*GREY.shape, *np.shape(outside)), outside, np.uint8)
    mask[1:5, 2:7] = inside
    mask[2, 3] = 200 if inside == 100 else inside  # A second label.
    write_image(tmp_path / "m.png", mask)
    write_image(tmp_path / "a.png", GREY)
    (tmp_path / "t.csv").write_text("file,Mask Name\na.png,m.png")
    np.testing.assert_array_equal(only_image(tmp_path / "t.csv")[..., 0], GREY[1:5, 2:7])


def test_stacks_give_the_middle_slice_of_the_first_time_point(tmp_path):
    stack = RNG.integers(0, 4000, (2, 5, 9, 9)).astype(np.uint16)
    tifffile.imwrite(tmp_path / "timed.tif", stack, imagej=True, metadata={"axes": "TZYX"})
    with tifffile.TiffWriter(tmp_path / "pages.tif") as writer:
        for page in stack[0]:
            writer.write(page)
    low, high = np.percentile(stack[0], [0.5, 99.5])
    for data in (
        read(tmp_path / "timed.tif", labelled=False),
        read(tmp_path / "pages.tif", labelled=False),
        read_images(stack[:1].transpose(0, 2, 3, 1)),
    ):
        assert_close(data.images[0][..., 0], ((stack[0, 2] - low) / (high - low)).clip(0, 1))
        assert any("one slice" in note for note in data.preparation.notes)


@pytest.mark.parametrize(
    ("mode", "kind"), [("L", "BMP"), ("RGB", "PNG"), ("RGBA", "PNG"), ("LA", "PNG"), ("P", "PNG"), ("CMYK", "TIFF")]
)
def test_every_8_bit_mode_gives_the_same_pixels(tmp_path, mode, kind):
    Image.fromarray(GREY).convert(mode).save(tmp_path / "image.jpg", kind)
    np.testing.assert_array_equal(only_image(tmp_path / "image.jpg")[..., 0], GREY)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_deep_images_keep_their_depth(tmp_path, name, channels):
    deep = (3000 + RNG.integers(0, 200, (20, 20, channels))).astype(np.uint16)  # All but equal in the high byte.
    (imagecodecs if name == "a.png" else tifffile).imwrite(tmp_path / name, deep.squeeze())
    low, high = np.percentile(deep, [0.5, 99.5])
    assert_close(only_image(tmp_path / name), ((deep - low) / (high - low)).clip(0, 1))


def test_ct_gets_one_window_in_hounsfield_units(tmp_path):
    units = np.array([[-1024, -300], [50, 900]])
    tags = {"Modality": "CT", "RescaleSlope": 2, "RescaleIntercept": -1024}
    path = write_dicom(tmp_path / "IM0001", ((units + 1024) // 2).astype(np.uint16), **tags)
    assert_close(only_image(path)[..., 0], [[0, 0.5], [0.75, 1]])
    assert_close(only_image(path, window=(0, 100))[..., 0], [[0, 0], [0.5, 1]])
    assert read(path, labelled=False).options.modality == "ct"  # So that prediction windows a NIfTI alike.
    inverted = write_dicom(tmp_path / "x.dcm", GREY, "MONOCHROME1")
    np.testing.assert_array_equal(only_image(inverted)[..., 0], 255 - GREY)


@pytest.mark.parametrize("name", ["ct", "mr", "rt_dose", "palette_color", "rgb_color", "ybr_color", "jpeg2k"])
def test_pydicoms_examples(name):
    path = pydicom.examples.get_path(name)
    data, header = read(path, labelled=False), pydicom.dcmread(path)
    assert data.images[0].shape[:2] == (header.Rows, header.Columns) and data.images[0].std() > 0.01
    assert any("one slice" in note for note in data.notes) == (header.get("NumberOfFrames", 1) > 1)


def test_lossless_jpeg_dicom():
    folder = Path(pydicom.__file__).parent / "data" / "test_files"
    assert_identical(only_image(folder / "MR_small_jpeg_ls_lossless.dcm"), only_image(folder / "MR_small.dcm"))


def test_nifti_slices_masks_and_orientation(tmp_path):
    volume, mask = RNG.uniform(-1000, 400, (8, 6, 5)).astype(np.float32), np.zeros((8, 6, 5), np.uint8)
    mask[1:4, 2:4, 3] = mask[0, 0, 1] = 1
    mirrored = nibabel.affines.from_matvec(np.diag([-1, 1, 1]), [7, 0, 0])
    nibabel.save(nibabel.Nifti1Image(volume, np.eye(4)), tmp_path / "ras.nii.gz")
    nibabel.save(nibabel.Nifti1Image(volume[::-1], mirrored), tmp_path / "las.nii")
    nibabel.save(nibabel.Nifti1Image(mask, np.eye(4)), tmp_path / "mask.nii")
    (tmp_path / "t.csv").write_text("image,mask,slice\nras.nii.gz,,\nlas.nii,,\nlas.nii,mask.nii,\nras.nii.gz,,0\n")
    options = ReadOptions(mask_alignment="geometry")
    data, windowed = read(tmp_path / "t.csv", options, labelled=False), (volume + 1000) / 1400
    for image, expected in zip(
        data.images, [windowed[..., 2]] * 2 + [windowed[1:4, 2:4, 3], windowed[..., 0]], strict=True
    ):
        assert_close(image[..., 0], expected.T[::-1, ::-1])
    assert data.options.modality == "ct" and sum("one slice" in note for note in data.notes) == 2
    nibabel.save(nibabel.Nifti1Image(volume + 2000, np.eye(4)), tmp_path / "las.nii")
    with pytest.raises(InputError, match="Some images look like CT"):
        read(tmp_path / "t.csv", options, labelled=False)


@pytest.mark.parametrize("columns", ["xmin,ymin,xmax,ymax\na.png,2,1,7,5", "x,y,width,height\na.png,2,1,5,4"])
def test_boxes_are_cut_out(tmp_path, columns):
    write_image(tmp_path / "a.png", GREY)
    (tmp_path / "t.csv").write_text(f"file,{columns}")
    np.testing.assert_array_equal(only_image(tmp_path / "t.csv")[..., 0], GREY[1:5, 2:7])
