"""Which folders are the classes, which files are no scans, and layouts that the user states."""

import numpy as np
import pydicom
import pytest
from data_support import GREY, fill, fill_many, follow, same_groups, tissue, write_dicom, write_table
from support import write_image

from ortho_jax import InputError
from ortho_jax.data import ReadOptions, read, read_manifest
from ortho_jax.data.ambiguity import Ambiguous

CLASSES = ("benign", "malignant")


def listed(root, names, **options):
    """Lists empty files, which is all that a layout needs."""
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return read_manifest(root, ReadOptions(**options))[0]


@pytest.mark.parametrize(
    "layout",
    [
        "fold{fold}/{label}/{n}.png",
        "Fold_{fold}/train/{label}/{n}.png",
        "{label}/subset{fold}/{n}.png",
        "{part}/{label}/{n}.png",
        "XR_{part}/{label}/{n}.png",
        "{sequence}/{label}/{n}.png",
        "{label}/{sequence}/{n}.png",
        "hospital_{fold}/{label}/{n}.png",
        "{town}/{label}/{n}.png",
        "{fold}/{label}/{n}.png",
        "download/{label}/images/{n}.png",
    ],
)
def test_folds_sites_sequences_and_body_parts_are_not_the_classes(tmp_path, layout):
    words = {
        "part": ["elbow", "wrist", "hand"],
        "sequence": ["T1w", "t2_tse", "FLAIR"],
        "town": ["Oslo", "Rome", "Ulm"],
    }
    names = [
        layout.format(n=n, label=CLASSES[n % 2], fold=n % 3, **{key: own[n % 3] for key, own in words.items()})
        for n in range(24)
    ]
    manifest = listed(tmp_path, names)
    assert manifest.labels.classes == CLASSES and not manifest.patients.ids


@pytest.mark.parametrize("count", [3, 4, 5, 6, 12, 30])
@pytest.mark.parametrize("patient", ["P{}", "{:05d}", "anon{}x"])
def test_the_number_of_patient_folders_never_flips_the_reading(tmp_path, count, patient):
    names = [f"{patient.format(n)}/{label}/1.png" for n in range(count) for label in CLASSES]
    assert listed(tmp_path, names).labels.classes == CLASSES


@pytest.mark.parametrize(
    ("names", "offered"),
    [
        ([f"{a}/{b}/{n}.png" for a in ("oak", "elm", "ash") for b in ("leaf", "bark") for n in range(3)], 2),
        ([f"{a}/{a[0]}_{b}/{n}.png" for a in CLASSES for b in ("ductal", "lobular") for n in range(3)], 2),
        ([f"P{n}/{kind}/1.png" for n in range(8) for kind in ("T1", "T2")], 1),
        ([f"{n:05d}/{kind}/1.png" for n in range(8) for kind in ("mprage", "blade")], 1),
        ([f"Scan-000{n}/{kind}/1.png" for n in range(3) for kind in ("t2_series4", "adc_series7")], 1),
        ([f"{kind}/{n}.png" for n in range(8) for kind in ("T1", "T2")], 1),
    ],
)
def test_unclear_folders_offer_layouts_that_work(tmp_path, names, offered):
    with pytest.raises(Ambiguous) as error:
        listed(tmp_path, names)
    assert len(error.value.readings) >= offered
    for index, meaning in enumerate(error.value.readings.values()):
        manifest = read_manifest(tmp_path, follow(error, index))[0]
        assert len(manifest.cases) == len(names) and manifest.labels.classes[0] in meaning


@pytest.mark.parametrize(
    "classes", [list("0123456789"), ["axial", "coronal"], ["mask", "no_mask"], ["low_dose", "full"]]
)
def test_a_plain_folder_of_classes_needs_no_flag(tmp_path, classes):
    manifest = listed(tmp_path, [f"{label}/{i}{n}.png" for i, label in enumerate(classes) for n in range(5)])
    assert set(manifest.labels.classes) == set(classes) and len(manifest.cases) == 5 * len(classes)


@pytest.mark.parametrize(
    "companion",
    [
        "{label}/scan{n}_gt.png",
        "{label}/scan{n}-label.nii.gz",
        "{label}/mask_scan{n}.png",
        "{label}/scan{n}_Segmentation.png",
        "{label}/scan{n}_dose.nii",
        "{label}/ground_truth/scan{n}.png",
        "labelsTr/{label}/scan{n}.png",
        "annotations/scan{n}.png",
        "{label}/scan{n}.xml",
    ],
)
def test_every_file_is_used_or_named(tmp_path, companion):
    scans, others = (
        [own.format(label=CLASSES[n % 2], n=n) for n in range(8)] for own in ("{label}/scan{n}.png", companion)
    )
    manifest = listed(tmp_path, scans + others)
    assert sorted(manifest.cases.names) == sorted(scans) and manifest.labels.classes == CLASSES
    assert sorted(name for names in manifest.account.left_out.values() for name in names) == sorted(others)


