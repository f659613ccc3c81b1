"""New cases get a classifier's preparation, and a preview's manifest reads back the same."""

import argparse
import json
import shlex

import numpy as np
import pytest
import tifffile
from data_support import GREY, RNG, essence, fill, tissue, write_dicom, write_nifti, write_series, write_table
from support import assert_close, write_image

from ortho_jax import InputError
from ortho_jax.cli import preview, reading
from ortho_jax.data import Preparation, ReadOptions, read
from ortho_jax.data.sources import read_as_released

RELEASED = Preparation.from_json({"options": {"modality": "", "window": [], "magnification": 40}, "regions": False})


def stored(data):
    return Preparation.from_json(json.loads(json.dumps(data.preparation.to_json())))


def write_sequences(root, header="t2,adc,Befund,mask"):
    for n in range(4):
        write_nifti(root / f"{n}_t2.nii", tissue(n, 9, 9, 5).astype(np.int16))
        write_nifti(root / f"{n}_adc.nii", tissue(9 + n, 9, 9, 5).astype(np.int16) * 8 - 2000)
    write_nifti(root / "m.nii", np.pad(np.ones((3, 4, 2), np.uint8), ((1, 5), (2, 3), (1, 2))))
    cells = [{"t2": f"{n}_t2.nii", "adc": f"{n}_adc.nii", "Befund": "ab"[n % 2], "mask": "m.nii"} for n in range(4)]
    return write_table(root / "t.csv", header, [[row[name] for name in header.split(",")] for row in cells])


def test_new_cases_are_prepared_as_the_training_cases_were(tmp_path):
    trained = read(write_sequences(tmp_path), ReadOptions(label_column="Befund", modality="other,other"))
    for header, classes in (("mask,adc,t2", ()), ("adc,Befund,t2,mask", ("a", "b"))):
        new = read(write_sequences(tmp_path, header), labelled=None, preparation=stored(trained))
        assert new.classes == classes and new.sequences == ("t2", "adc")
        assert [stack.digest for stack in new.stacks[1]] == [stack.digest for stack in trained.stacks[1]]
    for header, message in (("t2,adc", "learnt from cut-out regions"), ("t2,mask", "takes the sequences t2, adc")):
        with pytest.raises(InputError, match=message):
            read(write_sequences(tmp_path, header), labelled=None, preparation=stored(trained))


def test_a_classifier_of_whole_images_gets_whole_images_and_every_case(scans):
    preparation = stored(read(scans))
    write_image(scans / "blank.png", np.zeros((5, 5), np.uint8))
    table = write_table(
        scans / "new.csv",
        "path,label,x,y,w,h",
        [["benign/img0.png", "Malignant", 1, 1, 3, 3], ["blank.png", "", 1, 1, 3, 3]],
    )
    new = read(table, labelled=None, preparation=preparation).with_classes(("benign", "malignant"))
    assert new.images[0].shape == (10, 12, 1) and new.labels.tolist() == [1, -1]


def test_a_classifier_of_release_0_1_gets_that_releases_pixels(tmp_path):
    def image_of(path):
        data = read(path, labelled=None, preparation=RELEASED)
        assert not data.stacks
        return data.images[-1][..., 0]

    def scaled(values, whole):
        low, high = np.percentile(whole, [0.5, 99.5])
        return ((values - low) / (high - low)).clip(0, 1)

    voxels = RNG.integers(0, 900, (4, 9, 9)).astype(np.uint16)
    sagittal = write_nifti(tmp_path / "a.nii", voxels, np.diag([5, 1, 1, 1]))
    assert_close(image_of(sagittal), scaled(voxels[::-1, ::-1, 4].T, voxels))
    tifffile.imwrite(tmp_path / "a.tif", voxels, imagej=True, metadata={"axes": "CYX"})
    assert_close(image_of(tmp_path / "a.tif"), scaled(voxels[2], voxels))
    ignored = {"PresentationLUTShape": "INVERSE", "RescaleIntercept": -5, "PixelSpacing": [1, 3]}
    np.testing.assert_array_equal(image_of(write_dicom(tmp_path / "a.dcm", GREY, **ignored)), GREY)
    assert len(read(write_series(tmp_path / "series", voxels, range(4)), labelled=None, preparation=RELEASED)) == 4
    np.savez(tmp_path / "a.npz", images=np.stack([GREY + 0.5, GREY / 255]).clip(0, 255))
    assert_close(image_of(tmp_path / "a.npz"), GREY / 255 / 255)


def write_series_folders(root):
    for n in range(4):
        write_series(root / "ab"[n % 2] / f"P{n}", tissue(n, 3, 9, 9).astype(np.uint16), range(3), PatientID=f"P{n}")
    return root


