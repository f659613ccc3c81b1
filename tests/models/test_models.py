import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_close, random_kernel

from ortho_jax import InputError, find_layers, models, orthogonal_penalty
from ortho_jax.backbones.backbone import flatten, variable_shapes
from ortho_jax.models import cpu
from ortho_jax.models.cpu import BatchNorm, tiled
from ortho_jax.models.network import Builder

KEY = jax.random.key(0)


def images(size, batch=1):
    return jax.ShapeDtypeStruct((batch, size, size, 3), jnp.float32)


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def assert_same_with_gradients(ours, reference, *arguments):
    def run(function):
        output, pull_back = jax.vjp(function, *arguments)
        return output, pull_back(normal(*output.shape)), jax.jvp(function, arguments, arguments)[1]

    jax.tree.map(assert_close, jax.jit(lambda: run(ours))(), jax.jit(lambda: run(reference))())


@pytest.mark.parametrize(
    ("name", "values", "convolutions", "features"),
    [
        ("resnet50v2", 23_564_800, 53, 2048),
        ("densenet121", 7_037_504, 120, 1024),
        ("inception_v3", 21_802_784, 94, 2048),
        ("inception_resnet_v2", 54_336_736, 244, 1536),
        ("plain50", 23_564_800 - 2_772_736, 49, 2048),  # Less its four projections.
    ],
)
def test_published_counts(name, values, convolutions, features):
    shapes = variable_shapes(models.create(name), 75)
    assert sum(shape.size for path, shape in shapes.items() if "predictions" not in path) == values
    assert len(find_layers(models.create(name), images(75))) == convolutions
    assert shapes["params/predictions/kernel"].shape == (features, 10)


@pytest.mark.parametrize("name", models.MODELS)
def test_runs_at_its_stated_minimum_and_names_it(name):
    model = models.create(name, 3, width=0.125)
    names = models.layer_names(model, model.min_size)
    assert set(model.stages) < set(names) and names[-2:] == ["features", "logits"]
    with pytest.raises(InputError, match=f"at least {model.min_size}x"):
        jax.eval_shape(model.init, KEY, images(model.min_size - 1))


def test_bad_names_list_the_good_ones():
    with pytest.raises(InputError, match="resnet50v2, plain50"):
        models.create("resnet51")
    with pytest.raises(InputError, match=r"no field droput.*dropout"):
        models.create("alexnet", droput=0.5)


def test_init_draws_glorot_kernels_and_identity_norms():
    variables = flatten(models.create("resnet20").init(KEY, jnp.zeros((1, 8, 8, 3))))
    kernel, other = variables["params/layer3_1_conv1/kernel"], variables["params/layer3_1_conv2/kernel"]
    reference = nn.initializers.glorot_uniform()(KEY, kernel.shape)
    assert_close([kernel.std(), kernel.max()], [reference.std(), reference.max()], 0.01)
    assert abs(np.corrcoef(kernel.ravel(), other.ravel())[0, 1]) < 0.02
    starts = ["params/bn1/scale", "params/bn1/bias", "batch_stats/bn1/mean", "batch_stats/bn1/var"]
    assert [set(variables[path].tolist()) for path in starts] == [{1}, {0}, {0}, {1}]


def test_init_follows_the_initialisers_that_a_subclass_declares():
    class Own(models.Network):
        def body(self, net, x):
            x = nn.Conv(4, (3, 3), kernel_init=nn.initializers.constant(2), name="own")(net.conv(x, "built", 4, 3))
            return net.global_pool(x) * self.param("gain", nn.initializers.constant(3), (4,))

    params = Own().init(KEY, jnp.zeros((1, 8, 8, 3)))["params"]
    assert set(params["own"]["kernel"].ravel().tolist()) == {2} and params["gain"].tolist() == [3] * 4
    assert 0.1 < params["built"]["kernel"].std() < 0.25


def test_one_switch_turns_the_cpu_forms_off_and_changes_no_result(monkeypatch, on_cpu):
    model, x = models.create("resnet18", width=0.25), normal(4, 32, 32, 3)
    variables = model.init(KEY, x)

    def traced():
        return jax.jit(lambda v: model.apply(v, x, train=True, mutable=["batch_stats"])).trace(variables)

    fast = traced()
    monkeypatch.setenv("ORTHO_JAX_FAST_CPU", "0")
    plain = traced()
    assert "materialize" in str(fast.jaxpr) and "materialize" not in str(plain.jaxpr)
    assert str(plain.jaxpr).count("conv_general_dilated") == 20
    jax.tree.map(lambda a, b: assert_close(a, b, 1e-3), *(t.lower().compile()(variables) for t in (fast, plain)))


