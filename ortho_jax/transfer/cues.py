"""The trivial cues of a data set: facts about each case that should not give its label away."""

import numpy as np

from ortho_jax.data.dataset import Dataset
from ortho_jax.data.spelling import is_missing, unify_spellings
from ortho_jax.scoring.assessment import Assessment
from ortho_jax.scoring.shortcuts import Shortcut, encode_cue, score_cue

MISSING = "missing values"

_DIMENSIONS = ("width", "height", "slices")
_SAMPLED_SIDE = 64


def find_shortcuts(data: Dataset, assessment: Assessment, folds: np.ndarray) -> dict[str, Shortcut]:
    """Scores each cue alone, the strongest first. Of several findings, the one that it predicts most surely counts."""
    shortcuts = {}
    for name, columns in trivial_cues(data).items():
        design = encode_cue(columns)
        if design.size == 0:
            shortcuts[name] = Shortcut(varies=False)
            continue
        results = [score_cue(design, cases, folds, assessment.seed) for cases in assessment.outcomes]
        if scored := [result for result in results if result]:
            shortcuts[name] = max(scored, key=lambda result: result.interval[0])
    return dict(sorted(shortcuts.items(), key=lambda item: -item[1].auc))


def trivial_cues(data: Dataset) -> dict[str, list[np.ndarray]]:
    """Returns each cue's columns of numbers or text."""
    cues = {name: [values] for name, values in data.cues.items() if name not in _DIMENSIONS}
    if dimensions := [data.cues[name] for name in _DIMENSIONS if name in data.cues]:
        cues["dimensions"] = [*dimensions, dimensions[0] / dimensions[1]] if len(dimensions) > 1 else dimensions
    if len(data.images):
        summaries = np.array([_brightness_and_borders(data.images[index]) for index in range(len(data))])
        cues["brightness"], cues["borders"] = list(summaries.T[:2]), list(summaries.T[2:])
    if data.site_column:
        cues["site"] = [np.array(unify_spellings(data.columns[data.site_column].tolist()))]
    if blanks := blank_cells(data):
        cues[MISSING] = list(blanks.values())
    return cues


def blank_cells(data: Dataset) -> dict[str, np.ndarray]:
    """Returns which cases are blank in each column that is blank for only some."""
    blanks = {name: np.array([is_missing(cell) for cell in cells.tolist()]) for name, cells in data.columns.items()}
    blanks |= {name: np.isnan(values) for name, values in zip(data.feature_names, data.features.T, strict=False)}
    return {name: blank for name, blank in blanks.items() if blank.any() and not blank.all()}


def _brightness_and_borders(image: np.ndarray) -> list[float]:
    """Returns the mean and deviation of the grey values, then the mean and deviation of the outermost pixels."""
    scale = 255 if image.dtype == np.uint8 else 1
    step = max(1, min(image.shape[:2]) // _SAMPLED_SIDE)
    sample = image[::step, ::step].mean(2) / scale
    rim = np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]]).mean(1) / scale
    return [sample.mean(), sample.std(), rim.mean(), rim.std()]
