import huggingface_hub
import jax
import keras
import numpy as np
import pytest
import safetensors.numpy
import skimage.data
from support import assert_close

from ortho_jax import InputError, models
from ortho_jax.backbones.backbone import variable_shapes
from ortho_jax.backbones.keras_weights import APPLICATIONS, from_keras
from ortho_jax.data.pixels import resize
from ortho_jax.training import load_backbone
from ortho_jax.transfer import FeatureExtractor

CITED_LAYERS = {
    "resnet50v2": "conv3_block4_out",
    "densenet121": "conv5_block16_2_conv",
    "inception_v3": "mixed7",
    "inception_resnet_v2": "block17_9_conv",
}


def random_application(name, monkeypatch):
    """With random weights and batch statistics. Keras's own initialisers take long to compile."""
    rng = np.random.default_rng(0)

    def draw(self, shape, dtype=None):
        gain = 2 if name == "inception_v3" else 1  # Without shortcuts, a smaller signal dies with depth.
        return (rng.standard_normal(shape, np.float32) * np.sqrt(gain / np.prod(shape[:-1]))).astype(np.float32)

    monkeypatch.setattr(keras.initializers.GlorotUniform, "__call__", draw)
    model = getattr(keras.applications, APPLICATIONS[name][0])(include_top=False, weights=None, pooling="avg")
    for weight in model.weights:
        if weight.name != "kernel":
            centre = 1.0 if weight.name in ("gamma", "moving_variance") else 0.0
            weight.assign(rng.uniform(centre - 0.3, centre + 0.3, weight.shape).astype(np.float32))
    return model


@pytest.mark.parametrize("name", APPLICATIONS)
def test_features_agree_with_keras(name, monkeypatch):
    application = random_application(name, monkeypatch)
    probe = keras.Model(application.input, [application.get_layer(CITED_LAYERS[name]).output, application.output])
    backbone = from_keras(application, name)
    ours = jax.jit(
        lambda variables, x: models.activations(backbone.model, variables, x, [CITED_LAYERS[name], "features"])
    )
    for size in (75, 108):
        images = np.random.default_rng(1).normal(size=(2, size, size, 3)).astype(np.float32)
        for actual, expected in zip(
            ours(backbone.variables, images).values(), probe.predict_on_batch(images), strict=True
        ):
            assert expected.std(0).mean() > 1e-3 * np.abs(expected).mean()  # The images still matter this deep.
            assert_close(actual, expected, 1e-4)
    pixels = np.random.default_rng(2).integers(0, 256, (1, 8, 8, 3), np.uint8)
    module = getattr(keras.applications, {"resnet50v2": "resnet_v2", "densenet121": "densenet"}.get(name, name))
    assert_close(backbone.at_size(8).preprocessing(pixels), module.preprocess_input(pixels.astype(np.float32)))


def test_local_keras_file(tmp_path, monkeypatch):
    application = random_application("resnet50v2", monkeypatch)
    application.save_weights(tmp_path / "my.weights.h5")
    backbone = load_backbone(f"keras/resnet50v2@{tmp_path / 'my.weights.h5'}")
    np.testing.assert_array_equal(
        backbone.variables["batch_stats"]["post_bn"]["var"], application.get_layer("post_bn").moving_variance
    )
    (tmp_path / "bad.weights.h5").write_text("not weights")
    with pytest.raises(InputError, match="keras/resnet50v2@PATH"):
        load_backbone(f"keras/resnet50v2@{tmp_path / 'bad.weights.h5'}")


def published(name):
    try:
        return load_backbone(name)
    except InputError as error:
        if "Cannot download" not in str(error):
            raise
        pytest.skip(str(error))


@pytest.mark.parametrize(
    "name",
    [
        "timm/resnet18.a1_in1k",
        "timm/resnet34.a1_in1k",
        "timm/resnet50.a1_in1k",
        "timm/densenet121.tv_in1k",
        "timm/inception_resnet_v2.tf_in1k",
    ],
)
def test_timm_weights_recognise_photographs(name):
    backbone = published(name)
    photographs = np.stack(
        [resize(photo, backbone.preprocessing.size) for photo in (skimage.data.chelsea(), skimage.data.coffee())]
    )
    probabilities = jax.nn.softmax(
        jax.jit(backbone.model.apply)(backbone.variables, backbone.preprocessing(photographs))
    )
    cats, espresso = slice(281, 286), 967
    assert probabilities[0, cats].sum() > 0.8 and probabilities[1, espresso] > 0.8


def test_the_default_features_never_change():
    extractor = FeatureExtractor(published("timm/resnet50.a1_in1k"), pooling="early")
    (features,) = extractor.transform([skimage.data.chelsea()])
    assert len(features) == 5568
    assert_close(features.reshape(4, -1).mean(1), [0.90714, 1.05992, 0.86678, 0.7938], 1e-4)
    assert_close(features[[3, 1000, 2000]], [1.158138, 1.510918, 0.910175], 1e-3)


@pytest.mark.parametrize(
    ("name", "parameters"), [("resnet26", 15_995_176), ("resnet101", 44_549_160), ("resnet152", 60_192_808)]
)
def test_other_resnet_depths_have_as_many_parameters_as_timms(name, parameters):
    shapes = variable_shapes(models.create(name, 1000), 32)
    assert sum(shape.size for path, shape in shapes.items() if path.startswith("params/")) == parameters


def test_an_unknown_timm_model_names_the_nearest_and_the_way_to_use_any():
    with pytest.raises(InputError, match=r"nearest are .*timm/resnet101.a1_in1k.*file.py:name"):
        load_backbone("timm/resnet101.a1")


def test_loading_names_missing_spare_and_misshapen_tensors(tmp_path):
    name = "timm/resnet18.a1_in1k"
    published(name)
    tensors = safetensors.numpy.load_file(huggingface_hub.try_to_load_from_cache(name, "model.safetensors"))
    tensors["extra.weight"] = tensors.pop("layer1.0.bn1.bias")
    tensors["fc.bias"] = tensors["fc.bias"][:5]
    safetensors.numpy.save_file(tensors, tmp_path / "w.safetensors")
    with pytest.raises(InputError, match=r"missing: layer1.0.bn1.bias; spare: extra.weight; misshapen: fc.bias"):
        load_backbone(f"{name}@{tmp_path / 'w.safetensors'}")


def test_failed_download_says_what_to_fetch_without_retrying(monkeypatch):
    def offline(*args):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *args: None)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", offline)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *args: pytest.fail("This one retries."))
    with pytest.raises(InputError, match=r"model.safetensors and pass it as timm/resnet18.a1_in1k@PATH"):
        load_backbone("timm/resnet18.a1_in1k")
