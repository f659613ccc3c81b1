"""The recipes against scikit-learn's own estimators, and on data whose best answer is known."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_iris, make_classification
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import balanced_accuracy_score, r2_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.estimator_checks import check_estimator
from support import assert_close

from ortho_jax import InputError
from ortho_jax.transfer.recipes import (
    RECIPES,
    Block,
    BlockRidgeClassifier,
    BlockRidgeRegressor,
    Features,
    InnerFolds,
    StandardizedClassifier,
    TwoSvmClassifier,
    hinge_dual,
    ridge_solvers,
    svm,
)
from ortho_jax.transfer.recipes.liblinear import fit_svm
from ortho_jax.transfer.recipes.standardized import standard_recipe


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def in_blocks(**columns):
    blocks = tuple(Block(name, "table", (values.shape[1],)) for name, values in columns.items())
    return Features(np.hstack(list(columns.values())), blocks)


def fit_on_first(count, features, y, outcome="classes"):
    return RECIPES["default"].fit(features[:count], y[:count], np.arange(count) // 2 % 5, outcome)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "estimator",
    [
        BlockRidgeClassifier(),
        BlockRidgeRegressor(),
        TwoSvmClassifier((0.02, 0.1), (0.02, 0.1)),
        StandardizedClassifier(LogisticRegression(), linear=True),
        RECIPES["naive_bayes"].classifier,
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_estimators_pass_scikit_learns_checks(estimator):
    check_estimator(estimator)


def test_recipes_import_no_jax():
    program = "import sys; from ortho_jax.transfer.recipes import RECIPES; sys.exit('jax' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("solve", [ridge_solvers.solve_by_columns, ridge_solvers.solve_by_rows])
@given(st.integers(0, 99), st.integers(1, 40), st.integers(1, 3))
def test_both_solvers_agree_with_scikit_learns_ridge(solve, seed, columns, outputs):
    rng = np.random.default_rng(seed)
    design, targets = rng.normal(1, 1, (20, columns)), rng.normal(2, 1, (20, outputs))
    weights, strengths = rng.uniform(0.5, 2, (2, 20)) * (rng.random((2, 20)) < 0.8), np.array([0.5, 7])
    solutions = solve(design, targets, weights, strengths)
    for index, strength in enumerate(strengths):
        for subset, row_weights in enumerate(weights):
            reference = Ridge(strength).fit(design, targets, row_weights)
            expected = reference.predict(design).reshape(20, outputs) - np.average(targets, 0, row_weights)
            assert_close(solutions.scores[index, subset], expected, 1e-3)
        assert_close(solutions.coefficients[index], reference.coef_.reshape(outputs, -1).T, 1e-3)


@pytest.mark.parametrize("columns", [8, 80])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_one_block_of_two_classes_is_class_balanced_ridge(columns, dtype):
    features, labels = noise(30, columns) * np.arange(1, columns + 1) + 3, np.repeat([0, 1], [9, 21])
    scaled, targets, folds = StandardScaler().fit_transform(features), np.eye(2)[labels] - 0.5, np.arange(30) % 4
    fit = RECIPES["default"].fit(features.astype(dtype), labels, folds)

    def expected(rows):
        model = Ridge(fit.choices["ridge_strength"] * columns)
        return model.fit(scaled[rows], targets[rows], compute_sample_weight("balanced", labels[rows])).predict(scaled)

    unseen = np.array([expected(folds != fold) for fold in range(4)])[folds, np.arange(30)]
    lean = np.average(unseen, 0, compute_sample_weight("balanced", labels))
    assert_close(fit.inner_scores, unseen - lean, 1e-4)
    assert_close(fit.score(features), expected(slice(None)) - lean, 1e-4)


def test_six_good_numbers_are_not_drowned_by_thousands():
    labels = np.arange(700) % 2
    good = noise(700, 6, seed=1) + 0.8 * labels[:, None]
    features = in_blocks(image=noise(700, 4000), good=good)
    weighed, flat = fit_on_first(150, features, labels), fit_on_first(150, features.values, labels)
    best = roc_auc_score(labels[150:], good[150:].sum(1))
    assert roc_auc_score(labels[150:], weighed.score(features[150:])[:, 1]) > best - 0.03
    assert roc_auc_score(labels[150:], flat.score(features[150:])[:, 1]) < best - 0.15
    assert weighed.choices["weight_good"] + weighed.choices["weight_image"] == pytest.approx(1)
    assert weighed.choices["weight_good"] > 0.9


def test_useless_covariates_cost_little():
    labels = np.arange(700) % 2
    image = noise(700, 500) + 0.2 * labels[:, None]
    both = in_blocks(image=image, age=noise(700, 1, seed=1), answers=noise(700, 20, seed=2))
    alone, joined = (fit_on_first(150, own, labels).score(own[150:])[:, 1] for own in (image, both))
    assert roc_auc_score(labels[150:], joined) > roc_auc_score(labels[150:], alone) - 0.02


def test_a_difference_between_blocks_is_found():
    labels, body_size = np.arange(500) % 2, 10 * noise(500, 1)
    features = in_blocks(before=body_size, after=body_size + 4 * labels[:, None] + noise(500, 1, seed=1))
    assert np.mean(fit_on_first(100, features, labels).score(features[100:]).argmax(1) == labels[100:]) > 0.93


def test_a_class_between_two_others_is_not_masked():
    features, labels = load_iris(return_X_y=True)
    predicted = BlockRidgeClassifier().fit(features[::2], labels[::2]).predict(features[1::2])
    plain = Ridge().fit(features[::2], np.eye(3)[labels[::2]]).predict(features[1::2]).argmax(1)
    assert balanced_accuracy_score(labels[1::2], predicted) > 0.93 > 0.9 > balanced_accuracy_score(labels[1::2], plain)


def test_a_number_is_predicted_in_its_own_units():
    size = noise(400, 2, seed=1)
    age = 60 + 10 * size[:, 0] + 3 * noise(400, seed=2)
    features = in_blocks(image=noise(400, 600), size=size)
    fit = fit_on_first(100, features, age, "numbers")
    assert r2_score(age[100:], fit.score(features[100:])[:, 0]) > 0.88  # The best possible is 0.917.
    assert r2_score(age[:100], fit.inner_scores[:, 0]) == pytest.approx(0.917, abs=0.04)
    with pytest.raises(InputError, match="only tells classes apart"):
        RECIPES["svm"].fit(features, age, np.arange(400) % 5, "numbers")


@pytest.mark.parametrize("name", RECIPES)
def test_a_blank_counts_as_the_training_mean(name):
    labels = np.arange(40) % 2
    features = noise(40, 3) + 2 * labels[:, None]
    features[:6, 0], features[:, 2] = np.nan, np.nan
    fit = RECIPES[name].fit(features, labels, np.arange(40) % 5)
    filled = np.array([[np.nanmean(features[:, 0]), 1.5, 0]])
    assert_close(fit.score(np.array([[np.nan, 1.5, np.nan]])), fit.score(filled))
    assert np.mean(fit.inner_scores.argmax(1) == labels) > 0.7


def test_groups_share_an_inner_fold():
    patients = np.repeat(np.arange(40), 4)
    features, labels = noise(40, 300)[patients] + 0.1 * noise(160, 300), patients % 2
    by_patient, by_row = (BlockRidgeClassifier().fit(features, labels, groups).fit_ for groups in (patients, None))
    assert np.mean(by_patient.inner_scores.argmax(1) == labels) < 0.7
    assert np.mean(by_row.inner_scores.argmax(1) == labels) > 0.95


def test_a_linear_scikit_learn_classifier_becomes_a_model_that_can_be_saved():
    features, labels = make_classification(60, 5, n_informative=3, n_classes=3, scale=7, shift=3, random_state=0)
    fit = standard_recipe(LogisticRegression(), "logistic regression", linear=True).fit(
        features, labels, np.arange(60) % 3
    )
    reference = make_pipeline(StandardScaler(), LogisticRegression()).fit(features, labels)
    assert_close(features @ fit.score.weights + fit.score.intercept, reference.decision_function(features))


@pytest.mark.parametrize("num_classes", [2, 3])
def test_two_svm_agrees_with_grid_search(num_classes):
    features, labels = make_classification(
        150, 400, n_informative=8, n_classes=num_classes, class_sep=2, random_state=0
    )
    folds, grid = np.arange(150) % 5, svm.C_GRID[::4]
    selector = SelectFromModel(LinearSVC(penalty="l1", dual=False, random_state=0), threshold=1e-12)
    pipeline = make_pipeline(
        StandardScaler(with_mean=False), selector, LinearSVC(loss="hinge", random_state=0, max_iter=9999)
    )
    points = [{"selectfrommodel__estimator__C": [a], "linearsvc__C": [b]} for a in grid for b in grid]
    search = GridSearchCV(pipeline, points, cv=PredefinedSplit(folds)).fit(features, labels)
    scores = svm.grid_scores(features, labels, InnerFolds.plan(labels, folds=folds), grid, grid)
    accuracies = (scores.argmax(2) == labels).mean(1)
    np.testing.assert_allclose(accuracies, search.cv_results_["mean_test_score"], atol=2.1 / 150)  # Solver tolerance.
    ours = TwoSvmClassifier(grid, grid).fit(features, labels, folds=folds)
    assert ours.fit_.choices == {
        "c_selection": search.best_params_["selectfrommodel__estimator__C"],
        "c_classifier": search.best_params_["linearsvc__C"],
        "features_retained": search.best_estimator_[1].get_support().sum(),
    }
    np.testing.assert_array_equal(ours.predict(features), search.predict(features))


@pytest.mark.parametrize("options", [{"loss": "hinge"}, {"penalty": "l1", "dual": False}])
def test_the_private_liblinear_binding_is_linear_svc_bit_for_bit(options):
    features, labels = make_classification(60, 20, n_informative=5, n_classes=3, random_state=0)
    ours = fit_svm(features, labels, 0.05, sparse="penalty" in options)
    theirs = LinearSVC(C=0.05, random_state=0, **options).fit(features, labels)
    np.testing.assert_array_equal(np.c_[ours.weights.T, ours.intercept], np.c_[theirs.coef_, theirs.intercept_])


@given(st.integers(0, 99), st.integers(2, 3), st.sampled_from([0.1, 1.0]), st.booleans(), st.sampled_from([1, 8, 40]))
def test_the_dual_path_reaches_linear_svcs_optimum(seed, num_classes, scale, repeated, width):
    labels = np.arange(30) % num_classes
    features = scale * (noise(30, width, seed=seed) + 0.5 + 0.2 * labels[:, None])
    if repeated:
        features[[1, 6]] = features[0]  # With another label, and with the same.
    for c, ours in zip((0.02, 0.1, 3), hinge_dual.dual_path(features, labels, (0.02, 0.1, 3)), strict=True):
        theirs = LinearSVC(C=c, loss="hinge", tol=1e-7, max_iter=10**6, random_state=0).fit(features, labels)
        scores = ours(features)
        assert_close(scores[:, 1] if num_classes == 2 else scores, theirs.decision_function(features), 2e-3)


@pytest.mark.parametrize("width", [30, 400])
def test_the_dual_path_solves_ordinary_features_without_liblinear(width, monkeypatch):
    labels = np.arange(150) % 2
    features = np.abs(noise(150, width) + 0.3 * labels[:, None])
    monkeypatch.setattr(hinge_dual, "fit_svm", lambda *args, **kwargs: pytest.fail("It fell back to liblinear."))
    *_, ours = hinge_dual.dual_path(features, labels, svm.C_GRID)
    theirs = LinearSVC(C=svm.C_GRID[-1], loss="hinge", tol=1e-7, max_iter=10**6, random_state=0).fit(features, labels)
    assert_close(ours(features)[:, 1], theirs.decision_function(features), 1e-4)


@pytest.mark.parametrize("spread", [0, 5])
@pytest.mark.parametrize("name", ["svm", "two_svm"])
def test_a_column_of_dates_does_not_disturb_the_svms(name, spread):
    labels = np.arange(200) % 2
    features = np.c_[noise(200, 5) + 1.5 * labels[:, None], 20240115 + spread * noise(200, seed=1)]
    fit = RECIPES[name].fit(features[:100], labels[:100], np.arange(100) % 5)
    assert np.mean(fit.score(features[100:]).argmax(1) == labels[100:]) > 0.88


def test_selection_that_keeps_nothing_predicts_the_largest_class():
    fitted = TwoSvmClassifier([0.02], [0.02]).fit(noise(12, 2), np.repeat([0, 1], [4, 8]))
    assert fitted.fit_.choices["features_retained"] == 0
    assert fitted.predict(noise(5, 2)).tolist() == [1] * 5
