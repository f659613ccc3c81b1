import csv
import json
import shutil

import distributed
import optax
import pytest
from support import TINY, TINY_FIELDS

from ortho_jax.reports.study import verdict
from ortho_jax.studies import Arm, Claim, jobs, run_study, study_config
from ortho_jax.studies.cluster import dask_executor
from ortho_jax.studies.config import FROZEN, check
from ortho_jax.training import load_backbone, load_config
from ortho_jax.training.overrides import override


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
    assert first.measurements[1].metrics["features_retained"] == 4 * 4 * 8  # The network's, and no measurement.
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


def two_arms(data):
    config = study_config("Tiny", "A test.")
    config.train = override(config.train, TINY_FIELDS | {"num_epochs": 1, "penalty.weight": 0.0})
    config.data.update(own=data)
    config.seeds = (0,)
    config.arms = (Arm("a", ("own",)), Arm("b", ("own",), {"optimizer.function": lambda rate: optax.sgd(rate)}))
    return config


def test_finished_jobs_stay_in_the_report_without_their_data_or_newer_fields(scans, tmp_path):
    config = two_arms(scans.name)
    first = run_study(override(config, {"data_dir": str(scans.parent)}), tmp_path / "out")
    table = (tmp_path / "out/results.csv").read_text()
    inputs = tmp_path / "out/a/seed0/own/trained/inputs.json"
    older = json.loads(inputs.read_text())
    del older["reader_version"], older["train"]["label_smoothing"], older["train"]["penalty"]["scale_free"]
    inputs.write_text(json.dumps(older))
    again = run_study(config, tmp_path / "out")
    assert len(first.measurements) == 2 and again.measurements == first.measurements and not again.not_run
    assert (tmp_path / "out/results.csv").read_text() == table


def test_a_dask_cluster_gives_the_results_of_a_local_run(scans, tmp_path, monkeypatch):
    config = two_arms(scans.name)
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with distributed.LocalCluster(**options) as cluster, dask_executor(cluster.scheduler_address) as executor:
        monkeypatch.chdir(scans.parent)  # The workers began elsewhere.
        remote = run_study(config, "remote", executor)
    local = run_study(config, "local")
    assert [m.arm for m in remote.measurements] == ["a", "b"] and not remote.failures
    assert [m.metrics for m in remote.measurements] == [pytest.approx(m.metrics) for m in local.measurements]


def test_verdicts_follow_welchs_interval():
    from scipy.stats import ttest_ind

    high, low = [0.80, 0.83, 0.82], [0.70, 0.75, 0.71]
    interval = ttest_ind(high, low, equal_var=False).confidence_interval()
    assert verdict(high, low) == ("held", f"+0.097 ({interval.low:+.3f} to {interval.high:+.3f})")
    assert [verdict(*pair)[0] for pair in ((low, high), (high, []))] == ["failed", "not run"]


@pytest.mark.parametrize("edition", ["full", "small"])
@pytest.mark.parametrize(
    "name", ["transfer", "residual", "transition", "finetune", "schedule", "plain", "regularizers"]
)
def test_shipped_studies_claim_only_what_they_measure(name, edition):
    config = load_config(f"{name}:{edition}")
    check(config)
    keys = [key for claim in config.claims for key in (claim.higher, claim.lower)] + list(dict(config.published))
    assert {key.split("|")[0] for key in keys} <= {arm.name for arm in config.arms}
    assert {key.split("|")[1] for key in keys} <= set(config.data)
