import io
import itertools
import shutil
import zipfile
from pathlib import Path

import imagecodecs
import nibabel
import numpy as np
import openpyxl
import pydicom
import pydicom.examples
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import assert_close, assert_identical, tiny_config, write_image

from ortho_jax import InputError, storage
from ortho_jax.data import ReadOptions, entries, read, splits
from ortho_jax.data.dataset import LazyImages, unify_spellings
from ortho_jax.data.sources import read_images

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


TABLE_VARIANTS = {
    "semicolons and a BOM": lambda text: "\ufeff" + text.replace(",", ";"),
    "tabs and CRLF": lambda text: text.replace(",", "\t").replace("\n", "\r\n"),
    "backslashes": lambda text: text.replace("/", "\\"),
    "stray spaces": lambda text: text.replace(",", " , "),
    "upper case": str.upper,
    "one label in capitals": lambda text: text.replace(",benign,", ",Benign ,", 3),
    "title and empty rows": lambda text: "Labels\nexported, 2020\n\n" + text.replace("\n", "\n,,\n"),
    "separator hint": lambda text: "sep=;\n" + text.replace(",", ";"),
    "other names": lambda text: text.replace("path,label,patient", "File Name,Diagnosis,Patient ID"),
    "no extensions": lambda text: text.replace(".png", ""),
    "bare names": lambda text: text.replace("benign/", "").replace("malignant/", ""),
    "another machine's folders": lambda text: text.replace("\nbenign/", "\nC:\\Data\\benign\\"),
}


@pytest.mark.parametrize("variant", TABLE_VARIANTS)
def test_messy_tables_read_as_clean_ones(scans, variant):
    clean = read(scans)
    (scans / "labels.csv").write_text(TABLE_VARIANTS[variant]((scans / "labels.csv").read_text()), newline="")
    messy = read(scans)
    assert essence(messy) == essence(clean) and list(messy.names) == list(clean.names)
    assert messy.patients[14] == "007" and messy.patients_known


def test_excel_and_named_columns(scans):
    clean, book = read(scans), openpyxl.Workbook()
    book.active.append(["Notes only"])
    sheet = book.create_sheet()
    for row in [["My study"], [], ["Bild", "Befund", "Nummer"]]:
        sheet.append(row)
    for row in zip(clean.names.tolist(), clean.labels.tolist(), clean.units.tolist(), strict=True):
        sheet.append(row)
    book.save(scans / "study.xlsx")
    data = read(scans / "study.xlsx", ReadOptions(path_column="bild", label_column="Befund", patient_column="Nummer"))
    assert essence(data) == (*essence(clean)[:3], ["0", "1"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace("label", "class").replace("patient", "diagnosis"), "label could be any of"),
        (lambda text: text.replace("label", "colour"), "no label column"),
        (lambda text: text.replace(",benign,000", ",,000", 1), "1 images have no label: benign/img0.png"),
        (lambda text: text.replace(",003", ","), "2 images have no patient"),
        (lambda text: text.replace(",benign,", ",benign, mostly,", 1), "rows 2 have more cells"),
        (lambda text: text.splitlines()[0], "no rows"),
        (lambda text: "", "empty"),
    ],
)
def test_ambiguous_tables_name_the_cause(scans, change, message):
    (scans / "labels.csv").write_text(change((scans / "labels.csv").read_text()))
    with pytest.raises(InputError, match=message):
        read(scans)


def test_all_bad_files_are_named_at_once(scans):
    (scans / "benign/img1.png").unlink()
    (scans / "benign/img2.png").write_text("not a picture")
    (scans / "benign/img3.png").write_bytes((scans / "benign/img3.png").read_bytes()[:80])
    shutil.copy(scans / "benign/img0.png", scans / "malignant/img1.png")  # No stand-in for the missing one.
    with pytest.raises(InputError, match=r"(?s)3 of 24.*img1.png: missing.*img2.png.*img3.png"):
        read(scans)


