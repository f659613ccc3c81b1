"""The commands as users run them, on a small network with random weights."""

import csv
import json
import shutil

import numpy as np
import pytest
from scipy import ndimage
from sklearn.metrics import roc_auc_score
from support import TINY, write_image

from ortho_jax import storage
from ortho_jax.cli import main
from ortho_jax.data import read
from ortho_jax.reports import sentences
from ortho_jax.reports.transfer import summary
from ortho_jax.transfer import Settings, compare_runs, load_classifier, run_transfer


@pytest.fixture
def transfer(backbones, tmp_path):
    def run(data, *flags, status=0):
        assert (
            main(["transfer", f"--data={data}", f"--backbone={backbones[0]}", f"--workdir={tmp_path / 'out'}", *flags])
            == status
        )
        return None if status else storage.read_json(tmp_path / "out" / "results.json")

    return run


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_transfer_then_predict_from_a_moved_folder(transfer, backbones, scans, tmp_path, capsys):
    results = transfer(scans, f"--backbone={backbones[1]}", "--audit", "--positive=MALIGNANT")
    assert (results["num_images"], results["num_groups"], results["num_folds"]) == (24, 12, 6)
    assert results["metrics"]["balanced_accuracy"] == results["metrics"]["patient_auc"] == 1
    assert len(results["backbones"]) == 2 and len(results["audit"]) == 3
    predictions = rows(tmp_path / "out" / "predictions.csv")
    assert list(predictions[0])[:5] == ["path", "label", "prediction", "group", "fold"]
    assert len({(row["group"], row["fold"]) for row in predictions}) == 12

    moved = shutil.move(tmp_path / "out", tmp_path / "moved")
    write_image(tmp_path / "new" / "bright.png", np.random.default_rng(1).integers(120, 220, (30, 30), dtype=np.uint8))
    flags = ["predict", f"--model={moved}", f"--data={tmp_path / 'new'}", f"--output={tmp_path / 'new.csv'}"]
    assert main(flags) == 0
    (row,) = rows(tmp_path / "new.csv")
    assert row["prediction"] == "malignant" and 0.5 < float(row["probability_malignant"]) < 1
    assert main(flags) == 1 and "exists already" in capsys.readouterr().err
    shutil.copy(backbones[1], moved / "backbone.safetensors")
    assert main(flags[:3]) == 1 and "not the network" in capsys.readouterr().err


def test_the_report_keeps_text_as_text_and_names_nobody(transfer, scans, tmp_path):
    table = (scans / "labels.csv").read_text().replace(",0", ",MRN-55").replace("img0.png,benign", "img0.png,malignant")
    (scans / "labels.csv").write_text(table.replace(",benign,", ",<script>$x^$,").replace(",malignant,", ",=1+1,"))
    transfer(scans)
    report = (tmp_path / "out" / "report.html").read_text()
    assert "&lt;script&gt;" in report and "data:image/png" in report and "cross-validation" in report
    assert not [
        secret
        for secret in ("<script", "MRN-55", "img0", ".png", str(tmp_path), "secret site", "://")
        if secret in report
    ]
    assert "<h1>my scans</h1>" in report
    assert rows(tmp_path / "out" / "predictions.csv")[0]["label"] == "'=1+1"


def test_finished_work_and_the_users_files_are_kept(transfer, scans, tmp_path, capsys):
    storage.write_atomically(tmp_path / "out/test_predictions.csv", "mine")
    storage.write_atomically(tmp_path / "out/predictions.csv", "mine")
    transfer(scans, "--overwrite", status=1)
    assert "predictions.csv" in capsys.readouterr().err
    (tmp_path / "out/predictions.csv").rename(tmp_path / "out/moved.csv")
    transfer(scans)
    transfer(scans, status=1)
    assert "--overwrite" in capsys.readouterr().err
    assert transfer(scans, "--overwrite", "--folds=3")["num_folds"] == 3
    assert (tmp_path / "out/test_predictions.csv").read_text() == (tmp_path / "out/moved.csv").read_text() == "mine"


def test_a_failed_overwrite_keeps_every_earlier_file(transfer, scans, tmp_path, monkeypatch):
    def contents():
        return {path: path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file()}

    def fill_the_disk(path, content):
        raise OSError("No space left on device")

    transfer(scans)
    before = contents()
    monkeypatch.setattr(storage, "write_json", fill_the_disk)
    transfer(scans, "--overwrite", "--seed=1", status=1)
    assert contents() == before


