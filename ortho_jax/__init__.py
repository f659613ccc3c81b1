"""Orthogonal convolutions for JAX.

>>> import flax.linen as nn, jax, jax.numpy as jnp, ortho_jax
>>> model, images = nn.Conv(8, (3, 3)), jnp.zeros((1, 16, 16, 3))
>>> params = model.init(jax.random.key(0), images)["params"]
>>> layers = ortho_jax.find_layers(model, images)
>>> ortho_jax.orthogonal_penalty(params, layers).shape
()
"""

import lazy_loader

# Loaded on first use, so that `--help` and scikit-learn's worker processes never import JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__version__ = "0.2.0"