@pytest.mark.parametrize(
    "layout", ["{label}/{patient}/{n}.png", "{patient}/{label}/{n}.png", "all/train/{label}/{patient}/study/{n}.png"]
)
def test_patients_come_from_folders(scans, tmp_path, layout):
    clean, root = read(scans), tmp_path / "nested"
    for n, (image, label, patient) in enumerate(zip(clean.images, clean.labels, clean.patients, strict=True)):
        write_image(root / layout.format(label=clean.classes[label], patient=patient, n=n), image[..., 0])
    for litter in (".DS_Store", "__MACOSX/benign/._0.png", ".ipynb_checkpoints/0.png", "Thumbs.db", "notes.txt"):
        (root / litter).parent.mkdir(parents=True, exist_ok=True)
        (root / litter).write_text("litter")
    assert essence(read(root)) == essence(clean)


def fill(root, names):
    """A distinct image under each name."""
    for index, name in enumerate(names):
        write_image(root / name, GREY + np.uint8(index))
    return root


@pytest.mark.parametrize(
    "layout",
    [
        "{label}/{kind}/P{patient}/0.png",
        "MRN{patient}/{label}/{kind}.png",
        "train_set/{label}/{patient}/{kind}.png",
        "{label}/{patient}/{kind}/0.png",
    ],
)
def test_folder_levels_are_told_apart(tmp_path, layout):
    facts = itertools.product("abc", range(5), ("T1", "FLAIR"))
    data = read(fill(tmp_path, [layout.format(label=a, patient=b, kind=c) for a, b, c in facts]))
    assert data.classes == ("a", "b", "c") and len(set(data.patients)) == 5 and len(data) == 30


@pytest.mark.parametrize(
    ("inner", "known"), [(["axial", "coronal", "sagittal"], False), (["mouse1", "mouse2", "mouse3"], True)]
)
def test_numbered_classes_stay_classes(tmp_path, inner, known):
    data = read(fill(tmp_path, [f"grade{grade}/{name}/0.png" for grade in range(5) for name in inner]))
    assert data.classes[0] == "grade0" and data.patients_known == known


@pytest.mark.parametrize(
    "table",
    [
        "patient_id,age,outcome\n" + "".join(f"{i},{70 - i},{i % 3}\n" for i in range(6)),
        "patient_id\n1\n2\n",
        "name,label\na,0\nb,1\n",
        "dose\n120 \xb5g\n",
        "",
    ],
)
def test_other_tables_leave_class_folders_alone(tmp_path, table):
    clean = read(fill(tmp_path, [f"{'ab'[n % 2]}/{n % 6}/{n}.png" for n in range(12)]))
    (tmp_path / "other.csv").write_text(table, encoding="latin-1")
    openpyxl.Workbook().save(tmp_path / "Book1.xlsx")
    assert essence(read(tmp_path)) == essence(clean)


def test_numbered_patients_are_not_confused_with_numbered_series_or_files(tmp_path):
    fill(tmp_path, [f"{patient}/{series}/{patient + series}.png" for patient in range(1, 5) for series in (1, 2)])
    (tmp_path / "labels.csv").write_text("patient,label\n1,a\n2,b\n3,a\n4,b")
    data = read(tmp_path)
    assert data.patients.tolist() == [name[0] for name in data.names] == list("11223344")
    (tmp_path / "features.csv").write_text("patient,label,volume\n1,a,0.5\n2,b,0.1")
    assert read(tmp_path / "features.csv").feature_names == ("volume",)


