import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_close, dense_operator, random_kernel, reference_penalty

import ortho_jax
from ortho_jax import InputError, kernel_penalty, orthogonal_kernel_init, self_convolution

METHODS = ["auto", "conv", "fourier"]
# Shape, strides, dilation, groups.
CASES = [
    ((3, 3, 48, 48), (1, 1), (1, 1), 1),
    ((3, 3, 2, 9), (1, 1), (1, 1), 1),
    ((1, 1, 4, 9), (2, 2), (1, 1), 1),
    ((7, 7, 3, 16), (2, 2), (1, 1), 1),
    ((11, 11, 1, 4), (4, 4), (1, 1), 1),
    ((1, 7, 5, 4), (1, 1), (1, 1), 1),
    ((4, 2, 3, 6), (3, 1), (2, 3), 2),
    ((3, 3, 1, 6), (2, 2), (2, 1), 6),
    ((9, 3, 4), (1,), (1,), 1),
    ((3, 3, 3, 4, 5), (1, 2, 1), (1, 1, 1), 1),
    ((2, 2, 2, 4, 3), (1, 1, 1), (1, 1, 1), 1),
]


def value_and_gradient(kernel, strides, dilation, groups, method="auto"):
    return jax.jit(
        jax.value_and_grad(lambda k: kernel_penalty(k, strides, dilation=dilation, groups=groups, method=method))
    )(kernel)


@st.composite
def geometries(draw):
    rank = draw(st.integers(1, 3))
    axes = st.lists(st.integers(1, 5 - rank), min_size=rank, max_size=rank).map(tuple)
    groups = draw(st.integers(1, 2))
    shape = (*draw(axes), draw(st.integers(1, 3)), groups * draw(st.integers(1, 4)))
    return shape, draw(axes), draw(axes), groups


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("case", CASES, ids=str)
def test_matches_float64_reference(case, method, strict):
    kernel = random_kernel(case[0])
    for actual, expected in zip(
        value_and_gradient(kernel, *case[1:], method), reference_penalty(kernel, *case[1:]), strict=True
    ):
        assert_close(actual, expected)


@given(geometries())
def test_equals_the_dense_operators_distance_from_orthogonality(geometry):
    shape, strides, dilation, groups = geometry
    kernel = random_kernel(shape)
    outputs = [-(-(2 * (k - 1) * d + 1) // s) for k, s, d in zip(shape, strides, dilation, strict=False)]
    matrix = dense_operator(kernel, strides, dilation, groups, outputs)
    value, gradient = value_and_gradient(kernel, strides, dilation, groups)
    assert_close(value, np.sum((matrix @ matrix.T - np.eye(len(matrix))) ** 2) / np.prod(outputs))
    assert_close(gradient, reference_penalty(kernel, strides, dilation, groups)[1])


@given(geometries())
def test_initializer_starts_at_the_minimum(geometry):
    shape, strides, dilation, groups = geometry
    kernel = orthogonal_kernel_init(strides, dilation=dilation, groups=groups)(jax.random.key(0), shape)
    spec = {"k": {"strides": strides, "dilation": dilation, "groups": groups}}
    layers = ortho_jax.declare_layers({"k": kernel}, spec, layout="S" * len(strides) + "IO")
    value, gradient = reference_penalty(kernel, strides, dilation, groups)
    assert value == pytest.approx(layers.minimum, abs=1e-5)
    assert np.abs(gradient).max() < 1e-5
    assert reference_penalty(random_kernel(shape), strides, dilation, groups)[0] >= layers.minimum


def test_self_convolution_follows_its_formula():
    kernel = random_kernel((5, 2, 3))
    padded = np.pad(kernel, [(4, 4), (0, 0), (0, 0)])
    expected = [np.einsum("tci,tcj->ij", padded[start : start + 5], kernel) for start in range(0, 9, 2)]
    assert_close(self_convolution(kernel, 2), expected)


def test_explicit_padding_counts_only_its_lags():
    kernel = random_kernel((3, 3, 2, 5))

    def by_definition(kernel):
        return jnp.sum(self_convolution(kernel, padding=1).at[1, 1].add(-jnp.eye(5)) ** 2)

    actual = jax.value_and_grad(lambda k: kernel_penalty(k, padding=1))(kernel)
    jax.tree.map(assert_close, actual, jax.value_and_grad(by_definition)(kernel))
    assert actual[0] < kernel_penalty(kernel)


@pytest.mark.parametrize("method", METHODS)
def test_finite_at_orthogonal_and_zero_kernels(method):
    identity = np.zeros((3, 3, 4, 4), np.float32)
    identity[1, 1] = np.eye(4)
    for kernel, expected in ((identity, 0), (0 * identity, 4)):
        value, gradient = value_and_gradient(kernel, 1, 1, 1, method)
        assert value == pytest.approx(expected, abs=1e-5)
        assert np.abs(gradient).max() < 1e-5


def test_transformations():
    kernels = np.stack([random_kernel((3, 3, 3, 4), seed) for seed in range(4)])
    values, gradients = map(np.array, zip(*(reference_penalty(k, (1, 1)) for k in kernels), strict=True))
    for mapping in (jax.vmap, jax.pmap):
        jax.tree.map(assert_close, mapping(jax.value_and_grad(kernel_penalty))(kernels), (values, gradients))
    kernel, direction = kernels[:2]
    assert_close(jax.jvp(kernel_penalty, (kernel,), (kernel,))[1], np.sum(gradients[0] * kernel))
    ahead, behind = (reference_penalty(kernel + h * direction.astype(float), (1, 1))[1] for h in (1e-5, -1e-5))
    assert_close(jax.jvp(jax.grad(kernel_penalty), (kernel,), (direction,))[1], (ahead - behind) / 2e-5)


def test_bfloat16_parameters_are_summed_in_float32():
    kernel = jnp.asarray(random_kernel((3, 3, 8, 8)), jnp.bfloat16)
    value, gradient = value_and_gradient(kernel, 1, 1, 1)
    assert (value.dtype, gradient.dtype) == (jnp.float32, jnp.bfloat16)
    assert_close(value, reference_penalty(kernel, (1, 1))[0])


@pytest.mark.parametrize("shape", [(3, 3, 2, 5), (1, 1, 3, 7)])
def test_alternatives_match_numpy(shape):
    params = {"k": random_kernel(shape)}
    layers = ortho_jax.declare_layers(params, {"k": {}}, layout="HWIO")
    deviations = np.linalg.svdvals(params["k"].reshape(-1, shape[-1])) ** 2 - 1
    assert_close(ortho_jax.orthogonal_penalty(params, layers, criterion="kernel"), np.sum(deviations**2))
    assert_close(ortho_jax.orthogonal_penalty(params, layers, criterion="srip"), np.abs(deviations).max(), 1e-2)
    identity = {"k": np.eye(np.prod(shape[:-1]), shape[-1], dtype=np.float32).reshape(shape)}
    assert np.isfinite(jax.grad(ortho_jax.orthogonal_penalty)(identity, layers, criterion="srip")["k"]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strides": 0}, "strides"),
        ({"strides": (1, 1, 1)}, "strides"),
        ({"dilation": 1.5}, "dilation"),
        ({"groups": 3}, "3 groups"),
        ({"method": "fast"}, "Known: auto, conv"),
        ({"strides": 2, "padding": 1}, "multiple of the stride"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(InputError, match=message):
        kernel_penalty(np.ones((3, 3, 2, 4)), **options)
