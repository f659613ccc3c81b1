"""The networks of both papers, and published weights for them."""

from ortho_jax.models.backbone import Backbone, Preprocessing
from ortho_jax.models.keras_weights import from_keras, load_keras
from ortho_jax.models.network import Network
from ortho_jax.models.registry import MODELS, activations, create, layer_names
from ortho_jax.models.timm_weights import load_timm
from ortho_jax.models.transition import TransitionModule

__all__ = [
    "MODELS",
    "Backbone",
    "Network",
    "Preprocessing",
    "TransitionModule",
    "activations",
    "create",
    "from_keras",
    "layer_names",
    "load_keras",
    "load_timm",
]
