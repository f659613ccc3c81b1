"""ImageNet weights from timm's safetensors files, without PyTorch."""

import dataclasses
import difflib
import itertools
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import safetensors.numpy

from ortho_jax.backbones.backbone import HEAD, Backbone, Preprocessing, fit_strictly, variable_shapes
from ortho_jax.errors import InputError, listing
from ortho_jax.models.inception import numbered
from ortho_jax.models.registry import create

log = logging.getLogger(__name__)

IMAGENET_PREPROCESSING = Preprocessing(224, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
_TENSORS = {"kernel": "weight", "scale": "weight", "bias": "bias", "mean": "running_mean", "var": "running_var"}


def _resnet_layer(name: str) -> str:
    return "fc" if name == HEAD else name.replace("_", ".")


def _densenet_layer(name: str) -> str:
    fixed = {HEAD: "classifier", "conv1_conv": "features.conv0", "conv1_bn": "features.norm0", "bn": "features.norm5"}
    if name in fixed:
        return fixed[name]
    stage, *block = name.split("_")
    if stage.startswith("pool"):
        return f"features.transition{int(stage[-1]) - 1}.{'norm' if block == ['bn'] else 'conv'}"
    layer = f"norm{int(block[1]) + 1}" if block[2] == "bn" else f"conv{block[1]}"
    return f"features.denseblock{int(stage[-1]) - 1}.denselayer{block[0].removeprefix('block')}.{layer}"


def _inception_resnet_layers() -> dict[str, str]:
    """Keras numbers these units in the order of their creation, which is also timm's."""

    def branches(block: str, *lengths: int) -> list[str]:
        return [f"{block}.branch{b}" + f".{i}" * (n > 1) for b, n in enumerate(lengths) for i in range(n)]

    blocks = {
        "block35": [f"repeat.{i}" for i in range(10)],
        "block17": [f"repeat_1.{i}" for i in range(20)],
        "block8": [*(f"repeat_2.{i}" for i in range(9)), "block8"],
    }
    units = itertools.chain(
        [f"conv2d_{name}" for name in ("1a", "2a", "2b", "3b", "4a")],
        [*branches("mixed_5b", 1, 2, 3), "mixed_5b.branch3.1"],
        *(branches(block, 1, 2, 3) for block in blocks["block35"]),
        branches("mixed_6a", 1, 3),
        *(branches(block, 1, 3) for block in blocks["block17"]),
        branches("mixed_7a", 2, 2, 3),
        *(branches(block, 1, 3) for block in blocks["block8"]),
    )
    layers = {HEAD: "classif", "conv_7b": "conv2d_7b.conv", "conv_7b_bn": "conv2d_7b.bn"}
    for index, unit in enumerate(units):
        layers |= {numbered("conv2d", index): f"{unit}.conv", numbered("batch_normalization", index): f"{unit}.bn"}
    for kind, names in blocks.items():
        layers |= {f"{kind}_{index}_conv": f"{name}.conv2d" for index, name in enumerate(names, 1)}
    return layers


@dataclasses.dataclass(frozen=True)
class _Release:
    architecture: str
    layer_name: Callable[[str], str]
    preprocessing: Preprocessing = IMAGENET_PREPROCESSING
    options: dict[str, bool] = dataclasses.field(default_factory=dict)


# timm's ImageNet-1k weights for each plain ResNet. Its files do not say what input they expect.
_RESNET_TAGS = {
    "resnet18": "a1 a2 a3 tv gluon fb_ssl_yfcc100m_ft fb_swsl_ig1b_ft",
    "resnet26": "bt",
    "resnet34": "a1 a2 a3 bt tv gluon ra4_e3600_r224",
    "resnet50": "a1 a1h a2 a3 am b1k b2k bt c1 c2 d ra ram tv tv2 gluon fb_ssl_yfcc100m_ft fb_swsl_ig1b_ft",
    "resnet101": "a1 a1h a2 a3 tv tv2 gluon",
    "resnet152": "a1 a1h a2 a3 tv tv2 gluon",
}


def _resnet_preprocessing(architecture: str, tag: str) -> Preprocessing:
    if tag == "ra4_e3600_r224":
        return Preprocessing(224)
    if tag == "a3":
        return dataclasses.replace(IMAGENET_PREPROCESSING, size=160)
    if tag == "tv2" or (architecture, tag) == ("resnet50", "a1h"):
        return dataclasses.replace(IMAGENET_PREPROCESSING, size=176)
    return IMAGENET_PREPROCESSING


RELEASES = {
    **{
        f"timm/{architecture}.{tag}_in1k": _Release(
            architecture, _resnet_layer, _resnet_preprocessing(architecture, tag)
        )
        for architecture, tags in _RESNET_TAGS.items()
        for tag in tags.split()
    },
    "timm/densenet121.tv_in1k": _Release("densenet121", _densenet_layer),
    "timm/inception_resnet_v2.tf_in1k": _Release(
        "inception_resnet_v2", _inception_resnet_layers().__getitem__, Preprocessing(299), {"norm_scale": True}
    ),
}


def load_timm(name: str, file: Path | None = None) -> Backbone:
    """Loads the named release from the Hugging Face hub, or from a local copy of its model.safetensors."""
    if name not in RELEASES:
        raise InputError(
            f"Unknown timm model {name!r}. The nearest are {listing(difflib.get_close_matches(name, RELEASES, 4, 0))}. "
            "Any other works as your own function, with --backbone=file.py:name."
        )
    release = RELEASES[name]
    options = {"num_classes": 1000, **release.options}
    with ThreadPoolExecutor(1) as pool:  # Reordering the weights takes as long as tracing for their shapes.
        reading = pool.submit(_read_channels_last, file or _download(name))
        expected = variable_shapes(create(release.architecture, **options), release.preprocessing.size)
    names = {key: f"{release.layer_name(key.split('/')[1])}.{_TENSORS[key.split('/')[2]]}" for key in expected}
    ours = {theirs: key for key, theirs in names.items()}
    tensors = {
        ours.get(theirs, theirs): tensor
        for theirs, tensor in reading.result().items()
        if not theirs.endswith(".num_batches_tracked")  # A step counter, not a weight.
    }
    return Backbone(release.architecture, options, fit_strictly(tensors, expected, name, names), release.preprocessing)


def _read_channels_last(file: Path) -> dict[str, np.ndarray]:
    try:
        stored = safetensors.numpy.load_file(file)
    except safetensors.SafetensorError as error:
        raise InputError(f"{file} is damaged, or not a safetensors file: {error}") from error
    return {name: _channels_last(tensor) for name, tensor in stored.items()}


def _channels_last(tensor: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(tensor.transpose(*range(2, tensor.ndim), 1, 0)) if tensor.ndim > 1 else tensor


def _download(name: str) -> Path:
    import huggingface_hub

    cached = huggingface_hub.try_to_load_from_cache(name, "model.safetensors")
    if isinstance(cached, str):
        return Path(cached)
    log.info("Downloading %s.", name)
    try:
        # Without a network this fails at once, while the download would go on retrying.
        huggingface_hub.get_hf_file_metadata(huggingface_hub.hf_hub_url(name, "model.safetensors"))
        return Path(huggingface_hub.hf_hub_download(name, "model.safetensors"))
    except Exception as error:  # The hub's client raises many unrelated types.
        raise InputError(
            f"Cannot download {name} ({type(error.__cause__ or error).__name__}). Connect to the network, or fetch "
            f"https://huggingface.co/{name}/resolve/main/model.safetensors and pass it as {name}@PATH."
        ) from error