def test_a_held_out_test_set_shares_no_patient_with_training(transfer, scans):
    lines = (scans / "labels.csv").read_text().splitlines()
    splits = ["split", *("Test" if index % 12 < 3 else "train" for index in range(24))]
    (scans / "labels.csv").write_text("\n".join(map(",".join, zip(lines, splits, strict=True))))
    results = transfer(scans)
    assert (results["num_images"], results["num_test_images"], results["metrics"]["test_accuracy"]) == (18, 4, 1)


def test_images_that_the_backbone_trained_on_are_not_scored(trained_run, tmp_path, capsys):
    held_out = storage.read_arrays(trained_run / "test_predictions.safetensors")[0]["index"]
    flags = ["transfer", f"--backbone={trained_run}", f"--module={TINY}", "--folds=3"]
    assert main([*flags, "--data=digits:012", "--audit", f"--workdir={tmp_path / 'out'}"]) == 0
    assert [row["path"] for row in rows(tmp_path / "out/predictions.csv")] == [f"images[{i}]" for i in held_out]
    digits = read("digits:012")
    np.savez(
        tmp_path / "seen.npz", images=np.delete(digits.images, held_out, 0), labels=np.delete(digits.labels, held_out)
    )
    assert main([*flags, f"--data={tmp_path / 'seen.npz'}", f"--workdir={tmp_path / 'seen'}"]) == 1
    assert "was trained on these images" in capsys.readouterr().err


def test_prediction_applies_the_training_window(transfer, tmp_path):
    import tifffile

    for index in range(8):
        (tmp_path / "ct" / "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(
            tmp_path / "ct" / "ab"[index % 2] / f"{index}.tif", np.full((9, 9), 100 * (index % 2) + index, np.int16)
        )
    transfer(tmp_path / "ct", "--window", "-50,150")
    assert (tmp_path / "out" / "report.html").read_text().count("from -50 to 150 Hounsfield") == 2  # Also in Methods.
    classifier = load_classifier(tmp_path / "out")
    assert classifier.predict(classifier.read(tmp_path / "ct"))[0].tolist() == list("aaaabbbb")


def test_ready_made_features(tmp_path, capsys):
    (tmp_path / "f.csv").write_text(
        "size,tone,label\n" + "".join(f"{i % 2 * 9 + i / 9},{i % 5},{i % 2}\n" for i in range(20))
    )
    assert main(["transfer", f"--data={tmp_path / 'f.csv'}", f"--workdir={tmp_path / 'out'}"]) == 0
    (tmp_path / "new.csv").write_text("tone,size\n1,10\n2,0\n1e9,10\n-1e9,10\n")
    capsys.readouterr()
    assert main(["predict", f"--model={tmp_path / 'out'}", f"--data={tmp_path / 'new.csv'}"]) == 0
    assert [row["prediction"] for row in csv.DictReader(capsys.readouterr().out.splitlines())] == list("1011")


def write_table(path, /, **columns):
    storage.write_atomically(path, storage.csv_text(list(columns), zip(*columns.values(), strict=True)))
    return path


def write_cases(folder, labels, seed=0, side=lambda label: 12, lift=lambda label: 0, **columns):
    """Noise images in a table. `side` and `lift` give a label's size and added brightness."""
    rng, paths = np.random.default_rng(seed), [f"{seed}_{index}.png" for index in range(len(labels))]
    for path, label in zip(paths, labels, strict=True):
        write_image(folder / path, (rng.integers(0, 120, (side(label),) * 2) + lift(label)).astype(np.uint8))
    return write_table(folder / "labels.csv", path=paths, label=labels, **columns)


def predict(tmp_path, data, *flags, model="out"):
    workdir = tmp_path / "predicted"
    assert (
        main(
            ["predict", f"--model={tmp_path / model}", f"--data={data}", f"--workdir={workdir}", "--overwrite", *flags]
        )
        == 0
    )
    return json.loads((workdir / "results.json").read_text()), rows(workdir / "predictions.csv")


@pytest.mark.parametrize("flags", [[], ["--positive=稀", "--sensitivity=0.8"]])
def test_predictions_and_scores_follow_from_the_printed_probabilities(transfer, tmp_path, flags):
    classes = ["b", "m", "稀"]
    labels = np.repeat(classes, [30, 14, 8])
    results = transfer(write_cases(tmp_path / "cases", labels, lift=lambda label: 3 * classes.index(label)), *flags)
    table = rows(tmp_path / "out/predictions.csv")
    chances, thresholds = (
        np.array([[float(row[f"{kind}_{c}"]) for c in classes] for row in table])
        for kind in ("probability", "threshold")
    )
    assert [row["prediction"] for row in table] == [classes[index] for index in (chances / thresholds).argmax(1)]
    scores = [[float(row[f"score_{name}"]) for name in classes] for row in table]
    assert results["metrics"]["auc"] == pytest.approx(roc_auc_score(labels[:, None] == np.array(classes), scores))
    assert ">稀<" in (tmp_path / "out/figures/roc.svg").read_text(encoding="utf-8")


