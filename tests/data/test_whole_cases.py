"""Formats with their geometry, series, sequences, and regions on any grid."""

import itertools
import zlib
from pathlib import Path

import imagecodecs
import nibabel
import nrrd
import numpy as np
import pydicom
import pytest
import tifffile
from data_support import GREY, RNG, follow, only_image, tissue, write_dicom, write_nifti, write_series, write_table
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid
from support import assert_close, assert_identical, write_image

from ortho_jax import InputError
from ortho_jax.data import ReadOptions, decoding, read, read_images
from ortho_jax.data.ambiguity import Ambiguous
from ortho_jax.data.formats.scan import Scan
from ortho_jax.data.manifest import WHOLE
from ortho_jax.data.regions import cut_out

# As `write_series` lays it out: slices of 3 mm, rows, columns. The window makes each value a thousandth of itself.
VOLUME = RNG.integers(1, 1000, (6, 12, 10)).astype(np.int16)
HEIGHTS = [5 + 3 * index for index in range(6)]
AFFINE = nibabel.affines.from_matvec(np.diag([-1.0, -1, 3]), [10, 20, 5])
AS_THEY_ARE = {"scaling": "window", "window": (0, 1000)}


def slices_of(source, sequence=0, **options):
    data = read(source, ReadOptions(**AS_THEY_ARE, **options), labelled=False)
    slices = data.stack(0, sequence).slices()[..., 0]
    return slices if slices.dtype == np.uint8 else (slices * 1000).round()


def write_metaimage(path, compressed):
    content = zlib.compress(VOLUME.astype(">i2").tobytes()) if compressed else VOLUME.astype(">i2").tobytes()
    header = (
        f"NDims = 3\nDimSize = 10 12 6\nElementSpacing = 1 1 3\nOffset = -10 -20 5\nElementType = MET_SHORT\n"
        f"BinaryDataByteOrderMSB = True\nCompressedData = {compressed}\n"
        f"ElementDataFile = {'a.zraw' if compressed else 'LOCAL'}\n"
    )
    path.with_name("a.zraw").write_bytes(content)
    path.write_bytes(header.encode() + (b"" if compressed else content))


def write_enhanced(path):
    def item(**tags):
        dataset = pydicom.Dataset()
        dataset.update(tags)
        return dataset

    order = [0, 2, 1, 4, 3, 5]
    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])],
        PixelMeasuresSequence=[item(PixelSpacing=[1, 1])],
    )
    frames = [item(PlanePositionSequence=[item(ImagePositionPatient=[-10, -20, HEIGHTS[k]])]) for k in order]
    write_dicom(path, VOLUME[order], SharedFunctionalGroupsSequence=[shared], PerFrameFunctionalGroupsSequence=frames)


