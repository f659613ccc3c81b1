import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference
from sklearn.base import clone
from sklearn.datasets import load_digits, make_classification
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, PredefinedSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.utils.class_weight import compute_sample_weight
from support import TINY, assert_close

from ortho_jax import InputError
from ortho_jax.scoring import metrics
from ortho_jax.training import load_backbone
from ortho_jax.transfer import RECIPES, FeatureExtractor, evaluate, ridge, svm
from ortho_jax.transfer.audit import audit
from ortho_jax.transfer.texture import texture_features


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
    accuracies = (svm.grid_scores(features, labels, folds, grid, grid).argmax(2) == labels).mean(1)
    np.testing.assert_allclose(accuracies, search.cv_results_["mean_test_score"], atol=2.1 / 150)  # Solver tolerance.
    fit = svm.fit_svms(features, labels, folds, grid, grid)
    chosen = search.best_params_
    assert (fit.choices["c_selection"], fit.choices["c_classifier"]) == (
        chosen["selectfrommodel__estimator__C"],
        chosen["linearsvc__C"],
    )
    assert fit.choices["features_retained"] == search.best_estimator_[1].get_support().sum()
    np.testing.assert_array_equal(fit.score(features).argmax(1), search.predict(features))


@pytest.mark.parametrize("options", [{"loss": "hinge"}, {"penalty": "l1", "dual": False}])
def test_the_solver_is_linear_svc_bit_for_bit(options):
    features, labels = make_classification(60, 20, n_informative=5, n_classes=3, random_state=0)
    ours = svm._solve(features, labels, 0.05, sparse="penalty" in options)
    theirs = LinearSVC(C=0.05, random_state=0, **options).fit(features, labels)
    np.testing.assert_array_equal(np.c_[ours.weights.T, ours.intercept], np.c_[theirs.coef_, theirs.intercept_])


def test_selection_that_keeps_nothing_predicts_the_largest_class():
    fit = svm.fit_svms(noise(12, 2), np.repeat([0, 1], [4, 8]), np.arange(12) % 2, [0.02], [0.02])
    assert fit.choices["features_retained"] == 0
    assert fit.score(noise(5, 2)).argmax(1).tolist() == [1] * 5


@pytest.mark.parametrize("shape", [(30, 8), (30, 80)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_ridge_agrees_with_scikit_learn(shape, dtype):
    features, labels = noise(*shape) * np.arange(shape[1]) + 3, np.repeat([0, 1, 2], [5, 10, 15])
    scaled, targets = StandardScaler().fit_transform(features), np.eye(3)[labels] - 1 / 3
    folds = np.arange(30) % 4
    fit = ridge.fit_ridge(features.astype(dtype), labels, folds)

    def expected(rows):
        model = Ridge(fit.choices["ridge_strength"] * shape[1])
        return model.fit(scaled[rows], targets[rows], compute_sample_weight("balanced", labels[rows])).predict(scaled)

    unseen = np.array([expected(folds != fold) for fold in range(4)])[folds, np.arange(30)]
    lean = np.average(unseen, 0, compute_sample_weight("balanced", labels))
    assert_close(fit.inner_scores, unseen - lean, 1e-4)
    assert_close(fit.score(features), expected(slice(None)) - lean, 1e-4)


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


@pytest.mark.parametrize("kind", ["glcm", "gabor"])
def test_texture_features_tell_stripes_apart(kind):
    stripes = 0.5 + 0.3 * np.sin(np.arange(64))[None, :, None] + 0.05 * noise(12, 64, 64)
    images = np.concatenate([stripes[:6], stripes[6:].swapaxes(1, 2)])[..., None].astype(np.float32).clip(0, 1)
    assert evaluate(texture_features(kind, images), np.arange(12) < 6).metrics["accuracy"] == 1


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


def test_feature_extractor_is_a_transformer(trained_run):
    digits = load_digits()
    images, labels = digits.images[:300] / 16, digits.target[:300]
    extractor, backbone = FeatureExtractor(trained_run, module=TINY), load_backbone(trained_run, TINY)
    features, head = clone(extractor).fit_transform(images), backbone.variables["params"]["head"]
    logits = backbone.model.apply(backbone.variables, backbone.preprocessing(images[..., None]), train=False)
    assert_close(features @ head["kernel"] + head["bias"], logits)
    np.testing.assert_array_equal(extractor.transform(list(images[5:8])), features[5:8])
    assert cross_val_score(make_pipeline(extractor, LinearSVC()), images, labels, cv=2).mean() > 0.7
    with pytest.raises(InputError, match="only 8 px"):
        extractor.set_params(image_size=16).transform(images)
