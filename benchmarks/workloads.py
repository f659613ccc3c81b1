"""Each network at its config's size, and a training step as a user of the library would write it."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import ortho_jax
from ortho_jax import models

WEIGHT = 0.01
# Image size, batch size and options.
NETWORKS = {
    "resnet50v2": (32, 256, {}),
    "plain50": (32, 256, {}),
    "densenet121": (32, 256, {}),
    "inception_v3": (75, 256, {}),
    "inception_resnet_v2": (75, 256, {}),
    "resnet20": (32, 128, {}),
    "resnet18": (128, 32, {}),
    "resnet50": (128, 32, {}),
    "alexnet": (228, 10, {"transition": True}),
    "zfnet": (228, 10, {"transition": True}),
}


def network(name, batch=None, dtype="float32"):
    size, usual_batch, options = NETWORKS[name]
    model, rng = models.create(name, dtype=jnp.dtype(dtype), **options), np.random.default_rng(0)
    images = jnp.asarray(rng.normal(size=(batch or usual_batch, size, size, 3)), jnp.float32)
    return model, model.init(jax.random.key(0), images), images, jnp.asarray(rng.integers(0, 10, len(images)))


def our_step(model, variables, images, labels, optimizer):
    """A function that takes one step and returns the loss and the penalty. It consumes `variables`."""
    layers = ortho_jax.find_layers(model, images)

    def objective(params, variables, images):
        logits, updates = model.apply(variables | {"params": params}, images, train=True, mutable=["batch_stats"])
        loss = optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()
        penalty = ortho_jax.orthogonal_penalty(params, layers)
        return loss + WEIGHT * penalty, (updates, (loss, penalty))

    @jax.jit(donate_argnums=(0, 1))
    def update(variables, state, images):
        gradients, (updates, losses) = jax.grad(objective, has_aux=True)(variables["params"], variables, images)
        changes, state = optimizer.update(gradients, state)
        return updates | {"params": optax.apply_updates(variables["params"], changes)}, state, losses

    held = [variables, jax.jit(optimizer.init)(variables["params"])]

    def step():
        *held[:], losses = update(*held, images)
        return losses

    return step
