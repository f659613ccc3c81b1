"""Images to vectors: the transformer, its poolings and its cache."""

import logging
import sqlite3
import threading

import jax
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from support import TINY, assert_close
from transfer_support import Signed, quadrants, random_images

from ortho_jax import InputError, models
from ortho_jax.backbones import Encoder, load_backbone
from ortho_jax.transfer import FeatureExtractor
from ortho_jax.transfer.features import cache
from ortho_jax.transfer.features.extraction import cache_key
from ortho_jax.transfer.features.pooling import View, pool, pooling_gradient
from ortho_jax.transfer.features.texture import texture_features
from ortho_jax.transfer.recipes import BlockRidgeClassifier


@pytest.fixture
def cached(tmp_path, monkeypatch):
    monkeypatch.setenv("ORTHO_JAX_CACHE", str(tmp_path))
    return FeatureExtractor(Signed(), pooling="early", cache=True)


def test_it_is_a_transformer(trained_run):
    digits = load_digits()
    images, labels = digits.images[:300] / 16, digits.target[:300]
    extractor, backbone = FeatureExtractor(trained_run, module=TINY), load_backbone(trained_run, TINY)
    features, head = clone(extractor).fit_transform(images), backbone.variables["params"]["head"]
    logits = backbone.model.apply(backbone.variables, backbone.preprocessing(images[..., None]), train=False)
    assert_close(features @ head["kernel"] + head["bias"], logits)
    np.testing.assert_array_equal(extractor.transform(list(images[5:8])), features[5:8])
    assert cross_val_score(make_pipeline(extractor, LinearSVC()), images, labels, cv=2).mean() > 0.7
    with pytest.raises(InputError, match="cannot take 16 px"):
        extractor.set_params(image_size=16).transform(images)


def test_a_function_gets_square_colour_images_in_the_unit_range():
    def check(images):
        assert images.shape[1:] == (224, 224, 3) and images.dtype == np.float32
        return -images[:, 100, 100]

    grey = [np.full((5, 9), level, np.uint8) for level in (0, 51, 255)]
    assert_close(FeatureExtractor(check, pooling="early").transform(grey), -np.repeat([[0], [0.2], [1]], 3, 1))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda images: images, r"shape \(50, d\); got the shape \(50, 8, 8, 3\)"),
        (lambda images: images[0, 0], r"got the shape \(8, 3\)"),
        (lambda images: {"features": images}, "got a dict"),
        (lambda images: np.full((len(images), 2), np.nan), "not finite"),
        ("mine.py", "as in mine.py:features"),
        (42, "neither a function"),
    ],
)
def test_a_faulty_function_is_named_as_such(function, message):
    with pytest.raises(InputError, match=message):
        FeatureExtractor(function, 8).transform(random_images(2, 8, 8))


def test_a_reassigned_backbone_takes_effect(backbones):
    images, extractor = random_images(2, 12, 12), FeatureExtractor(backbones[0]).fit()
    first = extractor.transform(images)
    extractor.backbone = backbones[1]
    np.testing.assert_array_equal(extractor.transform(images), FeatureExtractor(backbones[1]).transform(images))
    assert not np.allclose(extractor.transform(images), first)


def test_columns_have_names():
    pytest.importorskip("pandas")
    table = FeatureExtractor(Signed(), pooling="early").set_output(transform="pandas").transform(random_images(3, 8, 8))
    assert list(table.columns) == [*(f"maps_8px_{i}" for i in range(6)), *(f"tokens_8px_{i}" for i in range(4))]


def test_negative_maps_and_tokens_are_pooled():
    images = random_images(3, 8, 8, 3)
    maps = images[..., :2] - 0.75
    mean, deviation, centre = maps.mean((1, 2)), maps.std((1, 2)), maps[:, 2:6, 2:6].mean((1, 2))
    expected = np.hstack([-np.sqrt(-mean), np.sqrt(deviation), -np.sqrt(-centre), -np.sqrt(-mean), np.sqrt(deviation)])
    assert_close(FeatureExtractor(Signed(), pooling="early").transform(images), expected)


def test_the_default_pooling_takes_the_stem_and_every_stage_but_the_last(backbones):
    backbone, images = load_backbone(backbones[0]), random_images(2, 12, 12, 3)
    layers = ["act1", "layer1", "layer2"]
    outputs = models.activations(backbone.model, backbone.variables, backbone.preprocessing(images), layers)
    expected = []
    for maps in map(np.asarray, outputs.values()):
        rim = maps.shape[1] // 4
        expected += [maps.mean((1, 2)), maps.std((1, 2)), maps[:, rim:-rim, rim:-rim].mean((1, 2))]
    assert_close(FeatureExtractor(backbone, pooling="early").transform(images), np.sqrt(np.hstack(expected)), 1e-4)
    for trained_at, used in {32: 32, 160: 112, 224: 112, 299: 149}.items():
        assert [view.size for view in FeatureExtractor(backbone.at_size(trained_at), None, "early").views()] == [used]