@pytest.mark.parametrize("header", ["patient_id,diagnosis,age", "ID,label,age", "record,label,age"])
def test_a_table_with_a_row_per_patient_labels_their_folders(tmp_path, header):
    fill(tmp_path, [f"P{patient}/{n}.png" for patient in range(4) for n in range(2)])
    (tmp_path / "clinic.csv").write_text("\n".join([header, *(f"p{i},{'ab'[i % 2]},{60 - i}" for i in range(4))]))
    for data in (read(tmp_path), read(tmp_path / "clinic.csv", ReadOptions(image_root=str(tmp_path)))):
        assert data.labels.tolist() == [0, 0, 1, 1] * 2 and len(set(data.units)) == 4 and not data.feature_names


def test_a_table_about_images_is_never_taken_for_features(scans, tmp_path):
    rows = [f"img{index},{index // 12},{40 + index % 7}" for index in range(24)]
    (scans / "labels.csv").write_text("\n".join(["isic_id,target,age", *rows]))
    assert read(scans).images.shape == (24, 10, 12, 1)
    (tmp_path / "apart").mkdir()
    (tmp_path / "apart" / "t.csv").write_text("\n".join(["image_id,dx,age", *rows]))
    with pytest.raises(InputError, match="img0: missing"):
        read(tmp_path / "apart" / "t.csv")


@pytest.mark.parametrize(("column", "cell", "count"), [("exam", "{}", 6), ("patient", "", 6), ("case", "{}", 12)])
def test_patient_folders_count_unless_the_table_names_patients(tmp_path, column, cell, count):
    names = [f"{'ab'[patient % 2]}/P{patient}/{n}.png" for patient in range(6) for n in range(2)]
    rows = [f"{name},{name[0]},{cell.format(index)}" for index, name in enumerate(names)]
    (fill(tmp_path, names) / "labels.csv").write_text("\n".join([f"path,label,{column}", *rows]))
    assert len(set(read(tmp_path).units)) == count


def test_a_label_table_in_the_folder_is_never_passed_over(scans):
    clean, table = read(scans), (scans / "labels.csv").rename(scans / "meta.csv")
    (scans / "costs.csv").write_text("item,price\nslides,1,50\n")
    (scans / "README.txt").write_text("See img0.png, for example, or\nimg1.png, img2.png, img3.png, img4.png.")
    table.write_text(table.read_text().replace("path,label,patient", "Bild,Befund,Nr"))
    assert essence(read(scans, ReadOptions("Bild", "Befund", "Nr"))) == essence(clean)
    table.write_text(table.read_text().replace("benign,", "bénin,"), encoding="cp1252")
    with pytest.raises(InputError, match="not UTF-8"):
        read(scans)


def test_copies_and_parts_of_one_file_share_a_fold(tmp_path):
    fill(tmp_path, ["a/1.png", "a/1.jpg", "a/2.png", "b/1.png"])
    assert read(tmp_path).units.tolist() == [0, 0, 1, 2]
    rows = ["a/2.png,a,0,0,4,4,1", "a/2.png,b,2,2,4,4,2", "b/1.png,b,0,0,4,4,007", "a/1.png,b,0,0,4,4,7"]
    (tmp_path / "t.csv").write_text("\n".join(["path,class,x,y,width,height,patient", *rows]))
    assert read(tmp_path / "t.csv").units.tolist() == [0, 0, 1, 1]


def test_what_is_no_example_is_left_out_with_a_note(tmp_path):
    kept = ["a/P1/P1_t1.png", "a/P2/image.png", "b/images/1.png", "mask/with_mask_1.png"]
    fill(tmp_path, [*kept, "a/P1/P1_seg.png", "a/P2/mask.png", "b/masks/1.png"])
    write_dicom(tmp_path / "a/P1/dose.dcm", GREY, SOPClassUID=pydicom.uid.XRayRadiationDoseSRStorage)
    (tmp_path / "b/scan.nrrd").touch()
    data = read(tmp_path, labelled=False)
    assert data.names.tolist() == kept and [note[:7] for note in data.notes] == ["3 mask ", "1 DICOM", "1 .nrrd"]


