"""The variables that a run starts from: random, orthogonal, or trained ones with a new head."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from ortho_jax import models
from ortho_jax.backbones.backbone import HEAD, fit_strictly, flatten, variable_shapes
from ortho_jax.errors import InputError
from ortho_jax.penalty.initializers import orthogonal_init
from ortho_jax.penalty.layers import Layers
from ortho_jax.training.step import Variables

# scikit-learn's alpha, for features that are standardised.
_HEAD_ALPHA = 100.0


def random_variables(model: nn.Module, size: int, seed: int) -> Variables:
    """Returns the model's own initial variables."""
    initialize = jax.jit(lambda key: model.init(key, jnp.zeros((1, size, size, 3)), train=False))
    return dict(initialize(jax.random.key(seed)))


def with_orthogonal_kernels(variables: Variables, seed: int, layers: Layers) -> Variables:
    """Returns the variables with these layers redrawn at the penalty's minimum."""
    return orthogonal_init(jax.random.fold_in(jax.random.key(seed), 1), variables, layers)


def head_path(model: nn.Module, size: int) -> str:
    """Returns the path of the layer that gives the logits: the one whose shape follows the number of classes."""
    if isinstance(model, models.Network):
        return f"params/{HEAD}"
    shapes, with_one_class = variable_shapes(model, size), variable_shapes(model.clone(num_classes=1), size)
    return next(path for path in shapes if shapes[path].shape != with_one_class[path].shape).rpartition("/")[0]


def with_new_head(trained: Variables, fresh: Variables, head: str) -> Variables:
    """Returns the `trained` variables with the head of the `fresh` ones."""
    new = {path: value for path, value in flatten(fresh).items() if path.startswith(f"{head}/")}
    return fit_strictly(flatten(trained) | new, flatten(fresh), "model.weights")


def with_fitted_head(
    variables: Variables, head: str, features: np.ndarray, labels: np.ndarray, class_weights: np.ndarray | None
) -> Variables:
    """Returns the variables with a head that is a logistic regression of `labels` on `features`.

    A random head sends large, meaningless gradients into the trained layers (Kumar et al., ICLR 2022).
    """
    from sklearn.linear_model import LogisticRegression

    flat = flatten(variables)
    kernel_path, bias_path = f"{head}/kernel", f"{head}/bias"
    if not {kernel_path, bias_path} <= flat.keys() or flat[kernel_path].shape[:-1] != features.shape[1:]:
        raise InputError("model.fit_head needs a model that ends in an nn.Dense with a bias. Set it to False.")
    centre, variances = features.mean(axis=0), features.var(axis=0)
    # With a floor, because a feature that barely varies here must not get a huge weight.
    scale = np.sqrt(variances + (0.1 * variances.mean() or 1.0))
    weights = None if class_weights is None else class_weights[labels]
    fit = LogisticRegression(alpha=_HEAD_ALPHA, max_iter=1000).fit((features - centre) / scale, labels, weights)
    slopes, offsets = (fit.coef_ / scale).T, fit.intercept_ - fit.coef_ @ (centre / scale)
    if len(fit.classes_) == 2:  # scikit-learn gives only the difference of the two logits.
        slopes, offsets = slopes * [-0.5, 0.5], offsets * [-0.5, 0.5]
    kernel = np.zeros_like(flat[kernel_path])
    bias = np.full_like(flat[bias_path], -np.log(len(labels)))  # For a class that no training image has.
    kernel[:, fit.classes_], bias[fit.classes_] = slopes, offsets
    return traverse_util.unflatten_dict(flat | {kernel_path: kernel, bias_path: bias}, sep="/")
