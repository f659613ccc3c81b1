"""The optax transform's `every` and its place in a chain, the scale-free penalty, and the orthogonal start."""

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_close, assert_identical, random_kernel, reference_penalty

from ortho_jax import (
    InputError,
    add_orthogonal_penalty,
    declare_layers,
    find_layers,
    orthogonal_init,
    orthogonal_penalty,
)

KEY = jax.random.key(0)
PARAMS = {"a": random_kernel((3, 3, 4, 4)), "b": random_kernel((1, 1, 4, 8), 1), "bias": np.ones(4, np.float32)}
LAYERS = declare_layers(PARAMS, {"[ab]": {}}, layout="HWIO")


def descend(optimizer, params, steps):
    """Follows a noisy task gradient, and returns the parameters after each step."""

    def step(carry, key):
        params, state = carry
        gradients = jax.tree.map(lambda leaf: 0.1 * jax.random.normal(key, leaf.shape), params)
        updates, state = optimizer.update(gradients, state, params)
        params = optax.apply_updates(params, updates)
        return (params, state), params

    return jax.lax.scan(step, (params, optimizer.init(params)), jax.random.split(KEY, steps))[1]


def final_excess(optimizer, params=PARAMS):
    last = jax.tree.map(lambda leaf: leaf[-1], descend(optimizer, params, 400))
    return orthogonal_penalty(last, LAYERS) - LAYERS.minimum


def test_every_third_step_is_three_times_as_strong():
    transform = add_orthogonal_penalty(0.01, LAYERS, every=3)
    state, gradients = transform.init(PARAMS), jax.tree.map(np.ones_like, PARAMS)
    for count in range(1, 7):
        updates, state = jax.jit(transform.update)(gradients, state, PARAMS)
        strength = 0.03 * (count % 3 == 0)
        assert_close(updates["a"], 1 + strength * reference_penalty(PARAMS["a"], (1, 1))[1])
        assert_identical(updates["bias"], gradients["bias"])


@pytest.mark.parametrize(("every", "weight", "scale"), [(1, 0.01, 1), (8, 0.01, 1), (8, 1.0, 30)])
def test_after_adam_it_still_descends(every, weight, scale):
    optimizer = optax.chain(optax.adam(1e-3), add_orthogonal_penalty(weight, LAYERS, every=every))
    start = jax.tree.map(lambda leaf: scale * leaf, PARAMS)
    assert 0 <= final_excess(optimizer, start) < 0.02 * (orthogonal_penalty(PARAMS, LAYERS) - LAYERS.minimum)


@pytest.mark.parametrize("after", [optax.scale_by_schedule(optax.linear_schedule(0, 0.8, 100)), optax.clip(1e-2)])
def test_between_adam_and_a_later_step_it_still_descends(after):
    optimizer = optax.chain(optax.adam(1e-3), add_orthogonal_penalty(0.01, LAYERS), after)
    assert 0 <= final_excess(optimizer) < 0.05 * (orthogonal_penalty(PARAMS, LAYERS) - LAYERS.minimum)


@pytest.mark.parametrize("optimizer", [optax.sgd(1.0, 0.9), optax.adam(optax.linear_schedule(0, 0.1, 10))])
def test_first_in_a_chain_it_is_never_taken_for_the_last(optimizer):
    def in_the_loss(gradients, params):
        return optax.tree.add_scale(gradients, 0.01, jax.grad(orthogonal_penalty)(params, LAYERS))

    ours, reference = (
        descend(optax.chain(first, optimizer), PARAMS, 12)
        for first in (add_orthogonal_penalty(0.01, LAYERS), optax.stateless(in_the_loss))
    )
    jax.tree.map(lambda a, b: assert_close(a, b, 1e-3), ours, reference)


@pytest.mark.parametrize("options", [{"every": 0}, {"every": 2.5}, {"method": "nope"}, {"criterion": "nope"}])
def test_bad_options_are_refused_at_once(options):
    with pytest.raises(InputError, match=next(iter(options))):
        add_orthogonal_penalty(0.01, LAYERS, **options)


@settings(max_examples=8)
@given(st.integers(0, 99), st.sampled_from(["conv", "kernel"]))
def test_the_scale_free_penalty_ignores_the_length_of_each_filter(seed, criterion):
    rng = np.random.default_rng(seed)
    rescaled = {name: leaf * np.float32(10) ** rng.uniform(-4, 4, leaf.shape[-1]) for name, leaf in PARAMS.items()}
    values = [orthogonal_penalty(tree, LAYERS, criterion=criterion, scale_free=True) for tree in (rescaled, PARAMS)]
    assert_close(*values)


def test_the_scale_free_penalty_is_that_of_normalised_filters_and_keeps_the_minimum():
    lengths = {"a": 1.0, "b": np.sqrt(4 / 8)}  # Eight filters share b's four inputs.
    normalised = [lengths[n] * PARAMS[n] / np.sqrt(np.sum(PARAMS[n] ** 2, (0, 1, 2))) for n in lengths]
    expected = sum(reference_penalty(kernel, (1, 1))[0] for kernel in normalised)
    assert_close(orthogonal_penalty(PARAMS, LAYERS, scale_free=True), expected)
    frame = {"a": 5 * np.eye(4).reshape(1, 1, 4, 4), "b": 3 * np.tile(np.eye(4), 2).reshape(1, 1, 4, 8)}
    layers = declare_layers(frame, {"*": {}}, layout="HWIO")
    assert_close(orthogonal_penalty(frame, layers, scale_free=True), layers.minimum)


def test_a_dead_filter_leaves_the_scale_free_gradient_finite():
    dead = PARAMS | {"a": PARAMS["a"] * np.float32([0, 1e-20, 1e-11, 1])}
    assert np.isfinite(jax.grad(orthogonal_penalty)(dead, LAYERS, scale_free=True)["a"]).all()


def test_orthogonal_init_reaches_the_minimum_and_leaves_the_rest():
    model = nn.Sequential(
        [
            nn.Conv(16, (3, 3), 2, param_dtype=jnp.float16),
            nn.Conv(8, (3, 2), 2, kernel_dilation=(2, 1), feature_group_count=2),
            nn.ConvTranspose(6, (4, 4), (2, 2)),
            nn.Dense(3),
        ]
    )
    images = np.zeros((1, 16, 16, 3), np.float32)
    before, layers = jax.jit(model.init)(KEY, images)["params"], find_layers(model, images)
    after = orthogonal_init(KEY, before, layers)
    assert orthogonal_penalty(after, layers) == pytest.approx(layers.minimum, abs=1e-3) and layers.minimum == 4
    assert jax.tree.map(jax.typeof, after) == jax.tree.map(jax.typeof, before)
    assert_identical(after["layers_3"], before["layers_3"])


def test_orthogonal_init_takes_any_tree_and_draws_each_kernel_afresh():
    tree = {"equinox": eqx.nn.Conv2d(6, 4, 3, key=KEY), "stack": np.zeros((4, 2, 3, 6), np.float32), "act": nn.relu}
    layers = declare_layers(tree, {"equinox/weight": {}, "stack": {"layout": "ONWI"}}, layout="OIHW")
    after = orthogonal_init(KEY, tree, layers)
    assert reference_penalty(np.transpose(after["equinox"].weight, (2, 3, 1, 0)), (1, 1))[0] < 1e-9
    first, second = np.transpose(after["stack"], (1, 2, 3, 0))
    assert reference_penalty(first, (1,))[0] < 1e-9 and reference_penalty(second, (1,))[0] < 1e-9
    assert not np.allclose(first, second) and after["act"] is nn.relu