def test_a_threshold_is_shown_in_full_and_doubted_with_few_patients(tmp_path):
    lines = [f"P{i // 6},{i // 6 % 2},{i // 6 % 2 + i / 70},{np.sin(i)}\n" for i in range(60)]
    (tmp_path / "f.csv").write_text("patient,label,size,tone\n" + "".join(lines))
    result = run_transfer(Settings(tmp_path / "f.csv", sensitivity=0.9), tmp_path / "out")
    assert "too few patients with 1 to fix a threshold" in summary(result)
    assert "exceeds 0.000400." in sentences.rule(result.main, {"0": 0.9996, "1": 0.0004})[0]

    (tmp_path / "new.csv").write_text("label,size,tone\n0,0.1,0\n1,1.9,0\n0,0.2,1\n1,1.7,1\n")
    results, table = predict(tmp_path, tmp_path / "new.csv")
    assert results["metrics"]["threshold"] == result.thresholds["1"] == pytest.approx(float(table[0]["threshold_1"]))


def test_predict_scores_only_the_labelled_cases_that_are_new(transfer, tmp_path):
    labels, lift = ["a", "b"] * 15, {"a": 0, "b": 40}.get
    transfer(write_cases(tmp_path / "old", labels, lift=lift, patient=[f"old{index}" for index in range(30)]))
    patients = ["old0", *(f"new{index}" for index in range(29))]
    new = write_cases(tmp_path / "new", labels, seed=1, lift=lift, patient=patients)
    shutil.copy(tmp_path / "old/0_3.png", tmp_path / "new/1_3.png")
    results, table = predict(tmp_path, new)
    assert [index for index, row in enumerate(table) if row["trained_on"] == "1"] == [0, 3]
    assert results["num_scored"] == 28 and results["metrics"]["auc"] == 1 > results["intervals"]["auc"][0]
    assert results["num_unfamiliar"] <= 3
    assert predict(tmp_path, tmp_path / "old")[0]["metrics"] == {}
    for index in range(5):
        write_image(tmp_path / f"stripes/batch{index % 2}/{index}.png", np.tile(np.uint8([0, 250 + index]), (12, 6)))
    assert [row["unfamiliar"] for row in predict(tmp_path, tmp_path / "stripes")[1]] == ["1"] * 5


def test_predict_scores_a_train_run_on_its_unseen_cases(trained_run, tmp_path):
    results, _ = predict(tmp_path, "digits:012", f"--module={TINY}", model=trained_run)
    trained = storage.read_json(trained_run / "results.json")
    assert results["num_scored"] == trained["num_examples"]["test"]
    assert results["metrics"]["accuracy"] == pytest.approx(trained["metrics"]["test_accuracy"])


def test_shortcuts_lead_the_report_and_sites_are_left_out(transfer, tmp_path):
    labels, index = np.repeat(["a", "b"], 30), np.arange(60)
    columns = {"hospital": np.array(["x", "y", "z"])[index % 3], "biopsy": np.where(labels == "a", "", "done")}
    results = transfer(write_cases(tmp_path / "cases", labels, side={"a": 12, "b": 16}.get, **columns))
    assert results["shortcuts"]["dimensions"] == results["shortcuts"]["missing values"] == 1
    assert results["shortcuts"]["site"] < 0.6
    assert {site: own["num_images"] for site, own in results["sites"].items()} == {"x": 20, "y": 20, "z": 20}
    opening = (tmp_path / "out/report.html").read_text().partition("<h2>")[0]
    assert "dimensions (AUC 1.00)" in opening and "biopsy" in opening


