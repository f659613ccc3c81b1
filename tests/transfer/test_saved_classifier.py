"""What a saved classifier keeps, and what it notices about new cases."""

import dataclasses
import shutil

import numpy as np
import pytest
from scipy import ndimage
from support import TINY, assert_close
from transfer_support import Signed, quadrants, random_images, whole_cases

from ortho_jax import InputError, storage
from ortho_jax.backbones import load_backbone
from ortho_jax.data import read
from ortho_jax.data.sources import read_images
from ortho_jax.scoring.decision import Decision
from ortho_jax.transfer.classifier import Classifier, Head, load_classifier, save_familiarity
from ortho_jax.transfer.familiarity import Familiarity
from ortho_jax.transfer.features import CaseFeatures, FeatureExtractor
from ortho_jax.transfer.maps import evidence_maps
from ortho_jax.transfer.recipes import RECIPES, Block, Features

LABELS = np.arange(40) % 2
CODE = """
from pathlib import Path

Path(__file__).with_name("ran").touch()

def colours(images):
    return images.mean((1, 2))

def edges(images):
    return images[:, 0, 0]
"""


def fitted(backbone, data, findings=None, covariates=()):
    reader = CaseFeatures(FeatureExtractor(backbone, 8, "early"), covariates).fit(data)
    features, heads = reader.transform(data), []
    for name, labels in (findings or {"": LABELS}).items():
        model = RECIPES["default"].fit(features, labels, np.arange(len(data)) // 4 % 5).score
        heads.append(Head(name, model, Decision.most_probable(("no", "yes"))))
    return Classifier.fitted(reader, features, data, heads, {"note": "kept"})


def test_whole_cases_with_several_findings_survive_saving(backbones, tmp_path):
    large = np.arange(40) // 2 % 2
    data = whole_cases(
        {"t2": random_images(40, 3, 8, 8), "adc": random_images(40, 1, 8, 8, seed=1)},
        measurements={"size/t2/1/volume": 50 + 900.0 * large},
        columns={"zone": np.array(["PZ", "TZ"])[LABELS]},
    )
    classifier = fitted(backbones[0], data, {"central": LABELS, "large": large}, ["zone"])
    classifier.save(tmp_path)
    loaded = load_classifier(tmp_path)
    predictions, probabilities = loaded.predict(data)
    assert (loaded.classes, loaded.record) == (("central", "large"), {"note": "kept"})
    np.testing.assert_array_equal(predictions, np.c_[LABELS, large])
    np.testing.assert_array_equal(probabilities, classifier.predict(data)[1])
    np.testing.assert_array_equal(loaded.apply(data).unfamiliar, classifier.apply(data).unfamiliar)


@pytest.mark.parametrize("change", ["missing", "spare", "reshaped"])
def test_a_classifier_refuses_weights_that_no_longer_fit_its_network(backbones, tmp_path, change):
    fitted(backbones[0], read_images(random_images(40, 8, 8))).save(tmp_path)
    tensors, description = storage.read_arrays(tmp_path / "backbone.safetensors")
    name = "params/conv1/kernel"
    kernel = tensors.pop(name)
    changed = {"missing": {}, "spare": {name: kernel, "params/more": kernel}, "reshaped": {name: kernel.ravel()}}
    storage.write_arrays(tmp_path / "backbone.safetensors", tensors | changed[change], description)
    with pytest.raises(InputError):
        load_classifier(tmp_path).predict(read_images(random_images(1, 8, 8)))


def test_opening_a_classifier_runs_no_code_until_it_is_named(tmp_path):
    (tmp_path / "mine.py").write_text(CODE)
    data = read_images(random_images(40, 8, 8) / 2 + 0.3 * LABELS[:, None, None])
    fitted(f"{tmp_path / 'mine.py'}:colours", data).save(tmp_path)
    (tmp_path / "ran").unlink()
    with pytest.raises(InputError, match=r"'mine.py:colours'.*--module=file.py:name"):
        load_classifier(tmp_path)
    assert not (tmp_path / "ran").exists()
    assert str(tmp_path) not in str(storage.read_arrays(tmp_path / "classifier.safetensors")[1])
    for module in (f"{tmp_path / 'mine.py'}:colours", lambda images: images.mean((1, 2))):
        assert load_classifier(tmp_path, module).predict(data)[0].tolist() == ["no", "yes"] * 20
    for other in (f"{tmp_path / 'mine.py'}:edges", quadrants):
        with pytest.raises(InputError, match="not the network that this classifier was fitted on"):
            load_classifier(tmp_path, other)


def test_training_cases_and_patients_are_noticed():
    def cases(images, patients):
        return dataclasses.replace(read_images(images), patients=np.array(patients), patients_known=True)

    images = ndimage.gaussian_filter(random_images(42, 32, 32), (0, 1, 1))
    classifier = fitted(Signed(), cases(images[:40], [f"{index:03d}" for index in range(40)]))
    applied = classifier.apply(cases([*images[39:], images[5, :, ::-1]], ["x", "7", "70", "y"]))
    assert applied.trained_on.tolist() == [True, False, False, True]
    assert applied.patient_trained_on.tolist() == [False, True, False, False]


def test_a_training_run_is_a_classifier(trained_run):
    classifier = load_classifier(trained_run, TINY)
    tested = storage.read_arrays(trained_run / "test_predictions.safetensors")[0]
    data = classifier.read("digits:012")
    assert classifier.classes == ("0", "1", "2")
    assert_close(classifier.predict(data.take(tested["index"]))[1], tested["probabilities"], 1e-4)
    assert np.flatnonzero(~classifier.apply(data).trained_on).tolist() == sorted(tested["index"])


def test_a_training_run_marks_unfamiliar_pictures(trained_run, tmp_path):
    shutil.copy(trained_run / "export.safetensors", tmp_path)
    digits = read("digits:012")
    save_familiarity(tmp_path, load_backbone(tmp_path, TINY), digits.take(np.arange(0, len(digits), 2)))
    classifier = load_classifier(tmp_path, TINY)
    assert classifier.apply(digits).unfamiliar[1::2].mean() < 0.03
    assert classifier.apply(read_images(random_images(20, 8, 8))).unfamiliar.mean() > 0.7


def test_other_pictures_are_unfamiliar_and_more_of_the_same_are_not(backbones):
    digits = read("digits:")
    reader = CaseFeatures(FeatureExtractor(backbones[0], 8, "early")).fit(digits)
    features = reader.transform(digits)
    familiarity = Familiarity.fit(features[::9], np.arange(len(features[::9])))
    assert familiarity.unfamiliar(features[1::3]).mean() < 0.03
    for others in (random_images(50, 8, 8), 1 - digits.images[:50, ..., 0]):
        assert familiarity.unfamiliar(reader.transform(read_images(others))).mean() > 0.8  # Its weights are random.


def test_one_odd_measurement_is_not_hidden_by_thousands_of_image_features():
    rng = np.random.default_rng(0)
    blocks = (Block("image", "image", (2000,)), Block("covariates", "covariate", (1, 1)))
    values = np.c_[rng.normal(size=(205, 2000)), rng.normal(60, 10, (205, 2))]
    values[:20, -1] = np.nan
    familiarity = Familiarity.fit(Features(values[:200], blocks), np.arange(200))
    values[200:, -2:] = [[55, 65], [720, 60], [np.nan, 60], [60, np.nan], [-1e30, 60]]
    assert familiarity.unfamiliar(Features(values[200:], blocks)).tolist() == [False, True, True, False, True]


def test_a_covariate_that_never_varied_is_unfamiliar_only_when_it_does():
    blocks = (Block("covariates", "covariate", (1,)),)
    familiarity = Familiarity.fit(Features(np.full((37, 1), 0.7, np.float32), blocks), np.arange(37))
    assert familiarity.unfamiliar(Features(np.float32([[0.7], [1.5]]), blocks)).tolist() == [False, True]


def bright_spots(images):
    return np.sort(images.reshape(len(images), -1), axis=1)[:, -90::10]


@pytest.mark.parametrize("has_stages", [True, False])
def test_the_map_points_at_a_planted_lesion(has_stages, backbones):
    rng, (rows, columns) = np.random.default_rng(0), np.mgrid[:32, :32]
    centres = rng.integers(5, 27, (50, 2))
    distances = np.hypot(rows - centres[:, :1, None], columns - centres[:, 1:, None])
    labels = np.arange(50) % 2
    data = read_images(0.2 + 0.2 * random_images(50, 32, 32) + 0.5 * (distances < 3) * labels[:, None, None])
    reader = CaseFeatures(FeatureExtractor(backbones[0] if has_stages else bright_spots, 32, "early")).fit(data)
    model = RECIPES["default"].fit(reader.transform(data)[:40], labels[:40], np.arange(40) % 5).score
    unseen = [41, 43, 45, 47, 49]
    for index, heat in zip(unseen, evidence_maps(reader, [model] * 5, data, unseen, [1] * 5), strict=True):
        assert heat.shape == (32, 32) and heat.min() == 0 and heat.max() == 1
        assert heat[distances[index] < 3].mean() > 5 * heat[distances[index] > 10].mean()
