"""The commands as users run them, on a small network with random weights."""

import csv
import json
import shutil

import numpy as np
import pytest
from support import TINY, TINY_FIELDS, write_image

from ortho_jax import storage
from ortho_jax.cli import main
from ortho_jax.data import read
from ortho_jax.reports.study import verdict
from ortho_jax.studies import Arm, Claim, jobs, run_study, study_config
from ortho_jax.studies.config import FROZEN, check
from ortho_jax.training import load_backbone, load_config
from ortho_jax.training.config import override
from ortho_jax.transfer import features, load_classifier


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
        secret for secret in ("<script", "MRN-55", "img0", ".png", "my scans", "secret site", "://") if secret in report
    ]
    assert rows(tmp_path / "out" / "predictions.csv")[0]["label"] == "'=1+1"


def test_finished_work_is_kept_and_features_are_cached(transfer, scans, capsys, monkeypatch):
    transfer(scans)
    transfer(scans, status=1)
    assert "--overwrite" in capsys.readouterr().err
    monkeypatch.setattr(
        features, "resized_batches", lambda images, indices, size: pytest.fail(f"extracted {len(indices)}")
    )
    renamed = scans.rename(scans.with_name("renamed"))
    assert transfer(renamed, "--overwrite", "--recipe=svm", "--folds=3")["metrics"]["features_retained"] == 16
    write_image(renamed / "benign" / "img3.png", np.zeros((4, 4), np.uint8))
    with pytest.raises(pytest.fail.Exception, match=r"extracted 1$"):
        transfer(renamed, "--overwrite")


def test_a_failed_overwrite_keeps_every_earlier_file(transfer, scans, tmp_path, monkeypatch):
    def contents():
        return {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}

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