def test_covariates_are_scored_apart_and_subgroups_too(transfer, tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(60) % 2
    columns = {"age": rng.normal(50 + 20 * labels, 5).round(), "sex": rng.choice(["F", "f ", "M", ""], 60)}
    results = transfer(
        write_cases(tmp_path / "cases", labels, **columns), "--covariates=age,sex", "--subgroups=Sex,age"
    )
    aucs = {name: own["metrics"]["auc"] for name, own in results["inputs"].items()}
    assert aucs["images"] < 0.7 and aucs["covariates"] > 0.95 and aucs["both"] == results["metrics"]["auc"] > 0.9
    assert results["inputs"]["images"]["difference_intervals"]["auc"][1] < 0
    assert [len(levels) for levels in results["subgroups"].values()] == [3, 2]


def test_two_runs_are_compared_as_two_backbones_are(transfer, backbones, tmp_path, capsys):
    table = write_cases(tmp_path / "cases", ["=a", "b"] * 20, lift={"=a": 0, "b": 4}.get)
    expected = list(transfer(table, f"--backbone={backbones[1]}")["backbones"].values())[1]
    assert main(["transfer", f"--data={table}", f"--backbone={backbones[1]}", f"--workdir={tmp_path / 'other'}"]) == 0
    difference = compare_runs(tmp_path / "other", tmp_path / "out").difference
    assert difference.values == pytest.approx(expected["difference_from_first"])
    assert difference.intervals["auc"] == pytest.approx(expected["difference_intervals"]["auc"], abs=0.04)
    assert main(["compare", str(tmp_path / "other"), str(tmp_path / "out")]) == 0
    assert "On the 40 cases that both runs scored" in capsys.readouterr().out
    assert main(["compare", str(tmp_path / "cases"), str(tmp_path / "out")]) == 1


def test_each_finding_gets_its_own_classifier_and_score(transfer, tmp_path):
    labels = ["mass|fluid", "mass", "fluid", "No Finding"] * 10 + ["mass|rare"]
    table = write_cases(tmp_path / "cases", labels, lift=lambda label: 50 * ("mass" in label))
    metrics = transfer(table)["metrics"]
    assert metrics["auc_mass"] == 1 and metrics["auc_fluid"] < 0.75 and "auc_rare" not in metrics
    assert metrics["auc"] == pytest.approx((metrics["auc_mass"] + metrics["auc_fluid"]) / 2)
    new = write_cases(tmp_path / "new", labels, seed=1, lift=lambda label: 50 * ("mass" in label))
    results, predictions = predict(tmp_path, new)
    assert results["metrics"]["auc_mass"] == 1 and "mass" in predictions[0]["prediction"].split("|")
    assert compare_runs(tmp_path / "out", tmp_path / "out").first.overall.values["auc"] == pytest.approx(metrics["auc"])


@pytest.mark.parametrize(("outcome", "metric"), [("grades", "quadratic_kappa"), ("continuous", "r2")])
def test_grades_and_continuous_outcomes(transfer, tmp_path, outcome, metric):
    labels = [8, 9, 10, 11] * 10
    old, new = (write_cases(tmp_path / str(seed), labels, seed, lift=lambda label: 30 * (label - 8)) for seed in (0, 1))
    value = transfer(old, f"--outcome={outcome}")["metrics"][metric]
    assert value > 0.8 and predict(tmp_path, new)[0]["metrics"][metric] > 0.8
    assert compare_runs(tmp_path / "out", tmp_path / "out").first.overall.values[metric] == pytest.approx(value)


def test_near_copies_share_a_fold_and_are_shown(transfer, tmp_path):
    rng = np.random.default_rng(0)
    table = write_cases(tmp_path / "cases", ["a", "b"] * 10)
    images = [ndimage.zoom(rng.uniform(60, 190, (12, 12)), 4).astype(np.uint8) for _ in range(20)]
    images[7] = images[2][:, ::-1]
    for index, image in enumerate(images):
        write_image(tmp_path / f"cases/0_{index}.png", image)
    assert transfer(table)["num_groups"] == 19
    copies = [row for row in rows(tmp_path / "out/predictions.csv") if row["copy_group"]]
    assert [row["path"] for row in copies] == ["0_2.png", "0_7.png"] and copies[0]["fold"] == copies[1]["fold"]
    report = (tmp_path / "out/report.html").read_text()
    assert "row 4, labelled a" in report and "row 9, labelled b" in report


def test_a_tables_covariate_is_no_longer_one_of_its_features(tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(60) % 2
    texture = [f"{value:.3f}" if index % 7 else "" for index, value in enumerate(rng.normal(size=60))]
    table = write_table(tmp_path / "f.csv", texture=texture, Age=rng.normal(50 + 20 * labels, 5), label=labels)
    assert main(["transfer", f"--data={table}", "--covariates=age", "--audit", f"--workdir={tmp_path / 'out'}"]) == 0
    inputs = storage.read_json(tmp_path / "out/results.json")["inputs"]
    assert inputs["images"]["metrics"]["auc"] < 0.7 < 0.95 < inputs["both"]["metrics"]["auc"]
    assert predict(tmp_path, table)[0]["num_trained_on"] == 60