def write_archive(root):
    np.savez(
        root / "a.npz",
        train_images=tissue(0, 4, 9, 9),
        train_labels=[0, 1] * 2,
        test_images=tissue(1, 2, 9, 9),
        test_labels=[0, 1],
    )
    return root / "a.npz"


def write_findings(root):
    rows = [[f"{n}.png", n % 2, ["", 0, 1][n % 3], "=1+1", "<b>", "m.png" * (n % 2)] for n in range(6)]
    return write_table(fill(root, [row[0] for row in rows]) / "t.csv", "path,Mass,Œdema,comment,site,mask", rows)


SOURCES = {
    "sequences": write_sequences,
    "series": write_series_folders,
    "archive": write_archive,
    "findings": write_findings,
    "names": lambda root: fill(root, [f"{'ab'[n // 6]}/patient{n // 2}_{n}.png" for n in range(12)]),
    "features": lambda root: write_table(root / "f.csv", "area,label", [[n / 7, n % 2] for n in range(6)]),
}


def run_preview(*flags):
    parser = argparse.ArgumentParser()
    preview.add_flags(parser)
    preview.run(parser.parse_args(flags))


@pytest.mark.parametrize("kind", SOURCES)
def test_a_previews_manifest_reads_back_the_same(tmp_path, capsys, kind):
    (tmp_path / "my data").mkdir()
    source = SOURCES[kind](tmp_path / "my data")
    flags = ["--modality=other"] if kind == "sequences" else []
    run_preview(f"--data={source}", f"--workdir={tmp_path / 'out'}", *flags)
    parser = argparse.ArgumentParser()
    reading.add_flags(parser)
    arguments = parser.parse_args(shlex.split(capsys.readouterr().out.partition("To use the manifest:")[2]))
    data = read(source, ReadOptions(modality="other" * bool(flags)))
    for again in (
        read(arguments.data, reading.options(arguments)),
        read(arguments.data, ReadOptions(modality=data.options.modality)),
    ):
        assert essence(again) == essence(data) and list(again.splits) == list(data.splits)
        assert again.sequences == data.sequences and np.array_equal(again.findings, data.findings)
    assert "<b>" not in (tmp_path / "out/report.html").read_text()
    assert ",=1+1" not in (tmp_path / "out/manifest.csv").read_text()


def test_a_preview_shows_the_cases_and_keeps_an_edited_manifest(scans, tmp_path):
    write_image(scans / "stray.png", GREY)
    flags = (f"--data={scans}", f"--workdir={tmp_path / 'out'}")
    run_preview(*flags)
    run_preview(*flags)
    page, manifest = (tmp_path / "out/report.html").read_text(), tmp_path / "out/manifest.csv"
    assert "24 cases of 12 patients" in page and "stray.png" in page and page.count("data:image/png") == 24
    manifest.write_text(manifest.read_text().replace(",malignant,", ",other,", 2))
    assert read(manifest).classes == ("benign", "malignant", "other")
    with pytest.raises(InputError, match="Nothing was replaced"):
        run_preview(*flags)


def test_a_preview_misses_patient_ids_only_where_they_may_matter(scans, tmp_path):
    (scans / "labels.csv").unlink()
    for name, source, missed in [("own", scans, True), ("benchmark", "digits:38", False)]:
        run_preview(f"--data={source}", f"--workdir={tmp_path / name}")
        assert ("no patient ids" in (tmp_path / name / "report.html").read_text()) == missed


def test_label_columns_and_merged_classes_are_remembered(tmp_path):
    rows = [[f"{n}.png", "abc"[n % 3], n % 2, n // 3, "x"] for n in range(6)]
    table = write_table(fill(tmp_path, [row[0] for row in rows]) / "t.csv", "path,kind,mass,fluid,label", rows)
    for options in (ReadOptions(label_column="mass,fluid"), ReadOptions(label_column="kind", classes="a,rest=b|c")):
        trained = read(table, options)
        new = read(table, labelled=None, preparation=stored(trained))
        assert essence(new) == essence(trained) and np.array_equal(new.findings, trained.findings)


def test_a_preview_of_unlabelled_images_gives_a_manifest_to_fill_in(tmp_path):
    run_preview(f"--data={fill(tmp_path / 'new', ['1.png', '2.png'])}", f"--workdir={tmp_path / 'out'}")
    manifest = tmp_path / "out/manifest.csv"
    manifest.write_text(manifest.read_text().replace("1.png,,", "1.png,a,").replace("2.png,,", "2.png,b,"))
    assert read(manifest).classes == ("a", "b")


def test_a_released_training_run_gets_a_case_for_each_slice(tmp_path):
    data = read_as_released(write_series_folders(tmp_path), ReadOptions())
    assert len(data) == 12 and len(set(data.units)) == 4 and len(read(tmp_path)) == 4
