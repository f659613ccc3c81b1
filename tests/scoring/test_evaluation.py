"""Cross-validation gives scores that do not leak, and intervals that hold."""

import signal
import subprocess
import sys
import time

import joblib
import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.metrics import roc_auc_score

from ortho_jax import InputError
from ortho_jax.transfer import RECIPES, evaluate
from ortho_jax.transfer.audit import audit
from ortho_jax.transfer.recipes import Features
from ortho_jax.transfer.workers import call_each


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def claims(features, result, recipe):
    return audit(Features.plain(features), result.targets, RECIPES[recipe], result.folds, 0)


@pytest.mark.parametrize("recipe", ["default", "svm", "two_svm"])
def test_noise_scores_at_chance_although_leaky_protocols_do_not(recipe):
    features, labels = noise(126, 2048), np.arange(126) % 3 == 0
    result = evaluate(features, labels, recipe=recipe, num_folds=3)
    assert 0.35 < result.metrics["balanced_accuracy"] < 0.62
    if recipe != "two_svm":
        assert claims(features, result, recipe)["selection_on_all_images"] > 0.85


def test_patients_never_straddle_folds():
    patients = np.repeat(np.arange(40), 4)
    features, labels = noise(40, 300)[patients] + 0.1 * noise(160, 300), patients % 2
    result = evaluate(features, labels, patients)
    assert len(set(zip(patients, result.folds, strict=True))) == 40 and len(set(result.folds)) == 10
    assert result.metrics["accuracy"] < 0.7
    assert claims(features, result, "default")["folds_ignoring_patients"] > 0.95
    # Four near-copies of each image must not narrow the interval.
    assert np.ptp(result.intervals["accuracy"]) == pytest.approx(np.ptp(result.intervals["patient_accuracy"]), abs=0.05)


def test_repeated_cases_share_a_fold_but_equal_ages_do_not():
    repeated = evaluate(np.tile(noise(30, 50), (2, 1)), np.arange(60) % 2)
    np.testing.assert_array_equal(repeated.folds[:30], repeated.folds[30:])
    ages = evaluate(np.r_[[60] * 160, np.arange(40)][:, None], np.arange(200) % 2)
    assert set(np.bincount(ages.folds)) == {20}


def test_small_noisy_sets_give_an_unbiased_auc_inside_its_interval():
    biases, held = [], []
    for seed in range(50):
        patients = np.repeat(np.arange(40), np.random.default_rng(seed).integers(1, 4, 40))
        result = evaluate(noise(40, 50, seed=seed)[patients], patients % 3 == 0, patients)
        # Within one fold, one model ranks cases that it has not seen, which cannot be biased.
        labels, chances = result.targets.labels, result.probabilities[:, 1]
        within = [roc_auc_score(labels[result.folds == fold], chances[result.folds == fold]) for fold in range(10)]
        biases.append(result.overall.values["auc"] - np.mean(within))
        held.append(result.overall.intervals["auc"][0] < 0.5 < result.overall.intervals["auc"][1])
    assert abs(np.mean(biases)) < 0.02 and np.mean(held) >= 0.92


def test_uneven_patients_do_not_bias_the_auc():
    def auc(seed):
        rng = np.random.default_rng(seed)
        patients = np.r_[np.arange(20), rng.choice(20, 180, p=rng.dirichlet(np.ones(20)))]
        return evaluate(rng.normal(size=(200, 50)), patients % 3 == 0, patients).metrics["auc"]

    assert np.mean([auc(seed) for seed in range(8)]) == pytest.approx(0.5, abs=0.06)


def test_a_feature_that_barely_varies_in_training_cannot_decide_a_score():
    labels = np.arange(80) % 2
    features = noise(80, 200) + 0.5 * labels[:, None]
    features[:, :20] *= 1e-6
    features[np.arange(20), np.arange(20)] = 1  # Each is all but silent, except in one image.
    assert evaluate(features, labels).metrics["accuracy"] == 1


@pytest.mark.parametrize("recipe", ["knn", "naive_bayes", "lda", "tree"])
def test_other_classifiers_learn(recipe):
    features, labels = make_classification(80, 4, class_sep=3, n_clusters_per_class=1, random_state=0)
    assert evaluate(features, labels, recipe=recipe, num_folds=3).metrics["accuracy"] > 0.9


def test_features_that_never_vary_score_exactly_chance():
    metrics = evaluate(np.ones((30, 4)), [0, 1] * 15).metrics
    assert metrics["auc"] == metrics["balanced_accuracy"] == 0.5


def test_an_svm_that_sees_nothing_scores_chance_and_predicts_the_commonest_class():
    patients = np.r_[np.arange(20), np.random.default_rng(0).integers(20, size=40)]
    result = evaluate(np.ones((60, 4)), patients % 3 > 0, patients, "svm", num_folds=4)
    assert result.metrics["auc"] == 0.5 and result.predicted.all()


@pytest.mark.parametrize(
    ("rare", "common", "sought"),
    [("benign", "malignant", 1), ("0", "1", 1), ("No tumour", "glioma", 1), ("covid", "normal", 0), ("a", "b", 0)],
)
def test_a_sensitivity_needs_no_positive_class_of_two(rare, common, sought):
    is_common = np.arange(150) % 3 > 0
    result = evaluate(noise(150, 3) + 0.4 * is_common[:, None], np.where(is_common, common, rare), sensitivity=0.9)
    assert result.focus_name == (rare, common)[sought]
    assert result.metrics["sensitivity"] == pytest.approx(0.9, abs=0.05)
    column = result.targets.focus
    called = result.probabilities[:, column] > result.thresholds[:, column]
    np.testing.assert_array_equal(result.predictions == result.focus_name, called)


