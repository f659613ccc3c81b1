"""Classes and patients from folders and headers, and folds that keep patients whole."""

import itertools

import numpy as np
import pydicom
import pydicom.examples
import pytest
from data_support import GREY, essence, fill, write_dicom
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import write_image

from ortho_jax.data import ReadOptions, read, splits
from ortho_jax.data.spelling import unify_spellings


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
    (tmp_path / "b/scan.svs").touch()
    data = read(tmp_path, labelled=False)
    assert data.names.tolist() == kept
    assert [note[:18] for note in data.notes] == ["Left out (3): mask", "Left out (1): DICO", "Left out (1): .svs"]


def test_placeholders_in_headers_do_not_join_known_patients(tmp_path):
    for index in range(6):
        path = tmp_path / "ab"[index % 2] / f"P{index}" / "1.dcm"
        write_dicom(path, GREY + index, PatientID=["ANON", "Anonymous"][index // 3])
    assert len(set(read(tmp_path).units)) == 6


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


def test_patients_come_from_dicom_headers(tmp_path):
    for index in range(6):
        write_dicom(tmp_path / "ab"[index % 2] / f"{index}.dcm", GREY + index, PatientID=f"P{index // 2}")
    data = read(tmp_path)
    assert list(data.patients) == ["P0", "P1", "P2"] * 2 and len(set(data.units)) == 3


def test_breakhis(tmp_path):
    slides = ["B_A-14-22549AB-40-001", "B_A-14-22549CD-40-001", "M_DC-14-2523-40-010", "M_DC-14-2523-100-010"]
    for index, slide in enumerate(slides):
        pixels = np.add.outer(np.arange(460), np.arange(700) * (index + 2)).astype(np.uint8)
        write_image(tmp_path / "histology_slides" / "breast" / slide[:4] / "40X" / f"SOB_{slide}.png", pixels)
    data = read(tmp_path)
    assert data.images.shape[:3] == (18, 228, 228) and data.classes == ("benign", "malignant")
    assert list(data.patients[::6]) == ["14-22549AB", "14-22549CD", "14-2523"] and list(data.units[::6]) == [0, 0, 1]
    assert len(read(tmp_path, ReadOptions(magnification=100))) == 6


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
