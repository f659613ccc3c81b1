"""What every built-in network shares: its settings, its named layers and its head."""

import collections
import functools
from collections.abc import Sequence
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from ortho_jax.errors import InputError
from ortho_jax.models import cpu, glorot

Array = jax.Array
Padding = str | int


class Network(nn.Module):
    """An image classifier. A family supplies `body`; all layers lie flat under their names.

    Attributes:
      num_classes: outputs of the head.
      width: multiplies the number of channels in every layer.
      dtype: of the computation. Parameters, batch statistics and logits stay float32.
      norm_momentum: of batch norm's running averages.
      early_head: whether the head classifies statistics of the maps of every stage but the last,
        instead of the last layer's output. On a few hundred medical images those transfer better.
      direct_convolutions: on the CPU, whether the forward pass keeps XLA's own convolution for windows on all but
        tiny maps. That compiles sooner but takes one core, so it suits batches that run side by side on threads.
    """

    num_classes: int = 10
    width: float = 1.0
    dtype: Any = jnp.float32
    norm_momentum: float = 0.9
    early_head: bool = False
    direct_convolutions: bool = False

    min_size: ClassVar[int] = 1
    norm_epsilon: ClassVar[float] = 1e-5
    # Layers that end a stage, shallow to deep. The default transfer recipe pools these.
    stages: ClassVar[tuple[str, ...]] = ()

    def body(self, net: Builder, x: Array) -> Array:
        """Images to the vectors that the head classifies."""
        raise NotImplementedError

    @nn.nowrap
    def init(self, rngs: Any, *args: Any, **kwargs: Any) -> Any:
        """As `nn.Module.init`, but the builder's kernels share one random draw, which compiles ten times as fast."""

        def initialize(rngs: Any) -> Any:
            return glorot.with_one_draw(lambda: nn.Module.init(self, rngs, *args, **kwargs), rngs)

        return jax.jit(initialize)(rngs)

    def __call__(self, images: Array, train: bool = False) -> Array:
        """Logits for images of shape `(batch, height, width, channels)`."""
        return self.activations(images, train)["logits"]

    @nn.compact
    def activations(self, images: Array, train: bool = False) -> dict[str, Array]:
        """Every named layer's output in order, ending in "features" and "logits"."""
        if images.ndim != 4:
            raise InputError(f"Images have shape (batch, height, width, channels); got {images.shape}.")
        if min(images.shape[1:3]) < self.min_size:
            raise InputError(
                f"{type(self).__name__} needs images of at least {self.min_size}x{self.min_size} px; "
                f"got {images.shape[1]}x{images.shape[2]}."
            )
        # Initialising needs only the layers' shapes, and the plain forms are traced sooner.
        fast_cpu = cpu.applies_to(images) and not self.is_initializing()
        net = Builder(
            train, self.width, self.dtype, self.norm_momentum, self.norm_epsilon, fast_cpu, self.direct_convolutions
        )
        features = self.body(net, jnp.asarray(images, self.dtype))
        if self.early_head:
            features = jnp.concatenate([_root_statistics(net.outputs[stage]) for stage in self.stages[:-1]], axis=1)
        features = net.tap("features", features.astype(jnp.float32))
        head = nn.Dense(self.num_classes, kernel_init=glorot.UNIFORM, name="predictions")
        net.tap("logits", head(features))
        return net.outputs


