"""Prints the figures of docs/recipes.md: the recipes' scores, and the search beside GridSearchCV."""

import csv
import functools
import tempfile
import time
import warnings
from pathlib import Path

import harness
import numpy as np
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from ortho_jax import data
from ortho_jax.data.splits import assign_folds
from ortho_jax.transfer import RECIPES, FeatureExtractor, evaluate
from ortho_jax.transfer.evaluation import cross_validate
from ortho_jax.transfer.features import DEFAULT_BACKBONE, CaseFeatures, extractor_for
from ortho_jax.transfer.recipes import svm
from ortho_jax.transfer.targets import plan_folds, targets_of

SAMPLES = ["brain_mri", "lung_ct", "breast_idc", "breastmnist"]
PROSTATE_COLUMNS = ("zone", "t2_side_px", "adc_side_px")
# Gender, skin type and the diameters are left out: they are blank only for non-cancers.
SKIN_COLUMNS = ("age", "region", "itch", "grew", "hurt", "changed", "bleed", "elevation")


def sample(name, flags):
    if name == "breastmnist":
        return data.read(flags.data_dir / "breastmnist.npz").take(np.arange(200))
    return data.read(flags.data_dir / name / "labels_200.csv")


def mean_score(cases, metric, recipe="default", splits=5, covariates=()):
    """Returns a metric as the transfer command reports it, averaged over the seeds from 0."""
    reader = CaseFeatures(extractor_for(RECIPES[recipe], DEFAULT_BACKBONE), covariates)
    features, targets = reader.fit(cases).transform(cases), targets_of(cases)
    results = [
        cross_validate(features, targets, RECIPES[recipe], plan_folds(targets, 10, seed), seed)
        for seed in range(splits)
    ]
    return np.mean([result.metrics[metric] for result in results])


def accuracy(recipe, splits, flags):
    """Balanced accuracy on each sample, averaged over splits."""
    means = [mean_score(sample(name, flags), "balanced_accuracy", recipe, splits) for name in SAMPLES]
    each = ", ".join(f"{name} {mean:.3f}" for name, mean in zip(SAMPLES, means, strict=True))
    return [f"{each}; mean {np.mean(means):.4f}"]


def whole_cases(name, metric, covariates, flags, **options):
    """A metric on one of the sets that have several sequences, volumes or clinical columns."""
    cases = data.read(flags.data_dir / name / "labels.csv", data.ReadOptions(**options))
    return [f"{metric} {mean_score(cases, metric, covariates=covariates):.3f}"]


def acdc_with_masks(flags):
    """Its table does not list the masks, so this writes one that does."""
    folder = flags.data_dir.resolve() / "acdc"
    rows = list(csv.DictReader((folder / "labels.csv").read_text().splitlines()))
    for row in rows:
        row |= {f"{phase}_mask": f"masks/{row['patient']}_{phase}.nii.gz" for phase in ("ed", "es")}
    with tempfile.TemporaryDirectory() as scratch:
        table = Path(scratch, "labels.csv")
        table.write_text("\n".join(",".join(cells) for cells in [rows[0], *(row.values() for row in rows)]))
        cases = data.read(table, data.ReadOptions(path_column="ed,es", image_root=str(folder)))
    return [f"balanced_accuracy {mean_score(cases, 'balanced_accuracy'):.3f}"]


def search(flags):
    """Both run the same nested search on the same folds and cores."""
    images = sample("lung_ct", flags)
    features, labels = FeatureExtractor(cache=True).transform(images).astype(np.float64), images.labels
    start = time.perf_counter()
    ours = evaluate(features, labels, images.patients, "two_svm")
    our_seconds = time.perf_counter() - start
    selector = SelectFromModel(LinearSVC(penalty="l1", dual=False, random_state=0), threshold=1e-12)
    pipeline = make_pipeline(StandardScaler(with_mean=False), selector, LinearSVC(loss="hinge", random_state=0))
    grid = [{"selectfrommodel__estimator__C": [c], "linearsvc__C": svm.C_GRID} for c in svm.C_GRID]
    predictions, same_choices, start = np.empty_like(labels), 0, time.perf_counter()
    for fold, choice in enumerate(ours.choices):
        train = ours.folds != fold
        inner = PredefinedSplit(assign_folds(labels[train], ours.targets.units[train], 5, 0))
        with warnings.catch_warnings(action="ignore"):
            peer = GridSearchCV(pipeline, grid, cv=inner, n_jobs=-1).fit(features[train], labels[train])
        predictions[~train] = peer.predict(features[~train])
        same_choices += (
            choice["c_selection"],
            choice["c_classifier"],
        ) == (peer.best_estimator_[1].estimator.C, peer.best_estimator_[2].C)
    seconds = time.perf_counter() - start
    return [
        f"{our_seconds:.1f} s against {seconds:.0f} s, {seconds / our_seconds:.1f}x; "
        f"the same choices in {same_choices} of 10 folds, "
        f"and the same prediction for {np.sum(predictions == ours.predicted)} of {len(labels)} images"
    ]


ROWS = {
    "default, 5 splits": functools.partial(accuracy, "default", 5),
    "svm, 1 split": functools.partial(accuracy, "svm", 1),
    "two_svm, 1 split": functools.partial(accuracy, "two_svm", 1),
    "prostatex, images": functools.partial(whole_cases, "prostatex_lesions", "auc", (), path_column="t2,adc"),
    "prostatex, with columns": functools.partial(
        whole_cases, "prostatex_lesions", "auc", PROSTATE_COLUMNS, path_column="t2,adc"
    ),
    "acdc, images": functools.partial(whole_cases, "acdc", "balanced_accuracy", (), path_column="ed,es"),
    "acdc, with masks": acdc_with_masks,
    "pad_ufes, images": functools.partial(whole_cases, "pad_ufes", "auc", (), label_column="cancer"),
    "pad_ufes, with columns": functools.partial(whole_cases, "pad_ufes", "auc", SKIN_COLUMNS, label_column="cancer"),
    "search beside GridSearchCV": search,
}

if __name__ == "__main__":
    harness.main(ROWS, ["row", "result"], lambda parser: parser.add_argument("--data_dir", type=Path, required=True))
