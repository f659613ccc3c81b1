"""Models by name, and the outputs of their layers."""

import collections
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax

from ortho_jax.errors import InputError, choose, listing
from ortho_jax.models.alexnet import AlexNet, ZFNet
from ortho_jax.models.densenet import DenseNet121
from ortho_jax.models.inception import InceptionResNetV2, InceptionV3
from ortho_jax.models.network import Network
from ortho_jax.models.resnet import ResNet18, ResNet20, ResNet26, ResNet34, ResNet50, ResNet101, ResNet152
from ortho_jax.models.resnet_v2 import Plain50, ResNet50V2
from ortho_jax.user_code import import_object

MODELS: dict[str, type[Network]] = {
    "resnet20": ResNet20,
    "resnet50v2": ResNet50V2,
    "plain50": Plain50,
    "densenet121": DenseNet121,
    "inception_v3": InceptionV3,
    "inception_resnet_v2": InceptionResNetV2,
    "resnet18": ResNet18,
    "resnet26": ResNet26,
    "resnet34": ResNet34,
    "resnet50": ResNet50,
    "resnet101": ResNet101,
    "resnet152": ResNet152,
    "alexnet": AlexNet,
    "zfnet": ZFNet,
}


def create(name: str, num_classes: int = 10, **options: Any) -> nn.Module:
    """Builds a network.

    Args:
      name: one of `MODELS`, or your own Flax module as "package.module:Class" or "file.py:Class".
      num_classes: outputs of the head.
      **options: the module's other fields, such as `width`.

    >>> create("resnet20", num_classes=3, width=0.5).width
    0.5
    """
    factory = _import_class(name) if ":" in name else choose("model", name, MODELS)
    fields = [field.name for field in dataclasses.fields(factory) if field.name not in ("parent", "name")]
    unknown = [option for option in ["num_classes", *options] if option not in fields]
    if unknown:
        raise InputError(f"The model {name} has no field {listing(unknown)}. It has {listing(fields)}.")
    if options.get("width", 1) <= 0:
        raise InputError(f"The width must be above 0; got {options['width']}.")
    return factory(num_classes=num_classes, **options)


def _import_class(name: str) -> Any:
    found = import_object(name)
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise InputError(f"{name} is not a Flax Linen module class.")
    return found


def activations(
    model: nn.Module, variables: Mapping[str, Any], images: jax.Array, layers: Sequence[str] | None = None
) -> dict[str, jax.Array]:
    """The outputs of named layers in inference mode; by default all, in the order of the network.

    "features" is the input of the head and "logits" its output. In your own module, a layer is
    named by its path and the head is the last `nn.Dense`. Under `jit`, only what you use is computed.
    """
    outputs: Any
    if isinstance(model, Network):
        outputs = model.apply(variables, images, method="activations")
    else:
        outputs = _intercept_outputs(model, variables, images)
    if layers is None:
        return outputs
    return collections.OrderedDict((name, choose("layer", name, outputs)) for name in layers)


def layer_names(model: nn.Module, size: int) -> list[str]:
    """The names that `activations` takes, found at no cost for RGB images of this size."""

    def outputs(images: jax.Array) -> dict[str, jax.Array]:
        return activations(model, model.init(jax.random.key(0), images, train=False), images)

    return list(jax.eval_shape(outputs, jax.ShapeDtypeStruct((1, size, size, 3), "float32")))


def _intercept_outputs(model: nn.Module, variables: Mapping[str, Any], images: jax.Array) -> dict[str, Any]:
    outputs: dict[str, Any] = collections.OrderedDict()

    def record(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        result = method(*args, **kwargs)
        if context.method_name == "__call__" and context.module.path and isinstance(result, jax.Array):
            outputs["/".join(context.module.path)] = result
            if isinstance(context.module, nn.Dense):
                outputs["features"] = args[0] if args else kwargs["inputs"]
        return result

    with nn.intercept_methods(record):
        outputs["logits"] = model.apply(variables, images, train=False)
    return outputs