def test_a_stable_model_keeps_the_interval_of_a_fixed_one():
    labels = np.arange(500) % 2
    result = evaluate(noise(500, 3) + labels[:, None], labels)
    accuracy = result.metrics["accuracy"]
    assert np.ptp(result.intervals["accuracy"]) == pytest.approx(
        3.92 * np.sqrt(accuracy * (1 - accuracy) / 500), rel=0.12
    )


@pytest.mark.parametrize("sensitivity", [None, 0.9])
def test_a_test_fold_has_no_influence_on_its_own_model(sensitivity):
    features, labels = make_classification(60, 30, class_sep=2, random_state=0)
    first = evaluate(features, labels, positive=1, sensitivity=sensitivity)
    held = np.flatnonzero(first.folds == 0)
    changed = features.copy()
    changed[held] *= -100
    second = evaluate(changed, labels, positive=1, sensitivity=sensitivity)
    probes = Features.plain(noise(5000, 30))
    one, other = (result.models[0][0] for result in (first, second))
    np.testing.assert_array_equal(one.fit.score(probes), other.fit.score(probes))
    scores = one.fit.score(probes)
    np.testing.assert_array_equal(one.decision.predict(scores), other.decision.predict(scores))
    np.testing.assert_array_equal(one.decision.probabilities(scores), other.decision.probabilities(scores))
    np.testing.assert_array_equal(one.ranking.probabilities(scores), other.ranking.probabilities(scores))


def test_probabilities_are_calibrated_and_decide_the_prediction():
    labels = (np.arange(1500) % 5 == 0).astype(int)
    features = noise(1500, 10)
    features[:, 0] += 1.5 * labels
    truth = 1 / (1 + 4 * np.exp(1.125 - 1.5 * features[:, 0]))  # By Bayes' rule.
    result = evaluate(features, labels)
    assert np.abs(result.probabilities[:, 1] - truth).mean() < 0.04
    assert abs(result.metrics["sensitivity_0"] - result.metrics["sensitivity_1"]) < 0.08
    np.testing.assert_array_equal(result.predicted, result.probabilities[:, 1] > 0.2)
    assert result.metrics["auc"] == pytest.approx(roc_auc_score(labels, result.scores[:, 1]))


def test_the_threshold_reaches_the_chosen_sensitivity():
    labels = np.arange(600) % 3 == 0
    result = evaluate(noise(600, 5) + 0.5 * labels[:, None], labels, positive=True, sensitivity=0.9)
    assert result.metrics["sensitivity"] == pytest.approx(0.9, abs=0.03)


def test_grades_and_continuous_outcomes_get_their_own_scores():
    values = noise(200, seed=1)
    features, grades = noise(200, 10) + values[:, None], np.digitize(values, [-1, 0, 1])
    continuous = evaluate(features, 50 + 10 * values, outcome="continuous")
    assert continuous.metrics["r2"] > 0.8 and continuous.metrics["mean_absolute_error"] < 3.5
    graded = evaluate(features, grades, outcome="grades")
    assert graded.metrics["quadratic_kappa"] > 0.75 and graded.metrics["within_one_grade"] > 0.98
    assert set(graded.predicted) == {0, 1, 2, 3}
    low, high = evaluate(noise(200, 10), grades, outcome="grades").intervals["quadratic_kappa"]
    assert low < 0 < high


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((noise(9, 2), [0] * 9), {}, "two classes"),
        ((noise(9, 2), [0, 1] * 4), {}, "a label and a group for each row"),
        ((noise(8, 2) * np.inf, [0, 1] * 4), {}, "infinity"),
        ((noise(8, 2), [0, np.nan] * 4), {}, "NaN"),
        ((noise(8, 2), [0, 1] * 4, [1, 2, 3, 2, 5, 4, 7, 4]), {}, "3 patients, but '1' has 2"),
        ((noise(8, 2), [0, 1] * 4, None, "svn"), {}, "Known: default, svm, two_svm"),
        ((noise(8, 2), [0, 1, 2, 3] * 2), {"sensitivity": 0.9}, "--positive: 0, 1, 2, 3"),
        ((noise(8, 2), [0, 1] * 4), {"sensitivity": 90, "positive": 1}, "between 0 and 1"),
        ((noise(20, 2), [1.5] * 20), {"outcome": "continuous"}, "must vary"),
        ((noise(20, 2), range(20), None, "svm"), {"outcome": "continuous"}, "takes no continuous"),
    ],
)
def test_bad_input(arguments, options, message):
    with pytest.raises(InputError, match=message):
        evaluate(*arguments, **options)


@pytest.mark.skipif(sys.platform != "linux" or joblib.cpu_count() < 2, reason="needs signals and workers")
def test_workers_end_when_their_parent_is_killed():
    program = """
import os, time
from ortho_jax.transfer.workers import call_each
call_each(lambda: (print(os.getpid(), flush=True), time.sleep(100)), [(), ()], parallel=True)
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as parent:
        assert int(parent.stdout.readline()) != parent.pid
        parent.send_signal(signal.SIGKILL)
        start = time.monotonic()
        parent.stdout.read()  # It ends once every worker has let go of the pipe.
    assert time.monotonic() - start < 60


def test_workers_leave_an_interrupt_to_their_parent():
    before = signal.getsignal(signal.SIGINT)
    in_workers = call_each(signal.getsignal, [(signal.SIGINT,)] * 2, parallel=True)
    assert signal.getsignal(signal.SIGINT) == before
    assert in_workers == [signal.SIG_IGN if joblib.cpu_count() > 1 else before] * 2