@given(
    st.tuples(st.integers(1, 9), st.integers(1, 9)),
    st.sampled_from([(1, 1), (3, 3), (1, 7), (5, 5), (2, 2)]),
    st.integers(1, 2),
    st.sampled_from([3, 16]),
    st.booleans(),
)
def test_cpu_convolutions_equal_lax(size, window, stride, channels, direct):
    def convolution(function):
        return lambda x, k: function(x, k, (stride, stride), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))

    ours = convolution(functools.partial(cpu.conv_general_dilated, direct=direct))
    reference = convolution(jax.lax.conv_general_dilated)
    assert_same_with_gradients(ours, reference, normal(2, *size, channels), random_kernel((*window, channels, 4)))


@pytest.mark.parametrize(
    ("window", "padding"), [((3, 3), "SAME"), ((3, 3), "VALID"), ((5, 5), "SAME"), ((1, 7), "SAME"), ((4, 2), "SAME")]
)
def test_winograd_equals_lax_in_both_modes(window, padding):
    x, kernel = normal(6, 13, 10, 16), random_kernel((*window, 16, 4))
    assert tiled.winograd_tile(len(x), window, (11, 8))
    ours, reference = (
        functools.partial(f, padding=padding, dimension_numbers=("NHWC", "HWIO", "NHWC"))
        for f in (cpu.conv_general_dilated, jax.lax.conv_general_dilated)
    )

    def with_tangent(function):
        return lambda *a: jnp.stack(jax.jvp(lambda x, k: function(x, k, (1, 1)), a, (x[::-1], kernel[::-1])))

    assert_same_with_gradients(with_tangent(ours), with_tangent(reference), x, kernel)
    x[-1] = np.nan  # Padding is gathered from the last image, and must not carry its values.
    assert np.isfinite(ours(x, kernel, (1, 1))[:-1]).all()


def test_models_map_over_examples_and_keep_residual_streams_linear():
    model = models.create("resnet20", width=0.5)
    x = normal(3, 16, 16, 3)
    variables = model.init(KEY, x)
    whole = jax.jit(model.apply).lower(variables, x).compile()
    assert_close(jax.jit(jax.vmap(lambda image: model.apply(variables, image[None])[0]))(x), whole(variables, x))
    assert whole.as_text().count(" maximum(") < 2 * 19  # It has 19 ReLUs.


@pytest.mark.parametrize("kind", [jax.sharding.AxisType.Explicit, jax.sharding.AxisType.Auto, "shard_map"])
def test_models_run_on_a_mesh(kind, on_cpu):
    model, x = models.create("alexnet", width=0.17), normal(8, 67, 67, 3)
    variables = model.init(KEY, x)

    def gradient(apply, x):
        if kind == jax.sharding.AxisType.Explicit:  # There, JAX cannot differentiate its own convolution.
            return jax.jit(apply)(variables, x)
        return jax.jit(jax.grad(lambda v, x: jnp.square(apply(v, x)).sum()))(variables, x)["params"]["conv2"]["kernel"]

    expected, apply = gradient(model.apply, x), model.apply
    if kind == "shard_map":
        kind, apply = (
            jax.sharding.AxisType.Auto,
            jax.shard_map(apply, in_specs=(jax.P(), jax.P("b")), out_specs=jax.P("b")),
        )
    with jax.set_mesh(jax.make_mesh((2,), ("b",), (kind,))):
        assert_close(gradient(apply, jax.device_put(x, jax.P("b"))), expected, 1e-4)


@pytest.mark.parametrize("size", [(7, 8), (3, 3)])
def test_cpu_max_pooling_equals_flax(size):
    x = normal(2, *size, 3)
    assert_same_with_gradients(cpu.max_pool, lambda x: nn.max_pool(x, (3, 3), (2, 2)), x)
    assert jax.grad(lambda x: cpu.max_pool(x).sum())(np.ones((1, 3, 3, 1), np.float32)).sum() == 1  # A tie.


@given(st.tuples(st.integers(3, 8), st.integers(3, 8)), st.integers(2, 3), st.integers(1, 4), st.integers(0, 1))
def test_cpu_average_pooling_equals_flax(size, window, stride, padding):
    geometry = (window, window), (stride, stride), ((padding, padding),) * 2
    assert_same_with_gradients(
        lambda x: cpu.avg_pool(x, *geometry),
        lambda x: nn.avg_pool(x, *geometry, count_include_pad=False),
        normal(2, *size, 3),
    )