def test_only_new_images_are_extracted(cached):
    images = random_images(120, 8, 8)
    first = cached.transform(images[:100])
    assert cached.encoder.calls == 2  # Batches of 50.
    np.testing.assert_array_equal(cached.transform(images[::-1])[:19:-1], first)
    assert cached.encoder.calls == 3


@pytest.mark.parametrize("shape", [(2, 7, 6, 3), (1, 2, 9, 4)])
def test_the_poolings_gradient_is_that_of_autodiff(shape):
    rng = np.random.default_rng(0)
    maps, weights = rng.normal(size=shape).astype(np.float32), rng.normal(size=(shape[0], 3 * shape[3]))
    maps[..., 0], maps[:, :, 1:, 1] = 0, 0  # One map is silent, and one is active only at its border.
    expected = jax.grad(lambda maps: (pool([maps], View(8, ("stage",)))[0] * weights).sum())(maps)
    assert_close(pooling_gradient(maps, weights), np.where(np.isfinite(expected), expected, 0), 1e-4)


def test_a_function_is_never_cached(cached):
    assert cache_key(cached.encoder, cached.views()[0])
    function = FeatureExtractor(quadrants, cache=True)
    assert cache_key(function.encoder, function.views()[0]) is None


def test_another_precision_or_device_has_its_own_entries(cached, monkeypatch):
    class Accelerator:
        platform, device_kind = "gpu", "any"

    keys = [cache_key(cached.encoder, cached.views()[0])]
    with jax.default_matmul_precision("bfloat16"):
        keys.append(cache_key(cached.encoder, cached.views()[0]))
    monkeypatch.setattr(jax, "local_devices", lambda: [Accelerator])
    keys.append(cache_key(cached.encoder, cached.views()[0]))
    assert len(set(keys)) == 3


@pytest.mark.parametrize("thread_safe", [False, True])
def test_only_a_thread_safe_encoder_leaves_the_callers_thread_and_keeps_its_settings(thread_safe):
    calls = set()

    class Watched(Encoder):
        size = 224

        def encode(self, images, layers):
            calls.add((threading.current_thread() is threading.main_thread(), jax.default_matmul_precision.value))
            return {"features": images.mean((1, 2))}

    Watched.thread_safe = thread_safe
    greys = np.linspace(0, 1, 23, dtype=np.float32)
    with jax.default_matmul_precision("highest"):
        features = FeatureExtractor(Watched()).transform(
            np.ones((23, 4, 4, 3), np.float32) * greys.reshape(-1, 1, 1, 1)
        )
    assert_close(features[:, 0], greys, 1e-3)
    assert calls == {(not thread_safe, "highest")}


FILE_DAMAGE = {
    "cut file": lambda content: content[: len(content) // 2],
    "other content": lambda content: b"x" * 5000,
    "changed header": lambda content: content[:47] + b"\x14" + content[48:],
    "changed schema": lambda content: content.replace(b"vector BLOB", b"fector BLOB"),
}


@pytest.mark.parametrize("damage", [*FILE_DAMAGE, "cut entry", "changed entry"])
def test_a_damaged_cache_is_repaired(cached, damage):
    images = random_images(200, 8, 8)
    expected, path = cached.transform(images), cache.path_of(cache_key(cached.encoder, cached.views()[0]))
    if damage in FILE_DAMAGE:
        path.write_bytes(FILE_DAMAGE[damage](path.read_bytes()))
    else:
        content = "substr(vector, 1, 9)" if damage == "cut entry" else "zeroblob(length(vector))"
        database = sqlite3.connect(path, isolation_level=None)
        database.execute(f"UPDATE features SET vector = {content} WHERE rowid % 2")
        database.close()
    np.testing.assert_array_equal(cached.transform(images), expected)
    calls = cached.encoder.calls
    np.testing.assert_array_equal(cached.transform(images), expected)
    assert cached.encoder.calls == calls


def test_an_unwritable_cache_is_reported_once(cached, tmp_path, monkeypatch, caplog):
    (tmp_path / "a file").touch()
    monkeypatch.setenv("ORTHO_JAX_CACHE", str(tmp_path / "a file"))
    monkeypatch.setattr(logging.getLogger("ortho_jax"), "propagate", True)
    assert len(cached.transform(random_images(600, 8, 8))) == 600
    assert ["Cannot write to the cache" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize("kind", ["glcm", "gabor"])
def test_texture_features_tell_stripes_apart(kind):
    stripes = 0.4 + 0.3 * np.sin(np.arange(64))[None, :, None] + 0.2 * random_images(12, 64, 64)
    images = np.concatenate([stripes[:6], stripes[6:].swapaxes(1, 2)])[..., None].astype(np.float32)
    assert cross_val_score(BlockRidgeClassifier(), texture_features(kind, images), np.arange(12) < 6, cv=2).min() == 1
