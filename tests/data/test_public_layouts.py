"""Layouts of well-known public sets, with invented pixels and ids."""

import re

import imagecodecs
import numpy as np
import pydicom
import pytest
from data_support import (
    essence,
    fill_many,
    follow,
    same_groups,
    tissue,
    write_dicom,
    write_nifti,
    write_series,
    write_table,
)
from support import write_image

from ortho_jax import InputError
from ortho_jax.data import ReadOptions, read
from ortho_jax.data.ambiguity import Ambiguous

OUTLINE = np.pad(np.full((13, 17), 255, np.uint8), ((9, 18), (5, 18)))


def volume(seed):
    return tissue(seed, 9, 9, 5).astype(np.int16)


def test_sequences_in_a_folder_make_one_case_also_for_new_cases(tmp_path):
    for n in range(4):
        for seed, sequence in enumerate(("t2", "adc")):
            write_nifti(tmp_path / "ab"[n % 2] / f"P{n}" / f"P{n}_{sequence}.nii.gz", volume(2 * n + seed))
    data = read(tmp_path)
    assert (len(data), data.sequences) == (4, ("adc", "t2"))
    assert essence(data) == essence(read(tmp_path, ReadOptions(layout="{label}/{patient}/*_{sequence}")))
    new = read(tmp_path / "a" / "P0", labelled=None, preparation=data.preparation)
    assert [stack.digest for stack in new.stacks[0]] == [stack.digest for stack in data.stacks[0]]
    assert len(read(tmp_path, ReadOptions(layout="{label}/{patient}/*"))) == 8
    (tmp_path / "a/P0/P0_adc.nii.gz").unlink()
    data = read(tmp_path)
    assert len(data) == 7 and any("not all patients have the same sequences" in note for note in data.notes)


def test_series_in_folders_named_as_sequences_make_one_case(tmp_path):
    for n in range(4):
        for seed, sequence in enumerate(("T2", "ADC")):
            write_series(tmp_path / "ab"[n % 2] / f"P{n}" / sequence, volume(2 * n + seed)[:3], [0, 3, 6])
    data = read(tmp_path)
    assert (len(data), data.sequences) == (4, ("adc", "t2"))


def test_an_id_finds_the_scans_and_never_the_mask_of_its_name(tmp_path):
    for n in range(4):
        write_nifti(tmp_path / f"labelsTr/c{n}.nii", (volume(n) > 128).astype(np.uint8))
        for channel in range(2):
            write_nifti(tmp_path / f"imagesTr/c{n}_000{channel}.nii", volume(2 * n + channel))
    write_table(tmp_path / "labels.csv", "case,label", [[f"c{n}", "ab"[n % 2]] for n in range(4)])
    data = read(tmp_path)
    assert data.names[0] == "imagesTr/c0_0000.nii" and data.sequences == ("0000", "0001")


def test_a_mask_does_not_stand_in_for_a_missing_image(tmp_path):
    fill_many(tmp_path, [*(f"masks/c{n}.png" for n in range(4)), *(f"images/c{n}.png" for n in range(3))])
    write_table(tmp_path / "labels.csv", "image,label", [[f"c{n}.png", "ab"[n % 2]] for n in range(4)])
    with pytest.raises(InputError, match=r"c3\.png.*missing"):
        read(tmp_path)


def test_masks_saved_as_jpeg_are_left_out_under_any_name(tmp_path):
    for n in range(6):
        write_image(tmp_path / "ab"[n % 2] / f"{n}.jpg", tissue(n))
        write_image(tmp_path / "ab"[n % 2] / f"{n}_tumour.jpg", np.roll(OUTLINE, n))
    assert sorted(read(tmp_path).names) == sorted(f"{'ab'[n % 2]}/{n}.jpg" for n in range(6))


@pytest.mark.parametrize("wrapper", ["chest_xray/train", "extra"])
def test_a_folder_that_repeats_the_classes_is_no_class(tmp_path, wrapper):
    fill_many(tmp_path, [f"{top}/{label}/{top[0]}.png" for top in ("train", wrapper) for label in ("cyst", "stone")])
    assert read(tmp_path).classes == ("cyst", "stone")


def test_body_parts_with_restarting_numbers_are_plain_classes(tmp_path):
    data = read(fill_many(tmp_path, [f"{part}/{n:03d}.png" for part in ("Chest", "Hand") for n in range(12)]))
    assert data.classes == ("Chest", "Hand") and len(set(data.units)) == 24


