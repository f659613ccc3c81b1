import functools

import equinox as eqx
import flax.linen as nn
import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from support import assert_close, random_kernel, reference_penalty

import ortho_jax
from ortho_jax import InputError, declare_layers, find_layers, layer_penalties, orthogonal_penalty
from ortho_jax.penalty.tree import share_out

KEY = jax.random.key(0)
IMAGES = np.ones((2, 8, 8, 4), np.float32)


class Cell(nn.Module):
    @nn.compact
    def __call__(self, x, _):
        return nn.Conv(4, (3, 3), name="conv")(x), None


def scanned(axis):
    return nn.scan(Cell, variable_axes={"params": axis}, split_rngs={"params": True}, length=3)


class Zoo(nn.Module):
    @nn.compact
    def __call__(self, x, mode, *, train):
        shared = nn.Conv(4, (3, 3), name="shared")
        x = shared(shared(x))
        x = nn.Conv(4, (3, 3), kernel_dilation=2, feature_group_count=4, name="depthwise")(x)
        x = nn.remat(nn.Conv)(4, (3, 2), (2, 1), name="remat")(x)
        x, _ = scanned(0)(name="scan")(x, None)
        boxed = nn.with_partitioning(nn.initializers.lecun_normal(), (None, None, None, "model"))
        x = nn.ConvTranspose(6, (4, 4), (2, 2), kernel_init=boxed, name="up")(x)
        x = nn.Dropout(0.5, deterministic=not train)(x)
        x = nn.MultiHeadDotProductAttention(2, name="attention")(x.reshape(2, -1, 6)) if mode == "attend" else x
        return nn.Dense(3, name="head")(x)


@pytest.fixture(scope="module")
def zoo():
    params = jax.jit(lambda: Zoo().init(KEY, IMAGES, "attend", train=False))()["params"]
    return params, find_layers(Zoo(), jax.ShapeDtypeStruct(IMAGES.shape, jnp.float32), "attend", train=True)


def test_finds_every_kind_of_linen_convolution_once(zoo):
    params, layers = zoo
    plain = nn.unbox(params)
    expected = {
        "shared": reference_penalty(plain["shared"]["kernel"], (1, 1))[0],
        "depthwise": reference_penalty(plain["depthwise"]["kernel"], (1, 1), (2, 2), 4)[0],
        "remat": reference_penalty(plain["remat"]["kernel"], (2, 1))[0],
        "scan/conv": sum(reference_penalty(kernel, (1, 1))[0] for kernel in plain["scan"]["conv"]["kernel"]),
        "up": reference_penalty(plain["up"]["kernel"].swapaxes(2, 3), (2, 2))[0],
    }
    assert len(layers) == 5 and hash(layers) == hash(find_layers(Zoo(), IMAGES, "attend", train=False))
    for tree in (params, plain, {"params": params}):
        assert layer_penalties(tree, layers) == pytest.approx(expected, rel=1e-5)
    assert_close(jax.jit(orthogonal_penalty)(params, layers), sum(expected.values()))
    assert f"{expected['remat']:.4g}" in ortho_jax.penalty_table(params, layers)


def test_patterns_and_dense_layers():
    find = functools.partial(find_layers, Zoo(), IMAGES, "attend", train=False)
    assert [layer.name for layer in find(include=["s*", "up"], exclude="shared")] == ["scan/conv", "up"]
    assert [layer.name for layer in find(dense=True)][5:] == ["head"]
    for option in ("include", "exclude"):
        with pytest.raises(InputError, match="'shard' matches none"):
            find(**{option: "shard"})


class RawConv(nn.Module):
    @nn.compact
    def __call__(self, x):
        weights = self.param("w", nn.initializers.ones, (3, 3, 4, 4))
        return jax.lax.conv_general_dilated(x, weights, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))


class BorrowedKernel(nn.Module):
    """Stores its kernel flat, and has another module convolve with it."""

    @nn.compact
    def __call__(self, x):
        flat, inner = self.param("w", nn.initializers.ones, (36, 4)), nn.Conv(4, (3, 3), use_bias=False, parent=None)
        return inner.apply({"params": {"kernel": flat.reshape(3, 3, 4, 4)}}, x)


