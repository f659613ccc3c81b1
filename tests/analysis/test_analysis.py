import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from support import TINY, assert_close, dense_operator, random_kernel

from ortho_jax import analysis, data, models
from ortho_jax.analysis.distributions import density
from ortho_jax.training import load_backbone

PAIRS = st.tuples(st.integers(1, 3), st.integers(1, 3))


def test_correlations_over_batches_equal_corrcoef(trained_run):
    backbone, images = load_backbone(trained_run, TINY), data.read("digits:345").images
    params = backbone.variables["params"]
    dead = params | {"second": {"kernel": params["second"]["kernel"] * (np.arange(8) != 2).astype(np.float32)}}
    backbone = dataclasses.replace(backbone, variables=backbone.variables | {"params": dead})
    maps = models.activations(backbone.model, backbone.variables, backbone.preprocessing(images), ["second_norm"])
    expected = np.corrcoef(np.delete(np.reshape(maps["second_norm"], (-1, 8)), 2, axis=1).T)
    actual = analysis.map_correlations(backbone, images, ["second_norm"])["second_norm"]
    assert len(images) > 512 and np.isnan(actual[2]).all()
    assert_close(np.delete(np.delete(actual, 2, 0), 2, 1), expected, 1e-4)
    summary = analysis.feature_similarity(backbone, images)["second"]
    assert summary.constant_maps == 1
    assert summary.mean == pytest.approx(np.abs(expected[np.triu_indices(7, 1)]).mean(), abs=1e-4)


@settings(max_examples=12)
@given(PAIRS, PAIRS, PAIRS, PAIRS, st.integers(1, 2))
def test_singular_values_equal_the_dense_operators(sizes, strides, dilation, outputs, groups):
    kernel = random_kernel((*sizes, 2, 3 * groups))
    expected = np.linalg.svdvals(dense_operator(kernel, strides, dilation, groups, outputs))
    actual = analysis.singular_values(kernel, strides, outputs=outputs, dilation=dilation, groups=groups)
    assert_close(np.pad(actual, (0, len(expected) - len(actual))), expected)


def test_density_equals_scipys_away_from_the_ends():
    values = np.random.default_rng(0).normal(size=500)
    grid, curve = density(values, -6, 6)
    assert_close(curve, stats.gaussian_kde(values)(grid), 0.02)


def test_the_features_that_differ_most_are_found():
    labels = np.arange(200) % 2
    features = np.random.default_rng(0).normal(size=(200, 20))
    features[:, [7, 3]] += labels[:, None] * [5, -3]
    densities = analysis.class_densities(features, labels, ["a", "b"])
    assert list(densities)[2:4] == ["feature 7", "feature 3"] and len(densities) == 7
    grid, curve = densities["feature 7"]["b"]
    assert np.average(grid, weights=curve) == pytest.approx(5, abs=0.3)