def test_masks_under_other_names_and_failed_exports_are_left_out(tmp_path):
    for n in range(12):
        write_image(
            tmp_path / CLASSES[n % 2] / f"{n}.png", tissue(n) if n != 3 else np.full((9, 9, 3), (0, 0, 80), "u1")
        )
    assert read(tmp_path).left_out == {"blank images, which have one value only": ["malignant/3.png"]}
    for n in range(12):
        write_image(tmp_path / CLASSES[n % 2] / f"{n}_manual1.png", np.uint8(255) * (tissue(n) > 140))
    data = read(tmp_path)
    assert len(data) == 11 and not any("manual" in name for name in data.names)


@pytest.mark.parametrize(
    "tags",
    [
        {"SOPClassUID": pydicom.uid.SegmentationStorage},
        {"SOPClassUID": pydicom.uid.RTDoseStorage},
        {"SOPClassUID": pydicom.uid.SecondaryCaptureImageStorage, "ImageType": ["DERIVED", "SECONDARY", "SCREEN SAVE"]},
        {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]},
    ],
)
def test_dicom_that_is_no_scan_is_left_out_of_folders_and_tables(tmp_path, tags):
    for n in range(4):
        write_dicom(tmp_path / "ab"[n % 2] / f"P{n}" / "1", GREY + n)
        write_dicom(tmp_path / "ab"[n % 2] / f"P{n}" / "2", GREY + 9 + n, **tags)
    rows = [[f"{'ab'[n % 2]}/P{n}/{file}", n % 2] for n in range(4) for file in "12"]
    for data in (read(tmp_path), read(write_table(tmp_path / "t.csv", "path,label", rows))):
        assert [name[-1] for name in data.names] == ["1"] * 4 and sum(map(len, data.left_out.values())) == 4


def test_a_stated_layout_gives_labels_patients_splits_and_columns(tmp_path):
    names = [f"{'train' if n < 8 else 'test'}/{'xy'[n % 2]}/{n // 2}-{CLASSES[n // 2 % 2]}_{n}.png" for n in range(12)]
    data = read(fill(tmp_path, [*names, "stray.png"]), ReadOptions(layout="*/{site}/{patient}-{label}_*"))
    assert data.classes == CLASSES and len(set(data.units)) == 6 and np.sum(data.splits == "test") == 4
    assert set(data.column("site")) == {"x", "y"} and data.left_out["images that do not fit the layout"] == [
        "stray.png"
    ]
    with pytest.raises(InputError, match="No image fits"):
        read(tmp_path, ReadOptions(layout="{label}/{patient}+*"))
    with pytest.raises(InputError, match="names in braces"):
        read(tmp_path, ReadOptions(layout="{label/*"))


def test_a_layout_joins_sequences_and_takes_labels_from_a_table(tmp_path):
    for n in range(6):
        for seed, sequence in enumerate(("t2", "adc")):
            write_image(tmp_path / f"Case{n}" / f"Case{n}_{sequence}.png", tissue(2 * n + seed))
        write_image(tmp_path / f"Case{n}" / f"Case{n}_seg.png", np.pad(np.ones((5, 7), "u1"), ((3, 32), (4, 29))))
    write_table(tmp_path / "outcomes.csv", "Code,outcome", [[f"case{n}", n % 2] for n in range(6)])
    for source in (tmp_path, tmp_path / "outcomes.csv"):
        data = read(source, ReadOptions(layout="{patient}/*_{sequence}"))
        assert data.sequences == ("adc", "t2") and data.labels.tolist() == [0, 1] * 3 and data.regions
        np.testing.assert_array_equal(data.stack(2, 1).slices()[0, ..., 0], tissue(4)[3:8, 4:11])


@pytest.mark.parametrize(
    "name",
    [
        "{label}/patient{p:03d}_img{k}",
        "{label}/slice{k}_Subject-{p}",
        "{label}/{p:05d}_idx5_x{k}01_y{p}1",
        "{label}/{label}-{big}-{k}",
        "{label}/{p}_{side}{k}",
        "{label}/{side}_{p:03d}_{k}",
        "{label}/IM-{p:04d}-{k:04d}",
        "{label}/{p}{letter}",
        "{label}/view{k}_{big}",
        "{label}/{word}_{k}",
        "{label}/TCGA-A{k2}-{p:04d}-01Z-00-DX{k}",
        "{label}/{sequence}/{p:03d}",
        "{label}/P{p}_visit{k}/1",
        "{label}/{p:03d}_{side}{k}/image",
    ],
)
def test_one_patient_is_found_in_several_names(tmp_path, name):
    facts = [(p, k) for p in range(20) for k in range(3)]
    names = {
        name.format(
            label=CLASSES[p % 2], p=p, k=k, k2=p % 3, big=1016042 + 977 * p, side="LRL"[k], letter="abc"[k],
            word="smith" + "abcdefghijklmnopqrst"[p], sequence=["T1", "T2", "FLAIR"][k],
        ) + ".png": p
        for p, k in facts
    }  # fmt: skip
    data = read(fill_many(tmp_path, names))
    assert same_groups(data.units, [names[own] for own in data.names]) and len(set(data.patients)) == 20