class StandardisedConv(nn.Conv):
    def param(self, *args, **kwargs):
        value = super().param(*args, **kwargs)
        return value - value.mean()


@pytest.mark.parametrize(
    ("odd", "reason"),
    [
        (lambda x: BorrowedKernel(name="odd")(x), "custom module"),
        (lambda x: nn.jit(RawConv)(name="odd")(x), "custom module"),
        (lambda x: StandardisedConv(4, (3, 3), name="odd")(x), "normalised"),
        (lambda x: RawConv(name="odd")(x), "custom module"),
        (lambda x: nn.ConvLocal(4, (3, 3), name="odd")(x), "share its weights"),
        (lambda x: nn.Conv(4, (3, 3), mask=np.ones((3, 3, 4, 4)), name="odd")(x), "masked"),
        (lambda x: nn.WeightNorm(nn.Conv(4, (3, 3), name="odd"))(x), "normalised"),
        (lambda x: nn.Conv(4, (3, 3), padding=1, input_dilation=2, name="odd")(x), "dilates its input"),
        (lambda x: scanned(1)(name="odd")(x, None)[0], "first axis"),
    ],
)
def test_a_convolution_that_cannot_be_handled_is_an_error(odd, reason):
    class Model(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.Conv(4, (1, 1), name="fine")(odd(x))

    with pytest.raises(InputError, match=reason):
        find_layers(Model(), IMAGES)
    assert [layer.name for layer in find_layers(Model(), IMAGES, exclude="odd")] == ["fine"]


def test_jitted_modules_are_found_although_their_traces_are_cached():
    jitted = nn.jit(Cell)

    class Model(nn.Module):
        @nn.compact
        def __call__(self, x):
            return jitted(name="b")(*jitted(name="a")(x, None))

    Model().init(KEY, IMAGES)
    assert [layer.name for layer in find_layers(Model(), IMAGES)] == ["a/conv", "b/conv"]


@pytest.mark.parametrize("groups", [1, 2])
def test_declared_transposed_convolutions_match_their_operator(groups):
    model = eqx.nn.ConvTranspose1d(4, 6, 4, stride=2, groups=groups, use_bias=False, key=KEY)
    operator = np.array(jax.jacfwd(model)(jnp.zeros((4, 9)))).reshape(-1, 4, 9)
    residual = np.einsum("oc,odn->cdn", operator[:, :, 4], operator)
    residual[:, :, 4] -= np.eye(4)
    settings = {"*": {"strides": 2, "groups": groups}, "weight": {"transposed": True}}
    assert_close(orthogonal_penalty(model, declare_layers(model, settings, layout="OIH")), np.sum(residual**2))


def test_transposed_kernels_start_at_the_minimum():
    model = nn.ConvTranspose(2, (4, 4), (2, 2), kernel_init=ortho_jax.orthogonal_kernel_init(2, transposed=True))
    assert orthogonal_penalty(model.init(KEY, IMAGES), find_layers(model, IMAGES)) < 1e-9


def test_found_and_declared_layers_add_up():
    model = nn.Sequential([nn.Conv(4, (1, 1)), RawConv()])
    params = model.init(KEY, IMAGES)["params"]
    declared = declare_layers(params, {"layers_1/w": {}}, layout="HWIO")
    layers = find_layers(model, IMAGES, exclude="layers_1") + declared + declared
    assert [layer.path for layer in layers] == ["layers_0/kernel", "layers_1/w"]
    with pytest.raises(InputError, match="Known: strides"):
        declare_layers(params, {"layers_1/w": {"stride": 2}}, layout="HWIO")


def test_parameters_of_another_model_are_refused(zoo):
    params, layers = zoo
    with pytest.raises(InputError, match="lack up/kernel"):
        orthogonal_penalty({name: value for name, value in params.items() if name != "up"}, layers)
    with pytest.raises(InputError, match="shared/kernel has shape"):
        orthogonal_penalty(params | {"shared": params["remat"]}, layers)


def test_nnx(nnx):
    class Model(nnx.Module):
        def __init__(self, rngs):
            self.down = self.tied = nnx.Conv(4, 6, (3, 3), 2, rngs=rngs)
            self.blocks = nnx.List([nnx.ConvTranspose(6, 2, (3, 3), 2, rngs=rngs), nnx.Linear(2, 2, rngs=rngs)])
            self.stack = nnx.vmap(lambda key: nnx.Conv(2, 2, 3, rngs=nnx.Rngs(key)))(jax.random.split(KEY, 3))
            self.attention = nnx.MultiHeadAttention(2, 4, rngs=rngs)

    model = Model(nnx.Rngs(0))
    layers = find_layers(model)
    down, gradient = reference_penalty(model.down.kernel[...], (2, 2))
    expected = {
        "down": down,
        "blocks/0": reference_penalty(model.blocks[0].kernel[...].swapaxes(2, 3), (2, 2))[0],
        "stack": sum(reference_penalty(kernel, (1,))[0] for kernel in model.stack.kernel[...]),
    }
    for tree in (model, nnx.state(model, nnx.Param)):
        assert layer_penalties(tree, layers) == pytest.approx(expected, rel=1e-5)
    assert_close(nnx.grad(orthogonal_penalty)(model, layers)["down"]["kernel"][...], gradient)
    with pytest.raises(InputError, match="got exlude"):
        find_layers(model, exlude="down")
    model.raw = nnx.List([nnx.Param(jnp.ones((3, 3, 2, 2)))])
    model.scaled = nnx.WeightNorm(nnx.Sequential(nnx.Conv(2, 2, 3, rngs=nnx.Rngs(0))), rngs=nnx.Rngs(0))
    with pytest.raises(InputError, match=r"raw/0 is in a custom module.*normalised"):
        find_layers(model)


def test_equinox_and_haiku():
    model = eqx.nn.Sequential([eqx.nn.Conv2d(4, 6, 3, stride=2, groups=2, key=KEY), eqx.nn.Lambda(jax.nn.relu)])
    layers = declare_layers(model, {"layers/0/weight": {"strides": 2, "groups": 2}}, layout="OIHW")
    value, gradient = reference_penalty(model.layers[0].weight.transpose(2, 3, 1, 0), (2, 2), groups=2)
    actual, gradients = eqx.filter_value_and_grad(orthogonal_penalty)(model, layers)
    assert_close(actual, value)
    assert_close(gradients.layers[0].weight.transpose(2, 3, 1, 0), gradient)

    params = hk.transform(lambda x: hk.Conv2D(5, 3, stride=2)(x)).init(KEY, IMAGES)
    layers = declare_layers(params, {"*/w": {"strides": 2}}, layout="HWIO")
    assert_close(orthogonal_penalty(params, layers), reference_penalty(params["conv2_d"]["w"], (2, 2))[0])
    with pytest.raises(InputError, match="does not fit the layout"):
        declare_layers(params, {"conv2_d": {}}, layout="HWIO")


@pytest.mark.parametrize("weight", [0.1, optax.linear_schedule(0.2, 0.0, 3)])
def test_optax_transform_gives_the_updates_of_the_loss_term(weight):
    model = nn.Conv(3, (3, 3))
    start, layers = model.init(KEY, IMAGES)["params"], find_layers(model, IMAGES)

    def run(optimizer, in_loss):
        @jax.jit
        def step(params, state, index):
            def loss(params):
                scale = in_loss * (weight(index) if callable(weight) else weight)
                return jnp.mean(model.apply({"params": params}, IMAGES) ** 2) + scale * orthogonal_penalty(
                    params, layers
                )

            updates, state = optimizer.update(jax.grad(loss)(params), state, params)
            return optax.apply_updates(params, updates), state

        params, state = start, optimizer.init(start)
        for index in range(3):
            params, state = step(params, state, index)
        return params["kernel"]

    chained = run(optax.chain(ortho_jax.add_orthogonal_penalty(weight, layers), optax.adam(0.01)), in_loss=0)
    assert_close(chained, run(optax.adam(0.01), in_loss=1))
    assert np.abs(chained - run(optax.adam(0.01), in_loss=0)).max() > 1e-3


def test_optax_transform_with_injected_weight_and_whole_variables():
    model = nn.Conv(3, (3, 3))
    variables, layers = model.init(KEY, IMAGES), find_layers(model, IMAGES)
    transform = optax.inject_hyperparams(ortho_jax.add_orthogonal_penalty)(weight=1.0, layers=layers)
    updates, _ = transform.update(optax.tree.zeros_like(variables["params"]), transform.init(variables), variables)
    assert_close(updates["kernel"], reference_penalty(variables["params"]["kernel"], (1, 1))[1])


@pytest.mark.parametrize("criterion", ["conv", "srip"])
def test_shares_under_shard_map_give_every_device_the_whole_gradient(criterion):
    params = {"a": random_kernel((3, 2, 4)), "b": random_kernel((1, 4, 3))}
    layers, mesh = declare_layers(params, {"*": {}}, layout="HIO"), Mesh(np.array(jax.devices()), ("i",))
    gradient = jax.grad(lambda p: jax.lax.psum(ortho_jax.penalty_share(p, layers, "i", criterion=criterion), "i"))
    actual = jax.jit(jax.shard_map(gradient, mesh=mesh, in_specs=P(), out_specs=P()))(params)
    for name, expected in jax.grad(orthogonal_penalty)(params, layers, criterion=criterion).items():
        for shard in actual[name].addressable_shards:
            assert_close(shard.data, expected, 1e-4)


def test_a_stack_sharded_by_layer(on_cpu):
    stack = random_kernel((4, 3, 2, 2))
    layers, mesh = declare_layers({"w": stack}, {"w": {}}, layout="NHIO"), jax.make_mesh((4,), ("i",))
    with jax.set_mesh(mesh):
        value = jax.jit(orthogonal_penalty)({"w": jax.device_put(stack, P("i"))}, layers)
    assert_close(value, sum(reference_penalty(kernel, (1,))[0] for kernel in stack))


def test_devices_share_the_penalty_out(zoo, on_cpu):
    params, layers = nn.unbox(zoo[0]), zoo[1]
    whole = jax.jit(jax.value_and_grad(orthogonal_penalty))(params, layers)
    share = jax.value_and_grad(lambda params, _: ortho_jax.penalty_share(params, layers, "i"))
    parts = jax.pmap(share, "i", in_axes=(None, 0))(params, np.arange(4))
    assert parts[0].min() > 0 and parts[0].max() < whole[0]
    jax.tree.map(lambda part, total: assert_close(np.sum(part, 0), total), parts, whole)


def test_work_per_device_falls_with_the_devices():
    model = ortho_jax.models.create("resnet50v2")
    images = jax.ShapeDtypeStruct((1, 32, 32, 3), jnp.float32)
    layers, shapes = find_layers(model, images), jax.eval_shape(model.init, KEY, images)

    def flops(share):
        return jax.jit(jax.grad(orthogonal_penalty)).lower(shapes, share).cost_analysis()["flops"]

    assert max(map(flops, share_out(layers, 4))) < 0.3 * flops(layers)


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_under_a_sharded_mesh(kind):
    model = nn.Sequential([nn.Conv(8, (3, 3), 2), nn.Conv(16, (1, 1)), nn.Conv(8, (5, 5))])
    params, layers = model.init(KEY, IMAGES)["params"], find_layers(model, IMAGES)
    expected = jax.value_and_grad(orthogonal_penalty)(params, layers)
    mesh = Mesh(np.array(jax.devices()), ("model",), axis_types=(getattr(jax.sharding.AxisType, kind),))
    sharded = jax.tree.map(lambda x: jax.device_put(x, NamedSharding(mesh, P(*[None] * (x.ndim - 1), "model"))), params)
    with jax.set_mesh(mesh):
        jax.tree.map(assert_close, jax.jit(jax.value_and_grad(orthogonal_penalty))(sharded, layers), expected)
    inside = jax.shard_map(
        lambda p: jax.value_and_grad(orthogonal_penalty)(p, layers), mesh=mesh, in_specs=P(), out_specs=P()
    )
    jax.tree.map(assert_close, jax.jit(inside)(params), expected)