NRRD_HEADER = {
    "space": "left-posterior-superior",
    "space directions": np.diag([1, 1, 3]),
    "space origin": [-10, -20, 5],
}
WRITERS = {
    "series": lambda path: write_series(path, VOLUME, HEIGHTS),
    "enhanced.dcm": write_enhanced,
    "a.nii.gz": lambda path: write_nifti(path, VOLUME.T, AFFINE),
    "a.nrrd": lambda path: nrrd.write(str(path), VOLUME.T, NRRD_HEADER),
    "a.mha": lambda path: write_metaimage(path, compressed=False),
    "a.mhd": lambda path: write_metaimage(path, compressed=True),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_volume_format_gives_the_same_slices_at_the_same_place(tmp_path, name):
    WRITERS[name](tmp_path / name)
    np.testing.assert_array_equal(slices_of(tmp_path / name), VOLUME)
    table = write_table(tmp_path / "t.csv", "path,pos", [[name, "-6.1 -12.9 11.4"]])
    np.testing.assert_array_equal(slices_of(table, region_size=6), VOLUME[1:4, 4:11, 1:8])


def test_npy_and_a_point_outside_the_scan(tmp_path):
    np.save(tmp_path / "a.npy", VOLUME)
    np.testing.assert_array_equal(slices_of(tmp_path / "a.npy"), VOLUME)
    write_nifti(tmp_path / "a.nii", VOLUME.T, AFFINE)
    with pytest.raises(InputError, match="lies outside it"):
        slices_of(write_table(tmp_path / "t.csv", "path,coordX,coordY,coordZ", [["a.nii", 6, 13, 11]]))


def test_series_with_gaps_and_repeats(tmp_path):
    kept = [0, 1, 2, 4, 5]
    found = slices_of(write_series(tmp_path / "gap", VOLUME[kept], [HEIGHTS[k] for k in kept]))
    np.testing.assert_array_equal(found[kept], VOLUME[kept])
    echoes = write_series(tmp_path / "echoes", np.concatenate([VOLUME, VOLUME // 2]), HEIGHTS * 2)
    np.testing.assert_array_equal(slices_of(echoes, sequence=1), VOLUME // 2)
    next(echoes.iterdir()).write_bytes(next(echoes.iterdir()).read_bytes()[:-40])
    with pytest.raises(InputError, match=next(echoes.iterdir()).name):
        slices_of(echoes)


def test_views_that_share_a_series_are_no_volume(tmp_path):
    for n in range(3):
        write_dicom(tmp_path / f"{n}.dcm", GREY + n, Modality="MG", SeriesInstanceUID="1.2.3", InstanceNumber=n)
    assert len(read(tmp_path, labelled=False)) == 3


@given(st.permutations(range(3)), st.tuples(*[st.sampled_from([1, -1])] * 3), st.integers(1, 3))
def test_a_mask_on_any_grid_marks_the_same_voxels(axes, steps, fineness):
    inside = np.zeros(VOLUME.shape, np.uint8)
    inside[1:4, 2:9, 5:8] = 1
    finer = inside[:, 1:].repeat(fineness, 1).repeat(fineness, 2)  # It also starts a row later.
    shift = (1 / fineness - 1) / 2
    affine = AFFINE @ nibabel.affines.from_matvec(np.diag([1 / fineness, 1 / fineness, 1]), [shift, shift + 1, 0])
    turned = nibabel.Nifti1Image(finer.T, affine).as_reoriented(np.column_stack([axes, steps]))
    scan, mask = Scan(VOLUME[..., None], AFFINE), Scan(np.asarray(turned.dataobj).T[..., None], turned.affine)
    cut = cut_out(scan, WHOLE, mask, scan, ReadOptions())
    np.testing.assert_array_equal(cut.values[..., 0], VOLUME[1:4, 2:9, 5:8])


def test_masks_without_geometry_or_far_away(tmp_path):
    inside = np.zeros(VOLUME.shape, np.uint8)
    inside[2, 1:4, 1:3] = 1
    table = write_table(tmp_path / "t.csv", "image,mask", [["a.nii", "m.nii"]])
    write_nifti(tmp_path / "a.nii", VOLUME.T, AFFINE)
    write_nifti(tmp_path / "m.nii", inside.T)
    np.testing.assert_array_equal(slices_of(table), VOLUME[2:3, 1:4, 1:3])
    write_nifti(tmp_path / "m.nii", inside.T, nibabel.affines.from_matvec(AFFINE[:3, :3], [300, 0, 0]))
    with pytest.raises(InputError, match="by its geometry, its mask lies outside"):
        slices_of(table)
    write_nifti(tmp_path / "a.nii", VOLUME.T, nibabel.affines.from_matvec(np.diag([-1, 1, 1]), [9, 0, 0]))
    write_nifti(tmp_path / "m.nii", inside.T)
    with pytest.raises(Ambiguous, match="default affine"):
        slices_of(table)
    for alignment, columns in (("voxels", slice(1, 3)), ("geometry", slice(7, 9))):
        assert sorted(slices_of(table, mask_alignment=alignment).ravel()) == sorted(VOLUME[2, 1:4, columns].ravel())


def test_sequences_share_a_mask_and_are_measured(tmp_path):
    coarse = nibabel.affines.from_matvec(np.diag([-2.0, -2, 3]), [9.5, 19.5, 5])
    structures = np.zeros(VOLUME.shape, np.uint8)
    structures[1:3, 2:6, 4:8], structures[3, 2:4, 4:6] = 1, 2
    write_nifti(tmp_path / "t2.nii", VOLUME.T, AFFINE)
    write_nifti(tmp_path / "adc.nii", VOLUME[:, ::2, ::2].T, coarse)
    write_nifti(tmp_path / "m.nii", structures.T, AFFINE)
    table = write_table(tmp_path / "t.csv", "t2,adc,outline", [["t2.nii", "adc.nii", "m.nii"]])
    np.testing.assert_array_equal(slices_of(table, sequence=1), VOLUME[1:4, 2:6:2, 4:8:2])
    found = {name: values[0] for name, values in read(table, labelled=False).measurements.items()}
    assert (found["size/t2/1/volume"], found["size/t2/2/volume"], found["size/t2/1/length"]) == (96, 12, 4)
    assert found["intensity/t2/mean"] == pytest.approx(VOLUME[structures > 0].mean())
    np.testing.assert_array_equal(slices_of(table, structure="2"), VOLUME[3:4, 2:4, 4:6])


def test_a_structure_set_is_filled_with_its_holes(tmp_path):
    def contour(low, high, height):
        item = pydicom.Dataset()
        corners = [(low, low), (high, low), (high, high), (low, high)]
        item.ContourData = [value for x, y in corners for value in (x - 10, y - 20, height)]
        return item

    outlines = {"BODY": [contour(0.5, 8.5, z) for z in HEIGHTS], "GTV-1": [contour(1.5, 6.5, z) for z in HEIGHTS[1:3]]}
    outlines["GTV-1"].append(contour(3.5, 4.5, HEIGHTS[1]))
    dataset = pydicom.Dataset()
    dataset.update({"SOPClassUID": uid.RTStructureSetStorage, "StructureSetROISequence": [], "ROIContourSequence": []})
    for number, (name, contours) in enumerate(outlines.items(), 1):
        named, drawn = pydicom.Dataset(), pydicom.Dataset()
        named.ROINumber, named.ROIName, drawn.ReferencedROINumber, drawn.ContourSequence = (
            number,
            name,
            number,
            contours,
        )
        dataset.StructureSetROISequence.append(named)
        dataset.ROIContourSequence.append(drawn)
    dataset.save_as(tmp_path / "rs.dcm", implicit_vr=True)
    write_series(tmp_path / "ct", VOLUME, HEIGHTS)
    table = write_table(tmp_path / "t.csv", "path,rtstruct", [["ct", "rs.dcm"]])
    with pytest.raises(Ambiguous, match="several structures: BODY, GTV-1"):
        slices_of(table)
    np.testing.assert_array_equal(slices_of(table, structure="gtv*"), VOLUME[1:3, 2:7, 2:7])
    data = read(table, ReadOptions(structure="gtv*"), labelled=False)
    assert data.measurements["size//gtv*/volume"][0] == pytest.approx(49 * 3)


def test_a_dicom_segmentation_lands_on_its_frames(tmp_path):
    seg = pydicom.dcmread(Path(pydicom.__file__).parent / "data/test_files/liver_1frame.dcm")
    frame = seg.PerFrameFunctionalGroupsSequence[0].PlanePositionSequence[0].ImagePositionPatient
    spacing = seg.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].PixelSpacing
    seg.save_as(tmp_path / "seg.dcm")
    volume = RNG.integers(1, 1000, (3, 512, 512)).astype(np.int16)
    affine = nibabel.affines.from_matvec(np.diag([-spacing[1], -spacing[0], 1]), [-frame[0], -frame[1], frame[2] - 2])
    write_nifti(tmp_path / "a.nii", volume.T, affine)
    rows, columns = np.nonzero(seg.pixel_array)
    found = slices_of(write_table(tmp_path / "t.csv", "path,seg", [["a.nii", "seg.dcm"]]))
    np.testing.assert_array_equal(found, volume[2:, rows.min() : rows.max() + 1, columns.min() : columns.max() + 1])


@pytest.mark.parametrize(("axis", "thickness"), list(itertools.product(range(3), (1, 4))))
def test_slices_are_those_that_were_acquired(tmp_path, axis, thickness):
    voxels = np.moveaxis(RNG.integers(1, 1000, (3, 16, 16)).astype(np.int16), 0, axis)
    found = slices_of(write_nifti(tmp_path / "a.nii", voxels, np.diag([*np.roll([thickness, 1, 1], axis), 1])))
    assert found.shape == (3, 16, 16) and sorted(found[0].ravel()) == sorted(voxels.take(0, axis).ravel())


def test_oblong_pixels_keep_a_disc_round(tmp_path):
    rows, columns = np.ogrid[-20:20, -20:20]
    disc = (1000 * ((2 * rows) ** 2 + columns**2 < 15**2)).astype(np.uint16)
    inside = only_image(write_dicom(tmp_path / "a.dcm", disc, PixelSpacing=[2, 1]))[..., 0] > 0.5
    assert inside.shape[0] == inside.shape[1] and abs(inside.any(0).sum() - inside.any(1).sum()) <= 1


@pytest.mark.parametrize("layout", ["imagej", "samples", "8-bit", "nifti"])
def test_no_stain_is_lost(tmp_path, layout):
    stains = RNG.integers(1, 250, (4, 9, 9)).astype(np.uint8 if layout == "8-bit" else np.uint16)
    path = tmp_path / ("a.nii" if layout == "nifti" else "a.tif")
    if layout == "nifti":
        write_nifti(path, stains.T[:, :, None], np.diag([-1, -1, 1, 1]))
    elif layout == "samples":
        tifffile.imwrite(path, np.moveaxis(stains, 0, -1))
    else:
        tifffile.imwrite(path, stains, imagej=True, metadata={"axes": "CYX"})
    for found in (slices_of(path, sequence=3), slices_of(path, channels="3")):
        np.testing.assert_array_equal(found[0], stains[3])


@pytest.mark.parametrize(
    ("syntax", "encode", "tolerance"),
    [
        (uid.JPEGExtended12Bit, lambda pixels: imagecodecs.jpeg8_encode(pixels, level=100, bitspersample=12), 2),
        (uid.JPEGLosslessSV1, lambda pixels: imagecodecs.ljpeg_encode(pixels, bitspersample=12), 0),
        (uid.HTJ2KLossless, lambda pixels: imagecodecs.htj2k_encode(pixels, reversible=True), 0),
    ],
)
def test_compressed_dicom_is_read_and_damage_is_named(tmp_path, syntax, encode, tolerance):
    pixels = tissue(0).astype(np.uint16) * 3
    dataset, stream = pydicom.dcmread(write_dicom(tmp_path / "a.dcm", pixels)), encode(pixels)
    dataset.file_meta.TransferSyntaxUID, dataset.BitsStored, dataset["PixelData"].VR = syntax, 12, "OB"
    for name, content in (("a.dcm", stream), ("damaged.dcm", stream[:12] + bytes(64) + stream[76:90])):
        dataset.PixelData = pydicom.encaps.encapsulate([content])
        dataset.save_as(tmp_path / name)
    np.testing.assert_allclose(slices_of(tmp_path / "a.dcm")[0], pixels, atol=tolerance)
    with pytest.raises(InputError, match=r"1 of 2 images cannot be read:\s+damaged.dcm"):
        read(tmp_path, labelled=False)


def test_dicom_fields_that_change_the_values(tmp_path):
    stored = VOLUME[0]
    for tags in ({"RescaleSlope": "", "RescaleIntercept": -1}, {"RescaleIntercept": -1}):
        np.testing.assert_array_equal(slices_of(write_dicom(tmp_path / "a.dcm", stored, **tags))[0], stored - 1)
    for photometric in ("MONOCHROME1", "MONOCHROME2"):
        path = write_dicom(tmp_path / "a.dcm", GREY, photometric, PresentationLUTShape="INVERSE")
        np.testing.assert_array_equal(only_image(path)[..., 0], 255 - GREY)
    padded = write_dicom(tmp_path / "b.dcm", np.pad(stored, 4, constant_values=-32000), PixelPaddingValue=-32000)
    assert_close(
        only_image(padded), np.pad(only_image(write_dicom(tmp_path / "a.dcm", stored)), [(4, 4), (4, 4), (0, 0)])
    )


def test_a_nifti_with_a_rounded_quaternion(tmp_path):
    image = nibabel.Nifti1Image(VOLUME.T, None)
    image.header["qform_code"], image.header["quatern_b"], image.header["quatern_c"] = 1, 0.708, 0.708
    with (tmp_path / "a.nii").open("wb") as file:
        image.header.set_data_offset(352)
        file.write(image.header.binaryblock + bytes(4) + VOLUME.tobytes())
    assert sorted(slices_of(tmp_path / "a.nii").ravel()) == sorted(VOLUME.ravel())


@pytest.mark.parametrize("offset", [1024, 32768])
def test_ct_with_an_offset_is_refused_with_the_right_window(tmp_path, offset):
    units = np.where(tissue(0) > 128, tissue(1).astype(int) - 100, -1000)
    path = write_image(tmp_path / "a.png", (units + offset).astype(np.uint16))
    with pytest.raises(Ambiguous, match="offset") as error:
        only_image(path, modality="ct")
    assert_close(read(path, follow(error), labelled=False).images[0][..., 0], (units + 1000) / 1400)


@given(st.lists(st.sampled_from([0.9, 200.0, 255.0, 3000.0]), min_size=2, max_size=4), st.booleans())
def test_an_arrays_pixels_and_measurements_do_not_depend_on_its_company(peaks, whole):
    images = np.stack([(GREY / 255 * peak).round(0 if whole else 3) for peak in peaks])
    together = read_images(images)
    for index in range(len(images)):
        alone = read_images(images[index : index + 1])
        assert_identical(alone.images[0], together.images[index])
        assert_close(alone.measurements["intensity//mean"], [images[index].mean()])
        assert_close(together.measurements["intensity//mean"][index], images[index].mean())


@pytest.fixture
def two_classes(tmp_path):
    for n in range(12):
        write_image(tmp_path / f"{n}.png", tissue(n))
        write_image(tmp_path / f"{n}_mask.png", np.pad(np.full((9, 9), 255 * (n % 2), "u1"), (5, 26)))
    return tmp_path


@pytest.mark.parametrize(
    ("columns", "positive", "negative"),
    [
        ("x,y,w,h", [4, 4, 9, 9], [""] * 4),
        ("x_min,y_min,x_max,y_max", [4, 4, 9, 9], [0, 0, 1, 1]),
        ("bbox", ["(4, 4, 9, 9)"], ["[]"]),
        ("mask", ["{}_mask.png"], [""]),
    ],
)
def test_regions_that_one_class_lacks_are_not_cut(two_classes, columns, positive, negative):
    rows = [
        [f"{n}.png", n % 2, *(str(cell).format(n) for cell in (positive if n % 2 else negative))] for n in range(12)
    ]
    data = read(write_table(two_classes / "t.csv", f"path,label,{columns}", rows))
    assert data.images.shape == (12, 40, 40, 1) and not data.measurements and "none is cut" in " ".join(data.notes)


@pytest.mark.parametrize("fault", ["mask is empty", "covers the whole image", "bit depth"])
def test_other_uneven_treatment_is_refused(two_classes, fault):
    rows = [[f"{n}.png", n % 2, f"{n}_mask.png" if "empty" in fault else ""] for n in range(12)]
    if "covers" in fault:
        rows = [[name, label, "0 0 9 9" if label else "0 0 40 40"] for name, label, _ in rows]
    for n in range(0, 12, 2) if "depth" in fault else ():
        write_image(two_classes / f"{n}.png", tissue(n).astype(np.uint16) * 16)
    table = write_table(two_classes / "t.csv", f"path,label,{'box' if 'covers' in fault else 'mask'}", rows)
    with pytest.raises(Ambiguous, match=fault) as error:
        read(table)
    data = read(table, follow(error))
    assert data.images.shape == (12, 40, 40, 1) and not data.measurements


@pytest.mark.parametrize(
    ("heading", "cell"), [("bbox", "[25, 20, 30, 34]"), ("bbox", "25;20;5;14"), ("box_xyxy", "25 20 30 34")]
)
def test_a_box_in_one_cell(two_classes, heading, cell):
    table = write_table(two_classes / "t.csv", f"path,{heading}", [["0.png", cell]])
    np.testing.assert_array_equal(only_image(table)[..., 0], tissue(0)[20:34, 25:30])


def test_large_volumes_are_decoded_again_and_not_held(tmp_path, monkeypatch):
    path = write_nifti(tmp_path / "a.nii", VOLUME.T, AFFINE)
    monkeypatch.setattr(decoding, "_HELD_STACK_BYTES", VOLUME.nbytes - 1)
    stack = read(path, ReadOptions(**AS_THEY_ARE), labelled=False).stack(0)
    write_nifti(path, VOLUME.T // 2, AFFINE)
    assert_close(stack.slices(most=2)[..., 0], VOLUME[[1, 4]] // 2 / 1000)


def test_a_small_bright_region_is_not_clipped_to_white(tmp_path):
    pixels = RNG.integers(0, 100, (200, 200)).astype(np.uint16)
    pixels[10:16, 10:16] += 3000 + 100 * np.arange(6, dtype=np.uint16)
    write_image(tmp_path / "pet.png", pixels)
    image = only_image(write_table(tmp_path / "t.csv", "path,x,y,w,h", [["pet.png", 10, 10, 6, 6]]))
    assert_close(image[..., 0], pixels[10:16, 10:16] / pixels.max(), 1e-3)
