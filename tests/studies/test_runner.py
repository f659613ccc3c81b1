import csv
import json
import shutil

import pytest
from support import TINY, TINY_FIELDS

from ortho_jax.reports.study import verdict
from ortho_jax.studies import Arm, Claim, jobs, run_study, study_config
from ortho_jax.studies.config import FROZEN, check
from ortho_jax.training import load_backbone, load_config
from ortho_jax.training.config import override


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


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