def centre_of(maps: Any) -> Any:
    """Returns the middle half of the rows and of the columns of maps `(batch, height, width, channels)`."""
    _, height, width, _ = maps.shape
    return maps[:, height // 4 : height - height // 4, width // 4 : width - width // 4]


def _root_statistics(maps: Array) -> Array:
    """Returns the square roots of each map's mean, deviation and central mean, with gradients that stay finite at 0."""
    maps = maps.astype(jnp.float32)
    deviations = jnp.sqrt(maps.var((1, 2)) + 1e-6)
    statistics = jnp.concatenate([maps.mean((1, 2)), deviations, centre_of(maps).mean((1, 2))], axis=1)
    return statistics * lax.rsqrt(jnp.abs(statistics) + 1e-3)


class Builder:
    """Creates layers inside a compact module, with Keras's defaults, and records their outputs by name.

    Attributes:
      train: whether batch norm and dropout are in training mode.
      fast_cpu: whether to use the forms in `models.cpu`.
      direct: as `Network.direct_convolutions`.
      outputs: each named layer's output so far, in order.
    """

    def __init__(
        self,
        train: bool,
        width: float,
        dtype: Any,
        momentum: float,
        epsilon: float,
        fast_cpu: bool = False,
        direct: bool = False,
    ) -> None:
        self.train, self.width, self.dtype = train, width, dtype
        self.momentum, self.epsilon = momentum, epsilon
        self.fast_cpu, self.direct = fast_cpu, direct
        self.outputs: dict[str, Array] = collections.OrderedDict()  # JAX would sort a plain dict.

    def tap(self, name: str, x: Array) -> Array:
        """Records `x` as the output of the layer `name`, and returns it."""
        self.outputs[name] = x
        return x

    def scaled(self, channels: int) -> int:
        """Returns a number of channels at the network's width."""
        return max(1, round(channels * self.width))

    def conv(
        self,
        x: Array,
        name: str,
        channels: int | Array,
        size: int | tuple[int, int] = 1,
        stride: int = 1,
        padding: Padding = "SAME",
        bias: bool = False,
    ) -> Array:
        """Applies a convolution. `channels` is a count at width 1, or an array whose channels to match."""
        on_cpu = functools.partial(cpu.conv_general_dilated, direct=self.direct)
        layer = nn.Conv(
            self.scaled(channels) if isinstance(channels, int) else channels.shape[-1],
            (size, size) if isinstance(size, int) else size,
            stride,
            padding,
            use_bias=bias,
            dtype=self.dtype,
            kernel_init=glorot.UNIFORM,
            conv_general_dilated=on_cpu if self.fast_cpu else None,
            name=name,
        )
        return self.tap(name, layer(x))

    def norm(self, x: Array, name: str, scale: bool = True, gain: float = 1.0) -> Array:
        """Applies batch norm, with or without a learnt scale. That starts at `gain`."""
        kind = cpu.BatchNorm if self.fast_cpu else nn.BatchNorm
        layer = kind(
            not self.train,
            momentum=self.momentum,
            epsilon=self.epsilon,
            dtype=self.dtype,
            use_scale=scale,
            scale_init=nn.initializers.constant(gain),
            name=name,
        )
        return self.tap(name, layer(x))

    def relu(self, x: Array, name: str) -> Array:
        """Applies ReLU."""
        return self.tap(name, self._computed_once(nn.relu(x)))

    def norm_relu(self, x: Array, prefix: str, gain: float = 1.0) -> Array:
        """Applies batch norm and ReLU, named `prefix` and then "bn" or "relu"."""
        return self.relu(self.norm(x, f"{prefix}bn", gain=gain), f"{prefix}relu")

    def dense(self, x: Array, name: str, units: int) -> Array:
        """Applies a dense layer that has this many units at width 1."""
        return self.tap(name, nn.Dense(self.scaled(units), dtype=self.dtype, kernel_init=glorot.UNIFORM, name=name)(x))

    def dropout(self, x: Array, rate: float) -> Array:
        """Drops this share of the values in training."""
        return nn.Dropout(rate, deterministic=not self.train)(x)

    def concat(self, parts: Sequence[Array], name: str) -> Array:
        """Joins the parts' channels."""
        return self.tap(name, self._computed_once(jnp.concatenate(parts, axis=-1)))

    def add(self, x: Array, y: Array, name: str) -> Array:
        """Adds a shortcut to a block's output."""
        return self.tap(name, self._computed_once(x + y))

    def subsample(self, x: Array, stride: int) -> Array:
        """Keeps every `stride`-th row and column."""
        return x[:, ::stride, ::stride]

    def max_pool(self, x: Array, name: str, padding: int = 0) -> Array:
        """Takes 3x3 maxima at stride 2. The padding is zeros, as in Keras; after a ReLU that equals none."""
        x = jnp.pad(x, [(0, 0), (padding, padding), (padding, padding), (0, 0)])
        return self.tap(name, cpu.max_pool(x) if self.fast_cpu else nn.max_pool(x, (3, 3), (2, 2)))

    def avg_pool(self, x: Array, size: int, stride: int, padding: int = 0) -> Array:
        """Averages windows. As in Keras, padding does not count towards the average."""
        window, strides, pads = (size, size), (stride, stride), ((padding, padding),) * 2
        if self.fast_cpu:
            return cpu.avg_pool(x, window, strides, pads)
        return nn.avg_pool(x, window, strides, pads, count_include_pad=False).astype(x.dtype)

    def global_pool(self, x: Array) -> Array:
        """Averages each map."""
        return x.mean((1, 2))

    def flatten(self, x: Array) -> Array:
        """Turns each image's maps into one vector."""
        return x.reshape(x.shape[0], -1)

    def response_norm(self, x: Array, name: str) -> Array:
        """Returns x / (2 + 1e-4 * the sum of squares over 5 channels)^0.75, as in Krizhevsky et al. 2012."""
        squares = jnp.pad(x * x, [(0, 0), (0, 0), (0, 0), (2, 2)])
        energy = sum(squares[..., shift : shift + x.shape[-1]] for shift in range(5))
        inverse_root = lax.rsqrt(2 + 1e-4 * energy)
        return self.tap(name, x * inverse_root * jnp.sqrt(inverse_root))

    def _computed_once(self, x: Array) -> Array:
        return cpu.materialize(x) if self.fast_cpu else x