def test_a_layout_that_finds_one_patient_stops(tmp_path):
    fill_many(tmp_path, [f"{'ab'[n % 2]}/P_{n}_{view}.png" for n in range(4) for view in range(2)])
    with pytest.raises(InputError, match="every image is of the patient 'P'"):
        read(tmp_path, ReadOptions(layout="{label}/{patient}_*"))
    assert len(set(read(tmp_path, ReadOptions(layout="{label}/P_{patient}_*")).units)) == 4


def test_one_patient_under_several_openings_and_views(tmp_path):
    for n in range(6):
        for seed, form in enumerate(("Mass-Test_P_{:05d}_LEFT_CC", "Mass-Test_P_{:05d}_LEFT_MLO", "Calc_P_{:05d}_CC")):
            write_dicom(tmp_path / "ab"[n % 2] / f"{3 * n + seed}.dcm", tissue(3 * n + seed), PatientID=form.format(n))
    assert len(set(read(tmp_path).units)) == 6


def test_subjects_within_the_names_of_rows(tmp_path):
    rows = [[f"phon_R01_S{n // 3:02d}_{n % 3}", n * 0.37 % 1, n // 3 % 2] for n in range(24)]
    data = read(write_table(tmp_path / "t.csv", "name,jitter,class", rows))
    assert same_groups(data.units, np.arange(24) // 3)


def test_ids_of_files_in_an_unread_format_do_not_lead_to_the_numbers(tmp_path):
    for n in range(6):
        (tmp_path / f"S{n}.svs").touch()
    table = write_table(tmp_path / "t.csv", "slide_id,psa,label", [[f"S{n}", n * 1.7, "ab"[n % 2]] for n in range(6)])
    with pytest.raises(Ambiguous, match=r"S0\.svs") as error:
        read(table)
    assert read(table, follow(error)).feature_names == ("psa",)


@pytest.mark.parametrize(
    ("cells", "outcome", "classes"),
    [
        (["[1, 0, 0]", "[0, 1, 0]", "[0, 0, 1]"], "classes", ("0", "1", "2")),
        (["[1. 0. 1.]", "[0. 1. 0.]", "[0. 1. 1.]"], "findings", ("0", "1", "2")),
        (["1", "2", "1,2"], "findings", ("1", "2")),
        (["1", "1,5", "5"], "classes", ("1", "1,5", "5")),
        (["16 0", "7 16 5", "0"], "findings", ("0", "5", "7", "16")),
        (["mass", "edema", "mass and edema"], "findings", ("edema", "mass")),
    ],
)
def test_several_labels_in_a_cell(tmp_path, cells, outcome, classes):
    fill_many(tmp_path, [f"{n}.png" for n in range(6)])
    data = read(write_table(tmp_path / "t.csv", "path,label", [[f"{n}.png", cells[n % 3]] for n in range(6)]))
    assert (data.outcome, data.classes) == (outcome, classes)


def test_a_coordinate_and_an_age_are_no_labels(tmp_path):
    fill_many(tmp_path, [f"{n}.png" for n in range(6)])
    rows = [[f"{n}.png", "ab"[n % 2], 0.14, 0.14 + n % 2, 50 + n % 3] for n in range(6)]
    assert read(write_table(tmp_path / "t.csv", "path,Finding Labels,Spacing[x,y],age", rows)).classes == ("a", "b")
    rows = [[*row[:2], row[-1]] for row in rows]
    assert read(write_table(tmp_path / "t.csv", "path,result,age_approx", rows)).classes == ("a", "b")


def test_folders_that_a_table_names_are_not_offered_as_classes(tmp_path):
    fill_many(tmp_path, [f"BraTS_{n:03d}/{k}.png" for n in range(6) for k in range(2)])
    write_table(
        tmp_path / "names.csv", "Grade,subject_ID", [[("HGG", "LGG")[n % 2], f"BraTS_{n:03d}"] for n in range(6)]
    )
    assert read(tmp_path).classes == ("HGG", "LGG")


def test_metadata_beside_the_truth_gives_the_lesions_that_it_knows(tmp_path):
    fill_many(tmp_path, [f"ISIC_{n}.png" for n in range(14)])
    write_table(
        tmp_path / "GroundTruth.csv", "image,MEL,NV", [[f"ISIC_{n}", n // 2 % 2, 1 - n // 2 % 2] for n in range(14)]
    )
    rows = [[f"ISIC_{n}", ("arm", "leg")[n % 2], f"L{n // 2}" if n > 1 else ""] for n in range(14)]
    write_table(tmp_path / "Metadata.csv", "image,place,lesion_id", rows)
    data = read(tmp_path)
    assert data.classes == ("MEL", "NV") and same_groups(data.units, [-1, *(np.arange(1, 14) // 2)])


def test_an_archive_with_the_names_of_keras(tmp_path):
    images, labels = np.stack([tissue(n) for n in range(6)]), np.arange(6) % 2
    np.savez(tmp_path / "a.npz", x_train=images[:4], y_train=labels[:4], x_test=images[4:], y_test=labels[4:])
    np.savez(
        tmp_path / "b.npz",
        train_images=images[:4],
        train_labels=labels[:4],
        test_images=images[4:],
        test_labels=labels[4:],
    )
    data = read(tmp_path / "a.npz")
    assert essence(data) == essence(read(tmp_path / "b.npz")) and list(data.splits[3:5]) == ["train", "test"]


@pytest.mark.parametrize(("syntax", "predictor"), [(pydicom.uid.JPEGLosslessSV1, 1), (pydicom.uid.JPEGLossless, 6)])
def test_lossless_jpeg_gives_the_stored_values(tmp_path, syntax, predictor):
    pixels = tissue(0).astype(np.uint16) * 200
    plain = write_dicom(tmp_path / "plain.dcm", pixels, Modality="MR")
    dataset = pydicom.dcmread(plain)
    stream = imagecodecs.jpeg8_encode(pixels, lossless=True, predictor=predictor, bitspersample=16)
    dataset.PixelData = pydicom.encaps.encapsulate([stream])
    dataset["PixelData"].VR, dataset.file_meta.TransferSyntaxUID = "OB", syntax
    dataset.save_as(tmp_path / "packed.dcm")
    assert read(tmp_path / "packed.dcm", labelled=False).digests == read(plain, labelled=False).digests


def test_many_outlines_beside_each_scan_are_left_out(tmp_path):
    for n in range(4):
        write_image(tmp_path / "ab"[n % 2] / f"P{n}/image.png", tissue(n))
        for organ in range(11):
            write_image(tmp_path / "ab"[n % 2] / f"P{n}/organ{organ}.png", np.roll(OUTLINE, organ))
    assert len(read(tmp_path)) == 4


def test_a_point_of_zeros_on_the_negatives_is_no_point(tmp_path):
    for n in range(4):
        write_nifti(tmp_path / f"{n}.nii", volume(n))
    rows = [[f"{n}.nii", "ab"[n % 2], "-4 -4 2" if n % 2 else "0 0 0"] for n in range(4)]
    assert not read(write_table(tmp_path / "t.csv", "path,label,pos", rows)).regions


def test_ids_find_dicom_files_by_their_headers(tmp_path):
    for n, name in enumerate(("zq", "ka", "mx", "be")):
        write_dicom(tmp_path / f"{name}.dcm", tissue(n), PatientID=f"LIDC-{n:04d}")
    write_table(tmp_path / "labels.csv", "PatientID,label", [[f"LIDC-{n:04d}", "ab"[n % 2]] for n in range(4)])
    assert list(read(tmp_path).names) == ["zq.dcm", "ka.dcm", "mx.dcm", "be.dcm"]


def test_a_digit_in_one_cohorts_name_does_not_make_it_one_patient(tmp_path):
    ids = [*(f"P{n}" for n in range(20)), *(f"site2-id{n:04d}" for n in range(6))]
    rows = [[patient, n * 0.37 % 1, n % 2] for n, patient in enumerate(ids)]
    assert len(set(read(write_table(tmp_path / "t.csv", "patient,size,label", rows)).units)) == 26


@pytest.mark.parametrize("form", ["train/{label}.{n}.jpg", "{label}_{n}.png", "images/CXR_{n}_{label}.png"])
def test_labels_in_the_names_get_a_flag_that_works(tmp_path, form):
    fill_many(tmp_path, [form.format(label=("cyst", "stone")[n % 2], n=n) for n in range(8)])
    with pytest.raises(InputError, match="have no label") as error:
        read(tmp_path)
    (layout,) = re.findall("--layout='(.*)'", str(error.value))
    assert read(tmp_path, ReadOptions(layout=layout)).classes == ("cyst", "stone")