def test_average_pooling_has_its_gradient_on_a_sharded_batch():
    geometry = (3, 3), (2, 2), ((1, 1), (1, 1))
    mesh = jax.make_mesh((2,), ("b",), (jax.sharding.AxisType.Auto,))
    ours = jax.shard_map(lambda x: cpu.avg_pool(x, *geometry), mesh=mesh, in_specs=jax.P("b"), out_specs=jax.P("b"))

    def gradient(pool):
        return jax.jit(jax.grad(lambda x: jnp.square(pool(x)).sum()))(normal(4, 7, 6, 3))

    assert_close(gradient(ours), gradient(lambda x: nn.avg_pool(x, *geometry, count_include_pad=False)))


@pytest.mark.parametrize("train", [True, False])
def test_batch_norm_equals_flax(train):
    stats = {"mean": normal(5), "var": 1 + normal(5) ** 2}

    def through(kind):
        def apply(x, scale, bias):
            variables = {"params": {"scale": scale, "bias": bias}, "batch_stats": stats}
            y, new = kind(not train, momentum=0.7).apply(variables, x, mutable=["batch_stats"])
            return jnp.concatenate([y.ravel(), *new["batch_stats"].values()])

        return apply

    assert_same_with_gradients(through(BatchNorm), through(nn.BatchNorm), 1 + normal(4, 3, 3, 5), normal(5), normal(5))
    assert np.isfinite(through(BatchNorm)(np.full((4, 9, 9, 5), 1000.1, np.float32), normal(5), normal(5))).all()


def test_response_norm_follows_its_formula():
    x = 50 * normal(1, 2, 2, 7)
    energy = np.stack([np.sum(x[..., max(0, c - 2) : c + 3] ** 2, -1) for c in range(7)], -1)
    assert_close(Builder(False, 1, jnp.float32, 0.9, 1e-5).response_norm(x, "n"), x / (2 + 1e-4 * energy) ** 0.75)


def test_transition_module_follows_the_paper():
    maps = normal(4, 6, 6, 3)
    vectors, variables = jax.jit(lambda: models.TransitionModule(5).init_with_output(KEY, maps))()
    vectors, _ = models.TransitionModule(5).apply(variables, maps, train=True, mutable=["batch_stats"])
    branches = []
    for size in (3, 5, 7):
        kernel = variables["params"][f"transition_{size}x{size}_conv"]["kernel"]
        y = np.asarray(
            jax.lax.conv_general_dilated(maps, kernel, (2, 2), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
        )
        branches.append(np.maximum((y - y.mean((0, 1, 2))) / np.sqrt(y.var((0, 1, 2)) + 1e-5), 0).mean((1, 2)))
    assert_close(vectors, np.concatenate(branches, 1))


@pytest.mark.parametrize(
    ("name", "options", "inputs"),
    [
        ("alexnet", {}, 6 * 6 * 256),
        ("alexnet", {"transition": True}, 3 * 1024),
        ("alexnet", {"transition": True, "transition_pooling": False}, 3 * 3 * 3 * 1024),
        ("zfnet", {"local_response_norm": True, "dropout": 0.5}, 6 * 6 * 256),
        ("zfnet", {"transition": True}, 3 * 2048),
    ],
)
def test_what_the_first_dense_layer_sees(name, options, inputs):
    assert variable_shapes(models.create(name, **options), 228)["params/fc6/kernel"].shape == (inputs, 4096)


def test_dropout_acts_only_in_training():
    model, x = models.create("alexnet", width=0.03, dropout=0.5), normal(2, 63, 63, 3)
    variables = model.init(KEY, x)
    run = jax.jit(lambda key, train: model.apply(variables, x, train=train, rngs={"dropout": key}), static_argnums=1)
    assert np.array_equal(run(KEY, False), run(jax.random.key(1), False))
    assert not np.array_equal(run(KEY, True), run(jax.random.key(1), True))


@pytest.mark.parametrize("name", models.MODELS)
def test_penalised_bfloat16_step_lowers_for_accelerators(name, monkeypatch):
    monkeypatch.setenv("ORTHO_JAX_FAST_CPU", "0")
    options = {"transition": True} if name in ("alexnet", "zfnet") else {}
    model, x = models.create(name, width=0.125, dtype=jnp.bfloat16, **options), images(75, batch=2)
    variables, layers = jax.eval_shape(model.init, KEY, x), find_layers(model, x)

    def loss(variables, x):
        logits, _ = model.apply(variables, x, train=True, mutable=["batch_stats"])
        return logits.sum() + orthogonal_penalty(variables, layers)

    exported = jax.export.export(jax.jit(jax.grad(loss)), platforms=["cuda", "tpu"])(variables, x)
    assert {aval.dtype for aval in exported.out_avals} == {np.dtype("float32")}
    assert "xbf16>" in exported.mlir_module()
    jax.clear_caches()  # They hold traces made for other backends.
