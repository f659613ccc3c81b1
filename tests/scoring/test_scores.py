"""Metrics, intervals and decisions against independent references."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn import metrics as reference
from sklearn.linear_model import LogisticRegression

from ortho_jax.scoring import curves, intervals, seeds
from ortho_jax.scoring.assessment import Assessment, finding_classes
from ortho_jax.scoring.calibration import calibration_slope
from ortho_jax.scoring.decision import Decision, fit_decision
from ortho_jax.scoring.predictions import Predictions
from ortho_jax.scoring.shortcuts import encode_cue, score_cue


def binary(labels, chances, units=None, classes=("no", "yes")):
    units = np.arange(len(labels)) if units is None else units
    return Predictions(classes, labels, (chances > 0.5).astype(int), np.c_[1 - chances, chances], units, focus=1)


@given(st.integers(0, 999), st.integers(2, 4))
def test_metrics_agree_with_scikit_learn(seed, count):
    rng = np.random.default_rng(seed)
    labels, predicted, weights = np.arange(30) % count, rng.permutation(30) % count, rng.uniform(1, 3, 30)
    probabilities = special.softmax(rng.integers(0, 3, (30, count)), axis=1)  # With ties.
    cases = Predictions(tuple("abcd"[:count]), labels, predicted, probabilities, np.arange(30) // 2, weights=weights)
    ours, pair = intervals.score(dataclasses.replace(cases, ordered=True)), (labels, predicted)
    is_b, is_not_b = (labels == 1, predicted == 1), (labels != 1, predicted != 1)
    expected = {
        "accuracy": reference.accuracy_score(*pair, sample_weight=weights),
        "balanced_accuracy": reference.balanced_accuracy_score(*pair, sample_weight=weights),
        "f1": reference.f1_score(*pair, average="macro", sample_weight=weights),
        "auc": reference.roc_auc_score(np.eye(count)[labels], probabilities, sample_weight=weights),
        "brier": reference.brier_score_loss(labels, probabilities, sample_weight=weights, scale_by_half=True),
        "quadratic_kappa": reference.cohen_kappa_score(*pair, weights="quadratic", sample_weight=weights),
        "mean_absolute_error": reference.mean_absolute_error(*pair, sample_weight=weights),
        "sensitivity_b": reference.recall_score(*is_b, sample_weight=weights),
        "specificity_b": reference.recall_score(*is_not_b, sample_weight=weights),
        "ppv_b": reference.precision_score(*is_b, sample_weight=weights),
        "npv_b": reference.precision_score(*is_not_b, sample_weight=weights),
    }
    assert {name: ours.values[name] for name in expected} == pytest.approx(expected)
    assert all(ours.intervals[name][0] < ours.intervals[name][1] for name in expected)
    of_a = intervals.measure(dataclasses.replace(cases, positive=0))["f1"]
    assert of_a == pytest.approx(reference.f1_score(labels == 0, predicted == 0, sample_weight=weights))


@given(st.integers(0, 999))
def test_continuous_metrics_agree_with_scipy(seed):
    truth, noise = np.random.default_rng(seed).normal(size=(2, 40))
    pair = 1e6 + truth.round(1), 1e6 + truth + noise
    expected = {
        "mean_absolute_error": reference.mean_absolute_error(*pair),
        "root_mean_squared_error": reference.root_mean_squared_error(*pair),
        "r2": reference.r2_score(*pair),
        "pearson": stats.pearsonr(*pair).statistic,
        "spearman": stats.spearmanr(*pair).statistic,
    }
    assert intervals.score(Predictions((), *pair, np.zeros((40, 0)), np.arange(40))).values == pytest.approx(expected)


@pytest.mark.parametrize(("found", "positives"), [(5, 5), (20, 20), (16, 20), (320, 400), (1600, 2000)])
def test_a_proportions_interval_is_close_to_jeffreys(found, positives):
    labels = np.repeat([1, 0], positives)
    chances = (np.arange(2 * positives) < found).astype(float)
    low, high = intervals.score(binary(labels, chances)).intervals["sensitivity_yes"]
    expected = stats.beta.ppf([0.025, 0.975], found + 0.5, positives - found + 0.5)
    assert (low, high) == pytest.approx(expected, abs=0.2 * np.ptp(expected))


def test_repeating_each_patients_image_does_not_narrow_an_interval():
    rng = np.random.default_rng(0)
    cases = binary(np.arange(40) % 2, rng.uniform(size=40))
    once, repeated = intervals.score(cases), intervals.score(cases.take(np.repeat(np.arange(40), 20)))
    np.testing.assert_allclose(list(once.intervals.values()), list(repeated.intervals.values()), atol=1e-9)


def test_intervals_of_a_fixed_model_hold_the_truth_with_four_positives():
    rng, labels, held = np.random.default_rng(0), (np.arange(40) < 4).astype(int), []
    for _ in range(100):
        low, high = intervals.mean_score([binary(labels, special.expit(rng.normal(2.5 * labels)))]).intervals["auc"]
        held.append(low <= stats.norm.cdf(2.5 / np.sqrt(2)) <= high)
    assert np.mean(held) >= 0.92


def test_pairing_finds_a_difference_that_separate_intervals_hide():
    rng, labels = np.random.default_rng(0), np.arange(400) % 2
    scores = rng.normal(labels)
    better, worse = (binary(labels, special.expit(scores + extra * labels)) for extra in (0.2, 0))
    assert intervals.score(better).intervals["auc"][0] < intervals.score(worse).values["auc"]
    assert intervals.difference([better], [worse]).intervals["auc"][0] > 0


def test_findings_are_averaged_without_their_unknown_cases():
    rng = np.random.default_rng(0)
    labels, chances = rng.integers(-1, 2, (2, 60)), rng.uniform(size=(2, 60))
    outcomes = tuple(binary(labels[k], chances[k], classes=finding_classes(name)) for k, name in enumerate("ab"))
    aucs = [reference.roc_auc_score(own[own >= 0], p[own >= 0]) for own, p in zip(labels, chances, strict=True)]
    metrics = Assessment(outcomes, ("a", "b")).metrics
    assert [metrics["auc_a"], metrics["auc_b"], metrics["auc"]] == pytest.approx([*aucs, np.mean(aucs)])


def test_an_absent_class_leaves_its_metrics_out():
    values = Assessment((binary(np.zeros(9, int), np.linspace(0, 0.6, 9)),)).metrics
    assert values["specificity"] == pytest.approx(7 / 9) and not {"auc", "balanced_accuracy", "sensitivity"} & set(
        values
    )


def test_calibration_slope_agrees_with_logistic_regression():
    rng = np.random.default_rng(0)
    log_odds = rng.normal(-1, 2, 500)
    labels = rng.uniform(size=500) < special.expit(log_odds / 2)
    slope, _ = calibration_slope(labels, special.expit(log_odds), np.arange(500))
    assert slope == pytest.approx(LogisticRegression(alpha=0).fit(log_odds[:, None], labels).coef_[0, 0], abs=1e-3)
    samples = rng.uniform(size=(200, 500)) < special.expit(log_odds / 2)
    bounds = np.array([calibration_slope(own, special.expit(log_odds), np.arange(500))[1] for own in samples])
    assert np.mean((bounds[:, 0] < 0.5) & (bounds[:, 1] > 0.5)) == pytest.approx(0.95, abs=0.035)
    assert calibration_slope(log_odds > 0, special.expit(log_odds), np.arange(500)) is None


def test_net_benefit_counts_false_positives_by_the_thresholds_odds():
    thresholds, benefit = curves.net_benefit_curve(np.array([1, 1, 0, 0, 0], bool), np.array([0.9, 0.1, 0.5, 0.3, 0]))
    assert benefit[np.isclose(thresholds, 0.2)] == pytest.approx(1 / 5 - 2 / 5 / 4)


@given(st.integers(0, 999), st.integers(2, 5))
def test_calibration_keeps_the_class_of_the_highest_score(seed, count):
    rng, labels = np.random.default_rng(seed), np.arange(50) % count
    scores, mix = rng.normal(np.eye(count)[labels]), rng.dirichlet(np.ones(count))
    fitted = fit_decision(scores, labels, "abcde"[:count], mix)
    leaning = fit_decision(scores, labels, "abcde"[:count], mix, balanced=False)
    stored = Decision.released("abcde"[:count], 3 * np.eye(count), rng.normal(size=count))
    for decision in (fitted, leaning, stored, Decision.from_json(fitted.to_json())):
        np.testing.assert_array_equal(decision.predict(scores), scores.argmax(1))


@pytest.mark.parametrize("count", [2, 3])
def test_a_threshold_finds_the_wanted_share_of_new_cases(count):
    rng, found = np.random.default_rng(0), []
    for _ in range(200):
        seen, new = rng.normal(np.eye(count)[1], size=(2, 20, count))
        found.append(Decision.most_probable("abc"[:count]).at_sensitivity(0.9, 1, seen).predict(new) == 1)
    assert np.mean(found) == pytest.approx(0.9, abs=0.02)


def test_a_cue_is_found_even_if_one_class_lies_between_the_others_values():
    rng, labels = np.random.default_rng(0), np.arange(100) % 2
    cases, folds = binary(labels, np.zeros(100)), np.arange(100) // 10
    widths = np.where(labels, 512.0, rng.choice([256, 1024, np.nan], 100))
    assert score_cue(encode_cue([widths]), cases, folds, 0).auc == 1
    noise = [score_cue(encode_cue([rng.normal(size=100)]), cases, folds, 0).predicts for _ in range(30)]
    assert sum(noise) <= 1


def test_welch_interval_follows_the_formula():
    first, second = [0.9, 0.94, 0.95], [0.7, 0.8, 0.85, 0.95]
    variances = np.array([np.var(first, ddof=1) / 3, np.var(second, ddof=1) / 4])
    margin = stats.t.ppf(0.975, variances.sum() ** 2 / (variances**2 / [2, 3]).sum()) * np.sqrt(variances.sum())
    assert seeds.welch_difference(first, second).interval == pytest.approx((0.105 - margin, 0.105 + margin))
    assert seeds.welch_difference([1, 1], [0, 0]).interval == (1, 1)
    assert seeds.welch_difference([1], [0, 0]).interval is None
