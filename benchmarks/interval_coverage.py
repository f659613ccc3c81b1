"""Prints how often the 95% intervals of a cross-validation hold the truth, on simulated data.

Each repeat draws a data set and runs the whole default procedure: folds by patient, the inner choices,
calibration and the intervals. The truth is how the classifier that is then fitted on all the cases does on
many new ones. A second, equally informative set of features gives a pair of equally good models.
"""

import argparse
import collections
import dataclasses
import itertools

import numpy as np
from scipy import stats

from ortho_jax.scoring import intervals
from ortho_jax.transfer import RECIPES, evaluate
from ortho_jax.transfer.evaluation import fit_models, predict_with
from ortho_jax.transfer.recipes import Features
from ortho_jax.transfer.targets import Targets

GRID = {
    "cases": (40, 150, 500),
    "prevalence": (0.1, 0.5),
    "signal": (0, 1.2, 3),  # The distance between the classes in standard deviations: best AUCs of 0.5, 0.8, 0.98.
    "per_patient": (1, 5, 20),  # Images, on average.
}
WIDTHS = (3, 30, 200)  # The number of features, taken in turn.
METRICS = ("auc", "balanced_accuracy", "accuracy", "f1", "sensitivity", "specificity")
NEW_CASES = 20_000


@dataclasses.dataclass(frozen=True)
class Cell:
    """One point of the grid."""

    cases: int
    prevalence: float
    signal: float
    per_patient: int

    def patients(self, rng):
        """Returns each case's patient and label. There are at least 4 positive patients, whatever `cases` says."""
        count = max(self.cases // self.per_patient, round(4 / self.prevalence))
        patients = np.repeat(np.arange(count), rng.integers(1, 2 * self.per_patient, count))
        return patients, (patients < round(count * self.prevalence)).astype(int)

    def features(self, patients, labels, width, rng):
        """Returns features whose noise is half the patient's and half the image's."""
        noise = rng.standard_normal((patients.max() + 1, width))[patients] + rng.standard_normal((len(labels), width))
        return noise / np.sqrt(2) + self.signal * labels[:, None] / np.sqrt(width)


def true_metrics(features, targets, new_features, new_targets):
    """Returns how the classifier of all the cases does on the new ones."""
    (model,) = fit_models(Features.plain(features), targets, RECIPES["default"], [np.ones(len(targets), bool)], 0)
    cases = predict_with(model, new_features, new_targets, np.arange(len(new_targets)))
    (cleared, alarms), (overlooked, found) = cases.confusion()
    rates = {"sensitivity": found / (found + overlooked), "specificity": cleared / (cleared + alarms)}
    return intervals.measure(cases) | rates


def runs(cell, repeats, rng):
    """Yields pairs of equally good models, each as its evaluation and its true metrics."""
    everyone = np.arange(NEW_CASES)
    new_labels = (everyone < NEW_CASES * cell.prevalence).astype(int)
    new_targets = Targets(new_labels, ("0", "1"), None, everyone, positive=1)
    new_features = {width: Features.plain(cell.features(everyone, new_labels, width, rng)) for width in WIDTHS}
    for repeat, width in zip(range(repeats), itertools.cycle(WIDTHS)):
        patients, labels = cell.patients(rng)
        pair = []
        for _ in range(2):
            features = cell.features(patients, labels, width, rng)
            result = evaluate(features, labels, patients, seed=repeat, positive=1)
            pair.append((result, true_metrics(features, result.targets, new_features[width], new_targets)))
        yield pair


def measurements(pairs):
    """Returns the mean of each column of the table over the pairs."""
    columns = collections.defaultdict(list)
    for pair in pairs:
        for result, truth in pair:
            scores = result.per_case
            for name in METRICS:
                low, high = scores.intervals[name]
                columns[name].append(low <= truth[name] <= high)
            columns["AUC error"].append(scores.values["auc"] - truth["auc"])
            columns["AUC width"].append(np.ptp(scores.intervals["auc"]))
        difference = pair[0][0].minus(pair[1][0])
        for name in ("auc", "balanced_accuracy"):
            low, high = difference.intervals[name]
            columns[f"pairs apart, {name}"].append(not low <= 0 <= high)
    means = {name: np.mean(values) for name, values in columns.items()}
    # Against the narrowest interval of constant width that would hold the truth 95 times in 100.
    needed = 2 * stats.norm.ppf(0.975) * np.sqrt(np.mean(np.square(columns["AUC error"])))
    return means | {"AUC width over needed": means["AUC width"] / needed}


def print_table(results):
    """Prints a row for each value of each factor, averaged over the other factors, and the range of the cells."""
    names = list(next(iter(results.values())))
    rows = {"all": list(results.values())}
    for factor, levels in GRID.items():
        for level in levels:
            rows[f"{factor} {level}"] = [own for cell, own in results.items() if getattr(cell, factor) == level]
    print("| | " + " | ".join(names) + " |\n" + "|---" * (len(names) + 1) + "|")
    summaries = [(title, np.mean, cells) for title, cells in rows.items()]
    for title, summary, cells in [*summaries, ("lowest cell", min, rows["all"]), ("highest cell", max, rows["all"])]:
        print(f"| {title} | " + " | ".join(f"{summary([own[name] for own in cells]):.3f}" for name in names) + " |")


def cells():
    """Returns every point of the grid."""
    return [Cell(*values) for values in itertools.product(*GRID.values())]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=24, help="pairs of models for each of the 54 cells")
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    generator = np.random.default_rng(flags.seed)
    print_table({cell: measurements(runs(cell, flags.repeats, generator)) for cell in cells()})
