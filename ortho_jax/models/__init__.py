"""The networks of both papers."""

from ortho_jax.models.network import Network
from ortho_jax.models.registry import MODELS, activations, create, layer_names
from ortho_jax.models.transition import TransitionModule

__all__ = [
    "MODELS",
    "Network",
    "TransitionModule",
    "activations",
    "create",
    "layer_names",
]
