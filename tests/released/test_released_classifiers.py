"""Exports and classifiers that release 0.1.0 stored open whole and give the same results."""

import csv
from pathlib import Path

import numpy as np
import pytest
from support import assert_close

from ortho_jax.cli import main
from ortho_jax.data import read
from ortho_jax.training import load_backbone
from ortho_jax.transfer import FeatureExtractor

HERE = Path(__file__).parent
EXPORT = HERE / "export.safetensors"


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.mark.parametrize("name", ["default", "svm", "ct_window", "masked_volumes", "table"])
def test_a_classifier_predicts_the_same(name, tmp_path):
    folder, output = HERE / name, tmp_path / "predictions.csv"
    assert main(["predict", f"--model={folder}", f"--data={folder / 'inputs/cases.csv'}", f"--output={output}"]) == 0
    for ours, released in zip(rows(output), rows(folder / "predictions.csv"), strict=True):
        assert (ours["path"], ours["prediction"]) == (released["path"], released["prediction"])
        for column in ("probability_a", "probability_b", "probability_c"):
            assert float(ours[column]) == pytest.approx(float(released[column]), abs=5e-5)


def test_an_export_gives_the_same_logits_and_features():
    released, backbone = np.load(HERE / "export_outputs.npz"), load_backbone(EXPORT)
    images = released["images"]
    assert backbone.classes == ("0", "1", "2")
    assert_close(backbone.model.apply(backbone.variables, backbone.preprocessing(images)), released["logits"])
    assert_close(FeatureExtractor(EXPORT).transform(images), released["final"])
    assert_close(FeatureExtractor(EXPORT, 192, "stages").transform(images), released["stages"], 1e-4)


def test_an_export_still_knows_the_images_that_it_trained_on():
    seen = load_backbone(EXPORT).seen_images
    assert len(seen) > 400
    assert np.isin(seen, read("digits:012").image_codes()).all()