def test_analyze(backbones, scans, tmp_path):
    flags = [f"--backbone={path}" for path in backbones]
    assert main(["analyze", f"--data={scans}", *flags, "--layer=layer2", f"--workdir={tmp_path}"]) == 0
    layers = rows(tmp_path / "layers.csv")
    assert len(layers) == 2 * 21 and all(0 <= float(row["mean_similarity"]) <= 1 for row in layers)
    assert (tmp_path / "report.html").read_text().count("<img") == len(list((tmp_path / "figures").glob("*.svg"))) == 5
    assert main(["analyze", f"--data={scans}", flags[0], f"--workdir={tmp_path}", "--overwrite"]) == 0
    assert len(list((tmp_path / "figures").glob("*.svg"))) == 4


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        ("train --config=ocnn_resnet --config.penalty.wieght=0", "Did you mean penalty.weight"),
        ("train --config=ocnn_resnet --config.num_epochs=ten", "takes a value like 200"),
        ("train --config=ocnn_resnet --config.batch_size 0", "at least 1"),
        ("train --config=ocnn_resnet --config.data.source=digits: --config.model.name=vgg", "Known: resnet20"),
        ("train --config=ocnn_resnet --config.data.source=digits: --config.data.image_size=8", "at least 32x32"),
        ("train --config=resnet", "one of: baseline_densenet"),
        ("train --config=quickstart", "study command"),
        ("train --config=finetune_resnet18", "data.source"),
        ("study --config=ocnn_resnet", "train command"),
        ("study --config=residual:tiny", "error: Unknown edition 'tiny'. Known: full, small"),
        ("transfer --data=nowhere", "does not exist"),
        ("transfer --data=digits: --recipie=svm", "did you mean --recipe"),
        ("transfer --data=digits:0 --backbone=resnet", "two classes"),
        ("transfer --data=digits: --backbone=resnet", "timm/resnet18.a1_in1k"),
        ("predict --model=. --data=digits:", "finished transfer"),
        ("study --config=residual:small", "--config.data_dir=DIR"),
        ("study --config=quickstart --config.seeds=1,1", "distinct"),
        ("study --config=quickstart --config.train.model.name=vgg", "Known: resnet20"),
        ("study --config=quickstart --config.train.penalty.weight=1", "Every arm sets its own penalty.weight"),
        ("study --config=quickstart --config.train.seed=1", "from its own field 'seeds'"),
        ("transfer", "--data"),
    ],
)
def test_mistakes_get_one_line(argv, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(argv.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_a_study_outlives_a_failure_and_skips_finished_work(tmp_path, monkeypatch):
    config = study_config("Tiny", "A test.")
    config.train = override(config.train, TINY_FIELDS | {"num_epochs": 1, "data.num_folds": 2})
    config.data.update(source="digits:01", target="digits:78", private="nowhere")
    config.weights.unpublished = ""
    config.update(seeds=(0, 1), all_folds=True, targets=("target",), similarity_on=("target",), recipes=("default",))
    config.arms = (
        Arm("broken", ("source",), {"optimizer.learning_rate": 1e30}, num_seeds=1),
        Arm("good", ("source", "private")),
        Arm("given", features="unpublished"),
    )
    key = "good|source|trained|accuracy"
    config.update(claims=(Claim("Good beats itself", key, key),), published=((key, 0.1234),))
    first = run_study(config, tmp_path)
    assert len(first.measurements) == 6 and "non-finite" in first.failures["broken, seed 0, source, trained"]
    assert set(first.not_run) == {"data private", "weights.unpublished"}
    assert "too close to call" in first.summary and "0.1234" in (tmp_path / "report.html").read_text()
    assert (tmp_path / "good/seed1/source/trained/good_seed1_fold0/export.safetensors").exists()
    assert (tmp_path / "figures" / "scores.svg").exists()
    assert len(rows(tmp_path / "results.csv")) == len(json.loads((tmp_path / "results.json").read_text())["metrics"])

    config.arms = config.arms[1:]
    for job in ("train", "transfer", "similarity"):
        monkeypatch.setattr(jobs, job, lambda *args, **kwargs: pytest.fail("ran again"))
    assert run_study(config, tmp_path).measurements == first.measurements
    with pytest.raises(ValueError, match="num_epochs was 1, now 2"):
        run_study(override(config, {"train.num_epochs": 2}), tmp_path)


def test_arms_keep_their_own_settings_and_are_not_tested_on_their_training_images(scans, tmp_path):
    lines = (scans / "labels.csv").read_text().splitlines()
    grades = ["grade", *("xy"[index // 2 % 2] for index in range(24))]
    (scans / "labels.csv").write_text("\n".join(map(",".join, zip(lines, grades, strict=True))))
    (tmp_path / "empty").mkdir()
    config = study_config("Tiny", "A test.")
    config.train.update(num_epochs=1, batch_size=7)
    config.train.data.update(num_folds=2, validation_fraction=0.0)
    config.data.update(own=str(scans), same=f"{scans}/labels.csv", other="digits:78", empty=str(tmp_path / "empty"))
    config.update(seeds=(0,), targets=("empty", "same", "other"), recipes=("default",), similarity_on=("other",))
    config.similarity_groups.early = ("fir*",)
    config.arms = (Arm("a", ("own",), {"model.name": TINY, "data.fold": 1, "data.label_column": "grade"}),)
    outcome = run_study(config, tmp_path / "out")
    assert [(m.data, m.method) for m in outcome.measurements][1:] == [("other", "default"), ("other", "similarity")]
    assert list(outcome.failures) == ["data empty"] and "has trained on" in outcome.not_run["a, seed 0, same, default"]
    assert load_backbone(tmp_path / "out/a/seed0/own/trained/a_seed0_fold1", TINY).classes == ("x", "y")
    assert outcome.measurements[2].metrics["early"] == outcome.measurements[2].curves["over_depth"][0]


def test_a_study_notices_that_its_weights_have_changed(backbones, scans, tmp_path):
    config = study_config("Tiny", "A test.")
    config.train.model.weights = str(shutil.copy(backbones[0], tmp_path / "weights.safetensors"))
    config.data.own = str(scans)
    config.update(seeds=(0,), targets=("own",), recipes=("default",), arms=(Arm("frozen", features=FROZEN),))
    assert run_study(config, tmp_path / "out").measurements[0].metrics["accuracy"] == 1
    shutil.copy(backbones[1], config.train.model.weights)
    with pytest.raises(ValueError, match=r"origin.features was .* delete .*frozen"):
        run_study(config, tmp_path / "out")


def test_verdicts_follow_welchs_interval():
    from scipy.stats import ttest_ind

    high, low = [0.80, 0.83, 0.82], [0.70, 0.75, 0.71]
    interval = ttest_ind(high, low, equal_var=False).confidence_interval()
    assert verdict(high, low) == ("held", f"+0.097 ({interval.low:+.3f} to {interval.high:+.3f})")
    assert [verdict(*pair)[0] for pair in ((low, high), (high, []))] == ["failed", "not run"]


@pytest.mark.parametrize("edition", ["full", "small"])
@pytest.mark.parametrize("name", ["transfer", "residual", "transition", "finetune"])
def test_shipped_studies_claim_only_what_they_measure(name, edition):
    config = load_config(f"{name}:{edition}")
    check(config)
    keys = [key for claim in config.claims for key in (claim.higher, claim.lower)] + list(dict(config.published))
    assert {key.split("|")[0] for key in keys} <= {arm.name for arm in config.arms}
    assert {key.split("|")[1] for key in keys} <= set(config.data)