def test_merged_patient_cells(scans):
    clean, book = read(scans), openpyxl.Workbook()
    for line in (scans / "labels.csv").read_text().splitlines():
        book.active.append(line.split(","))
    for row in range(2, 26, 2):
        book.active.merge_cells(f"C{row}:C{row + 1}")
    book.save(scans / "study.xlsx")
    assert essence(read(scans / "study.xlsx")) == essence(clean)


def test_placeholders_in_headers_do_not_join_known_patients(tmp_path):
    for index in range(6):
        path = tmp_path / "ab"[index % 2] / f"P{index}" / "1.dcm"
        write_dicom(path, GREY + index, PatientID=["ANON", "Anonymous"][index // 3])
    assert len(set(read(tmp_path).units)) == 6


@pytest.mark.parametrize("signs", list(itertools.product([1, -1], repeat=3))[::3])
def test_nifti_boxes_count_in_the_files_voxels(tmp_path, signs):
    volume = np.full((8, 6, 5), -1000, np.float32)
    volume[1:3, 1:4, 1] = 400
    nibabel.save(nibabel.Nifti1Image(volume, np.diag([*signs, 1])), tmp_path / "a.nii")
    (tmp_path / "t.csv").write_text("file,xmin,ymin,xmax,ymax,slice\na.nii,1,1,3,4,1")
    np.testing.assert_array_equal(only_image(tmp_path / "t.csv"), np.ones((3, 2, 1)))
    nibabel.save(nibabel.Nifti1Image(volume, np.eye(4)[[2, 0, 1, 3]]), tmp_path / "a.nii")
    with pytest.raises(InputError, match="not stored as axial"):
        only_image(tmp_path / "t.csv")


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
        assert any("one slice" in note for note in data.preparation)


def test_ids_and_coded_labels_are_no_features(tmp_path):
    rows = [f"{i * 7 % 12},{500 + 3 * i},{i // 6},{i % 5},{i % 4 / 9},{'ab'[i // 6]}" for i in range(12)]
    (tmp_path / "f.csv").write_text("\n".join(["noduleID,serial,label_code,count,glcm_Id,label", *rows]))
    assert read(tmp_path / "f.csv").feature_names == ("count", "glcm_Id")


def test_unknown_and_anonymised_patients_are_reported(scans):
    lines = (scans / "labels.csv").read_text().splitlines()
    (scans / "labels.csv").write_text("\n".join([lines[0], *(line[:-3] + "anon" for line in lines[1:])]))
    assert "same patient id" in read(scans).notes[0] and len(set(read(scans).units)) == 24
    (scans / "labels.csv").unlink()
    assert "patient column" in read(scans).notes[0] and not read(scans).patients_known


def test_identical_images_share_a_unit_and_conflicts_are_named(scans, caplog):
    Image.open(scans / "benign/img0.png").convert("RGBA").save(scans / "malignant/img20.png", "TIFF")
    data = read(scans)
    assert data.units[0] == data.units[20] == data.units[21] != data.units[2]
    assert "benign/img0.png = malignant/img20.png" in caplog.text and "img0" not in "".join(data.notes)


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


def test_patients_come_from_dicom_headers(tmp_path):
    for index in range(6):
        write_dicom(tmp_path / "ab"[index % 2] / f"{index}.dcm", GREY + index, PatientID=f"P{index // 2}")
    data = read(tmp_path)
    assert list(data.patients) == ["P0", "P1", "P2"] * 2 and len(set(data.units)) == 3


def test_nifti_slices_masks_and_orientation(tmp_path):
    volume, mask = RNG.uniform(-1000, 400, (8, 6, 5)).astype(np.float32), np.zeros((8, 6, 5), np.uint8)
    mask[1:4, 2:4, 3] = mask[0, 0, 1] = 1
    nibabel.save(nibabel.Nifti1Image(volume, np.eye(4)), tmp_path / "ras.nii.gz")
    nibabel.save(nibabel.Nifti1Image(volume[::-1], np.diag([-1, 1, 1, 1])), tmp_path / "las.nii")
    nibabel.save(nibabel.Nifti1Image(mask, np.eye(4)), tmp_path / "mask.nii")
    (tmp_path / "t.csv").write_text("image,mask,slice\nras.nii.gz,,\nlas.nii,,\nlas.nii,mask.nii,\nras.nii.gz,,0\n")
    data, windowed = read(tmp_path / "t.csv", labelled=False), (volume + 1000) / 1400
    for image, expected in zip(
        data.images, [windowed[..., 2]] * 2 + [windowed[1:4, 2:4, 3], windowed[..., 0]], strict=True
    ):
        assert_close(image[..., 0], expected.T[::-1, ::-1])
    assert data.options.modality == "ct" and sum("one slice" in note for note in data.notes) == 2
    nibabel.save(nibabel.Nifti1Image(volume + 2000, np.eye(4)), tmp_path / "las.nii")
    with pytest.raises(InputError, match="Some images look like CT"):
        read(tmp_path / "t.csv", labelled=False)


@pytest.mark.parametrize("columns", ["xmin,ymin,xmax,ymax\na.png,2,1,7,5", "x,y,width,height\na.png,2,1,5,4"])
def test_boxes_are_cut_out(tmp_path, columns):
    write_image(tmp_path / "a.png", GREY)
    (tmp_path / "t.csv").write_text(f"file,{columns}")
    np.testing.assert_array_equal(only_image(tmp_path / "t.csv")[..., 0], GREY[1:5, 2:7])


def test_breakhis(tmp_path):
    slides = ["B_A-14-22549AB-40-001", "B_A-14-22549CD-40-001", "M_DC-14-2523-40-010", "M_DC-14-2523-100-010"]
    for index, slide in enumerate(slides):
        pixels = np.add.outer(np.arange(460), np.arange(700) * (index + 2)).astype(np.uint8)
        write_image(tmp_path / "histology_slides" / "breast" / slide[:4] / "40X" / f"SOB_{slide}.png", pixels)
    data = read(tmp_path)
    assert data.images.shape[:3] == (18, 228, 228) and data.classes == ("benign", "malignant")
    assert list(data.patients[::6]) == ["14-22549AB", "14-22549CD", "14-2523"] and list(data.units[::6]) == [0, 0, 1]
    assert len(read(tmp_path, ReadOptions(magnification=100))) == 6


def test_archives(tmp_path):
    images, labels = RNG.integers(0, 256, (6, 7, 7, 3), dtype=np.uint8), np.array([10, 2, 10, 2, 10, 2])
    np.savez(
        tmp_path / "med.npz",
        train_images=images[:4],
        train_labels=labels[:4, None],
        test_images=images[4:],
        test_labels=labels[4:, None],
    )
    med = read(tmp_path / "med.npz")
    assert med.classes == ("2", "10") and list(med.splits) == ["train"] * 4 + ["test"] * 2
    np.savez(
        tmp_path / "own.npz",
        images=images.transpose(0, 3, 1, 2).astype(float),
        labels=labels,
        groups=[1, 1, 2, 2, 3, 3],
    )
    own = read(tmp_path / "own.npz")
    assert (
        list(own.digests) == list(med.digests) == list(read_images(list(images)).digests) and len(set(own.units)) == 3
    )
    np.savez(tmp_path / "pickle.npz", images=images, labels=np.array([{}] * 6))
    with pytest.raises(InputError, match="pickle"):
        read(tmp_path / "pickle.npz")


def test_feature_tables_leave_out_row_numbers(tmp_path):
    (tmp_path / "f.csv").write_text(";index;area;ratio;site;label;patient\n0;1;1,5;2;x;a;1\n1;2;3;-4e2;y;b;2\n")
    data = read(tmp_path / "f.csv")
    assert data.feature_names == ("area", "ratio") and data.images.tolist() == [[1.5, 2], [3, -400]]


def test_limits_are_checked_before_decoding(scans, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="more than 5 images"):
        read(scans, limit=5)
    monkeypatch.setattr("ortho_jax.data.arrays.MAX_ARCHIVE_BYTES", 10)
    with zipfile.ZipFile(tmp_path / "big.npz", "w") as archive:
        archive.writestr("images.npy", "x" * 11)
    with pytest.raises(InputError, match="the limit"):
        read(tmp_path / "big.npz")
    monkeypatch.setattr("ortho_jax.data.decoding.MAX_PIXELS", 100)
    with pytest.raises(InputError, match="past the limit"):
        read(scans)


def test_large_sets_are_not_held(scans, monkeypatch):
    held = read(scans)
    monkeypatch.setattr(entries, "_HELD_BYTES", 1000)
    lazy = read(scans).take(np.array([5]))
    assert isinstance(lazy.images, LazyImages)
    assert_identical(lazy.images[0], held.images[5])


@pytest.mark.parametrize("side", [8, None])
def test_tfds(tmp_path, monkeypatch, side):
    import tensorflow_datasets as tfds
    from etils import epath

    from ortho_jax.training import train

    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    images = RNG.integers(0, 256, (40, 8, 8, 3), dtype=np.uint8)

    class Swatches(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        name = f"swatches{side or ''}"  # TFDS remembers where it found a name.
        VERSION, pkg_dir_path = tfds.core.Version("1.0.0"), epath.Path(tmp_path)

        def _info(self):
            features = {
                "image": tfds.features.Image(shape=(side, side, 3)),
                "label": tfds.features.ClassLabel(names=["odd", "even"]),
            }
            return self.dataset_info_from_configs(features=tfds.features.FeaturesDict(features), disable_shuffling=True)

        def _split_generators(self, _):
            return {"train": self._generate_examples(range(30)), "test": self._generate_examples(range(30, 40))}

        def _generate_examples(self, indices):
            for index in indices:
                yield index, {"image": io.BytesIO(imagecodecs.png_encode(images[index])), "label": 1 - index % 2}

    Swatches(file_format="array_record").download_and_prepare()
    for data in (read(f"tfds:{Swatches.name}") for _ in range(2)):  # The second comes from the cache.
        assert_identical(data.images, images)
        assert [data.classes[label] for label in data.labels[:2]] == ["even", "odd"]
    if side:
        train(tiny_config(data__source="tfds:swatches8", num_epochs=1), tmp_path / "run")
        assert storage.read_json(tmp_path / "run/results.json")["num_examples"] == {
            "train": 27,
            "validation": 3,
            "test": 10,
        }
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(InputError, match=r'pip install ".\[tfds\]"'):
        read("tfds:horses_or_humans")


@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(1, 6)), min_size=10, max_size=40),
    st.integers(2, 10),
    st.integers(0, 9),
)
def test_folds_keep_patients_whole_and_spread_each_class(patients, num_folds, seed):
    classes, sizes = np.array(patients).T
    labels, units = np.repeat(classes, sizes), np.repeat(np.arange(len(sizes)), sizes)
    folds = splits.assign_folds(labels, units, num_folds, seed)
    assert set(folds) == set(range(num_folds)) and len(set(zip(units, folds, strict=True))) == len(sizes)
    for label in set(classes):
        counts = np.bincount(folds[labels == label], minlength=num_folds)
        assert np.ptp(counts) <= sizes.max() and np.count_nonzero(counts) == min(num_folds, np.sum(classes == label))


@pytest.mark.parametrize("twin", ["\uff30\uff11", "P1\0", "P\u200b1", " p1\xa0"])
def test_look_alike_ids_are_one_patient(twin):
    assert unify_spellings(["P1", "P1", twin, "P2"]) == ["P1", "P1", "P1", "P2"]