@pytest.mark.parametrize(
    "name",
    [
        "{label}/{label} ({k})",
        "{label}/img_{k:03d}",
        "{label}/ISIC_00{n}",
        "{label}/Tr-{label}_{k:04d}",
        "{label}/{hash}",
        "{label}/{digit}_{n}",
        "{label}/scan_2021_{n}_512x512",
        "{label}/1.2.840.113619.2.{n}",
        "{split}/{label}/{third}",
        "fold{fold}/{label}/{third}",
    ],
)
def test_mere_numbering_links_nothing(tmp_path, name):
    names = [
        name.format(
            label=CLASSES[n % 2], n=n, k=n // 2, hash=f"{n * 2654435761 % 2**32:x}", digit=n % 2, third=n // 6,
            fold=n // 2 % 3, split=["train", "val", "test"][n // 2 % 3],
        ) + ".png"
        for n in range(60)
    ]  # fmt: skip
    assert len(set(read(fill_many(tmp_path, names)).units)) == 60


@pytest.mark.parametrize(
    "header_id", ["Mass-Training_P_{p:05d}_{view}_1", "{p}_{k}", "AB{p}-2020010{k}", "{p:03d}{view}"]
)
def test_a_view_or_visit_in_a_header_id_is_dropped(tmp_path, header_id):
    for n in range(24):
        patient = header_id.format(p=n // 2, k=1 + n % 2, view=["LEFT_CC", "RIGHT_MLO"][n % 2])
        write_dicom(tmp_path / CLASSES[n // 12] / f"{n}.dcm", GREY + n, PatientID=patient)
    data = read(tmp_path)
    assert same_groups(data.units, np.arange(24) // 2) and len(set(data.exact_units)) == 24


@pytest.mark.parametrize(
    ("heading", "cell"),
    [
        ("patient_uid", "{p}"),
        ("PatientKey", "{p}"),
        ("anon_id", "x{p}"),
        ("donor_id", "D{p}"),
        ("AccessionNumber", "{big}"),
        ("Tier", "{p}"),
        ("StudyInstanceUID", "1.2.840.{big}.7"),
        ("who", "{big:08x}"),
        ("scan_code", "AB{big}_v{k}"),
        ("Kennung", "K-{big}"),
        ("patient", "P{p}_visit{k}"),
        ("subject_id", "{p}-{side}"),
    ],
)
def test_patients_are_found_in_columns_of_other_names(tmp_path, heading, cell):
    facts = [(p, k) for k in range(3) for p in range(20)]
    names = [f"{n}.png" for n in range(60)]
    rows = [
        [name, CLASSES[p % 2], cell.format(p=p, k=k, big=7001 + 977 * p, side="LRL"[k]), 40 + n % 11, f"S{n % 6}"]
        for n, (name, (p, k)) in enumerate(zip(names, facts, strict=True))
    ]
    data = read(write_table(fill_many(tmp_path, names) / "t.csv", f"path,label,{heading},age,scanner_id", rows))
    assert same_groups(data.units, [p for p, _ in facts]) and data.patients_known


def test_a_patient_column_can_be_chosen_among_look_alikes(tmp_path):
    rows = [[f"{n}.png", n % 2, n // 2, n // 3] for n in range(12)]
    table = write_table(fill(tmp_path, [row[0] for row in rows]) / "t.csv", "path,label,Patient ID,patient_id", rows)
    with pytest.raises(Ambiguous, match="patient could be any of") as error:
        read(table)
    assert [len(set(read(table, follow(error, index)).units)) for index in (0, 1)] == [6, 4]


def test_a_second_table_in_the_folder_gives_the_patients(tmp_path):
    write_table(tmp_path / "labels.csv", "image_id,label", [[f"i{n}", n % 2] for n in range(12)])
    write_table(tmp_path / "metadata.csv", "image_id,patient_id", [[f"i{n}", n // 2] for n in range(12)])
    assert len(set(read(fill(tmp_path, [f"images/i{n}.png" for n in range(12)])).units)) == 6


def test_folders_and_a_table_of_patients_that_disagree_are_both_offered(tmp_path):
    fill(tmp_path, [f"{'ab'[n % 2]}/{n % 6}/{n}.png" for n in range(12)])
    write_table(tmp_path / "clinic.csv", "patient_id,outcome", [[n, n % 3] for n in range(6)])
    with pytest.raises(Ambiguous, match="different classes") as error:
        read(tmp_path)
    assert [read(tmp_path, follow(error, index)).classes for index in (0, 1)] == [("a", "b"), ("0", "1", "2")]


def test_a_cohorts_id_does_not_join_known_patients(tmp_path):
    rows = [[f"{n}.png", n % 2, n, f"C{n % 6}"] for n in range(60)]
    table = write_table(fill_many(tmp_path, [row[0] for row in rows]) / "t.csv", "path,label,patient,cohort_id", rows)
    assert len(set(read(table).units)) == 60


def test_a_folder_above_all_cases_is_no_split(tmp_path):
    names = [f"test/{split}/{label}/1.png" for split in ("test", "train") for label in CLASSES]
    assert listed(tmp_path, names).cases.splits == ["test", "test", "train", "train"]
