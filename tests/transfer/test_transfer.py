import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference
from sklearn.datasets import make_classification
from support import assert_close

from ortho_jax import InputError
from ortho_jax.scoring import metrics
from ortho_jax.transfer import RECIPES, evaluate
from ortho_jax.transfer.audit import audit


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


@pytest.mark.parametrize("recipe", ["default", "svm", "two_svm"])
def test_noise_scores_at_chance_although_leaky_protocols_do_not(recipe):
    features, labels = noise(126, 2048), np.arange(126) % 3 == 0
    result = evaluate(features, labels, recipe=recipe, num_folds=3)
    assert 0.35 < result.metrics["balanced_accuracy"] < 0.62
    if recipe != "two_svm":
        assert audit(features, result.targets, RECIPES[recipe], result.folds, 0)["selection_on_all_images"] > 0.85


def test_patients_never_straddle_folds():
    patients = np.repeat(np.arange(40), 4)
    features, labels = noise(40, 300)[patients] + 0.1 * noise(160, 300), patients % 2
    result = evaluate(features, labels, patients)
    assert len(set(zip(patients, result.folds, strict=True))) == 40 and len(set(result.folds)) == 10
    assert result.metrics["accuracy"] < 0.7
    assert audit(features, result.targets, RECIPES["default"], result.folds, 0)["folds_ignoring_patients"] > 0.95
    # Four near-copies of each image must not narrow the interval.
    assert np.ptp(result.intervals["accuracy"]) == pytest.approx(np.ptp(result.intervals["patient_accuracy"]), abs=0.05)


def test_uneven_patients_do_not_bias_the_auc():
    def auc(seed):
        rng = np.random.default_rng(seed)
        patients = np.r_[np.arange(20), rng.choice(20, 180, p=rng.dirichlet(np.ones(20)))]
        return evaluate(rng.normal(size=(200, 50)), patients % 3 == 0, patients).metrics["auc"]

    assert np.mean([auc(seed) for seed in range(8)]) == pytest.approx(0.5, abs=0.06)


def test_test_folds_have_no_influence_on_their_model():
    features, labels = make_classification(60, 30, random_state=0)
    first = evaluate(features, labels)
    held = np.flatnonzero(first.folds == 0)
    features[held[1:]] *= 100
    assert_close(evaluate(features, labels).probabilities[held[0]], first.probabilities[held[0]], 1e-12)


def test_a_feature_that_barely_varies_in_training_cannot_decide_a_score():
    labels = np.arange(80) % 2
    features = noise(80, 200) + 0.5 * labels[:, None]
    features[:, :20] *= 1e-6
    features[np.arange(20), np.arange(20)] = 1  # Each is all but silent, except in one image.
    assert evaluate(features, labels).metrics["accuracy"] == 1


def test_probabilities_are_calibrated():
    labels = (np.arange(1500) % 5 == 0).astype(int)
    features = noise(1500, 10)
    features[:, 0] += 1.5 * labels
    truth = 1 / (1 + 4 * np.exp(1.125 - 1.5 * features[:, 0]))  # By Bayes' rule.
    result = evaluate(features, labels)
    assert np.abs(result.probabilities[:, 1] - truth).mean() < 0.04
    assert abs(result.metrics["sensitivity_0"] - result.metrics["sensitivity_1"]) < 0.08


@given(st.integers(0, 999), st.integers(2, 4))
def test_metrics_agree_with_scikit_learn(seed, count):
    rng = np.random.default_rng(seed)
    labels, predictions, weights = np.arange(30) % count, rng.integers(0, count, 30), rng.uniform(1, 3, 30)
    scores, classes = rng.integers(0, 5, (30, count)), list("abcd"[:count])  # With ties.
    ours = metrics.score(labels, predictions, scores, np.arange(30), classes, weights=weights).values
    expected = {
        "accuracy": reference.accuracy_score(labels, predictions, sample_weight=weights),
        "balanced_accuracy": reference.balanced_accuracy_score(labels, predictions, sample_weight=weights),
        "f1": reference.f1_score(labels, predictions, average="macro", sample_weight=weights),
        "auc": reference.roc_auc_score(np.eye(count)[labels], scores, sample_weight=weights),
        "sensitivity_b": reference.recall_score(labels == 1, predictions == 1, sample_weight=weights),
        "specificity_b": reference.recall_score(labels != 1, predictions != 1, sample_weight=weights),
    }
    assert {name: ours[name] for name in expected} == pytest.approx(expected)
    positive = metrics.score(labels, predictions, scores, np.arange(30), classes, positive=0).values
    assert positive["f1"] == pytest.approx(reference.f1_score(labels == 0, predictions == 0))


def test_bootstrap_interval_matches_the_binomial_one():
    labels, correct = np.arange(400) % 2, np.arange(400) < 320
    predictions = np.where(correct, labels, 1 - labels)
    scores = metrics.score(labels, predictions, np.eye(2)[predictions], np.arange(400), "ab")
    assert scores.intervals["accuracy"] == pytest.approx((0.8 - 0.039, 0.8 + 0.039), abs=0.006)
    assert scores.minus(scores).intervals["accuracy"] == (0, 0)


@pytest.mark.parametrize("recipe", ["knn", "naive_bayes", "lda", "tree"])
def test_other_classifiers_learn(recipe):
    features, labels = make_classification(80, 4, class_sep=3, n_clusters_per_class=1, random_state=0)
    assert evaluate(features, labels, recipe=recipe, num_folds=3).metrics["accuracy"] > 0.9


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((noise(9, 2), [0] * 9), "two classes"),
        ((noise(9, 2), [0, 1] * 4), "a label and a group for each row"),
        ((noise(8, 2) * np.nan, [0, 1] * 4), "NaN"),
        ((noise(8, 2), [0, 1] * 4, [1, 2, 3, 2, 5, 4, 7, 4]), "3 patients, but '1' has 2"),
        ((noise(8, 2), [0, 1] * 4, None, "svn"), "Known: default, svm, two_svm"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(InputError, match=message):
        evaluate(*arguments)
