"""What every built-in network shares: its settings, its named layers and its head."""

import collections
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from ortho_jax.errors import InputError
from ortho_jax.models import lowering
from ortho_jax.models.fusion import materialize
from ortho_jax.models.normalization import BatchNorm

Array = jax.Array
Padding = str | int


class Network(nn.Module):
    """An image classifier. A family supplies `body`; all layers lie flat under their names.

    Attributes:
      num_classes: outputs of the head.
      width: multiplies the number of channels in every layer.
      dtype: of the computation. Parameters, batch statistics and logits stay float32.
      norm_momentum: of batch norm's running averages.
    """

    num_classes: int = 10
    width: float = 1.0
    dtype: Any = jnp.float32
    norm_momentum: float = 0.9

    min_size: ClassVar[int] = 1
    norm_epsilon: ClassVar[float] = 1e-5
    # Layers that end a stage, shallow to deep. The default transfer recipe pools these.
    stages: ClassVar[tuple[str, ...]] = ()

    def body(self, net: "Builder", x: Array) -> Array:
        """Images to the vectors that the head classifies."""
        raise NotImplementedError

    @nn.nowrap
    def init(self, rngs: Any, *args: Any, **kwargs: Any) -> Any:
        """As `nn.Module.init`, but with one draw for all kernels, which compiles ten times as fast."""
        key = rngs["params"] if isinstance(rngs, Mapping) else rngs
        shapes = jax.eval_shape(lambda key: nn.Module.init(self, key, *args, **kwargs), key)
        leaves, structure = jax.tree.flatten_with_path(shapes)
        variables = tuple((path[-1].key, leaf.shape) for path, leaf in leaves)
        return jax.tree.unflatten(structure, _starting_values(key, variables))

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
        net = Builder(train, self.width, self.dtype, self.norm_momentum, self.norm_epsilon)
        features = net.tap("features", self.body(net, jnp.asarray(images, self.dtype)).astype(jnp.float32))
        head = nn.Dense(self.num_classes, kernel_init=nn.initializers.glorot_uniform(), name="predictions")
        net.tap("logits", head(features))
        return net.outputs


@functools.partial(jax.jit, static_argnums=1)
def _starting_values(key: Array, variables: tuple[tuple[str, tuple[int, ...]], ...]) -> list[Array]:
    """Glorot-uniform kernels, and batch norms that start as the identity."""
    sizes = [math.prod(shape) * (name == "kernel") for name, shape in variables]
    draws = lax.split(jax.random.uniform(key, (sum(sizes),), jnp.float32, -1, 1), sizes)
    return [
        draw.reshape(shape) * math.sqrt(6 / (math.prod(shape[:-2]) * sum(shape[-2:])))
        if name == "kernel"
        else jnp.full(shape, name in ("scale", "var"), jnp.float32)
        for (name, shape), draw in zip(variables, draws, strict=True)
    ]


class Builder:
    """Creates layers inside a compact module, with Keras's defaults, and records their outputs."""

    def __init__(self, train: bool, width: float, dtype: Any, momentum: float, epsilon: float) -> None:
        self.train, self.width, self.dtype = train, width, dtype
        self.momentum, self.epsilon = momentum, epsilon
        self.outputs: dict[str, Array] = collections.OrderedDict()  # JAX would sort a plain dict.

    def tap(self, name: str, x: Array) -> Array:
        self.outputs[name] = x
        return x

    def scaled(self, channels: int) -> int:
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
        """`channels` is a count at width 1, or an array whose channels to match."""
        layer = nn.Conv(
            self.scaled(channels) if isinstance(channels, int) else channels.shape[-1],
            (size, size) if isinstance(size, int) else size,
            stride,
            padding,
            use_bias=bias,
            dtype=self.dtype,
            kernel_init=nn.initializers.glorot_uniform(),
            conv_general_dilated=lowering.conv_general_dilated,
            name=name,
        )
        return self.tap(name, layer(x))

    def norm(self, x: Array, name: str, scale: bool = True) -> Array:
        layer = BatchNorm(
            not self.train, momentum=self.momentum, epsilon=self.epsilon, dtype=self.dtype, use_scale=scale, name=name
        )
        return self.tap(name, layer(x))

    def relu(self, x: Array, name: str) -> Array:
        return self.tap(name, materialize(nn.relu(x)))

    def norm_relu(self, x: Array, prefix: str) -> Array:
        return self.relu(self.norm(x, f"{prefix}bn"), f"{prefix}relu")

    def dense(self, x: Array, name: str, units: int) -> Array:
        init = nn.initializers.glorot_uniform()
        return self.tap(name, nn.Dense(self.scaled(units), dtype=self.dtype, kernel_init=init, name=name)(x))

    def dropout(self, x: Array, rate: float) -> Array:
        return nn.Dropout(rate, deterministic=not self.train)(x)

    def concat(self, parts: Sequence[Array], name: str) -> Array:
        return self.tap(name, materialize(jnp.concatenate(parts, axis=-1)))

    def subsample(self, x: Array, stride: int) -> Array:
        return x[:, ::stride, ::stride]

    def max_pool(self, x: Array, name: str, padding: int = 0) -> Array:
        """3x3 at stride 2. The padding is zeros, as in Keras; after a ReLU that equals none."""
        return self.tap(name, lowering.max_pool(x, padding))

    def add(self, x: Array, y: Array, name: str) -> Array:
        return self.tap(name, materialize(x + y))

    def avg_pool(self, x: Array, size: int, stride: int, padding: int = 0) -> Array:
        return lowering.avg_pool(x, size, stride, padding)

    def global_pool(self, x: Array) -> Array:
        return x.mean((1, 2))

    def flatten(self, x: Array) -> Array:
        return x.reshape(x.shape[0], -1)

    def response_norm(self, x: Array, name: str) -> Array:
        """Krizhevsky et al. 2012: x / (2 + 1e-4 * the sum of squares over 5 channels)^0.75."""
        squares = jnp.pad(x * x, [(0, 0), (0, 0), (0, 0), (2, 2)])
        energy = sum(squares[..., shift : shift + x.shape[-1]] for shift in range(5))
        inverse_root = lax.rsqrt(2 + 1e-4 * energy)
        return self.tap(name, x * inverse_root * jnp.sqrt(inverse_root))
