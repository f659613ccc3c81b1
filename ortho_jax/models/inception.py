"""InceptionV3 and InceptionResNetV2 (Szegedy et al. 2016, 2017) as Keras builds them."""

import itertools
from collections.abc import Sequence
from typing import ClassVar

from ortho_jax.models.network import Array, Builder, Network

# (channels, size), or (channels, size, stride) for a convolution without padding.
Step = tuple[int, int | tuple[int, int]] | tuple[int, int, int]
ROW3, COLUMN3, ROW7, COLUMN7 = (1, 3), (3, 1), (1, 7), (7, 1)


def numbered(stem: str, index: int) -> str:
    """Keras's name for the layer of a kind that it creates `index`-th."""
    return f"{stem}_{index}" if index else stem


class _Chains:
    """Builds runs of convolution, batch norm and ReLU, numbered as Keras numbers unnamed layers."""

    def __init__(self, net: Builder, norm_scale: bool) -> None:
        self.net, self.norm_scale, self.counter = net, norm_scale, itertools.count()

    def __call__(self, x: Array, *steps: Step) -> Array:
        for channels, size, *stride in steps:
            index = next(self.counter)
            padding = "VALID" if stride else "SAME"
            x = self.net.conv(x, numbered("conv2d", index), channels, size, max(stride, default=1), padding)
            x = self.net.norm(x, numbered("batch_normalization", index), self.norm_scale)
            x = self.net.relu(x, numbered("activation", index))
        return x

    def branches(self, x: Array, *branches: Sequence[Step]) -> list[Array]:
        return [self(x, *steps) for steps in branches]

    def pooled(self, x: Array, channels: int) -> Array:
        return self(self.net.avg_pool(x, 3, 1, padding=1), (channels, 1))

    def stem(self, x: Array) -> Array:
        x = self.net.max_pool(self(x, (32, 3, 2), (32, 3, 1), (64, 3)), "max_pooling2d")
        return self.net.max_pool(self(x, (80, 1), (192, 3, 1)), "max_pooling2d_1")

    def reduction(self, x: Array, name: str, *branches: Sequence[Step]) -> Array:
        return self.net.concat([*self.branches(x, *branches), self.net.max_pool(x, f"{name}_pool")], name)


class _Inception(Network):
    # Keras's batch norms here have no scale; timm's weights come with one.
    norm_scale: bool = False

    min_size: ClassVar[int] = 75
    norm_epsilon: ClassVar[float] = 1e-3


class InceptionV3(_Inception):
    """Eleven mixed blocks."""

    stages = ("activation_4", "mixed2", "mixed7", "mixed10")

    def body(self, net: Builder, x: Array) -> Array:
        chain = _Chains(net, self.norm_scale)
        x = chain.stem(x)
        for index, pooled in enumerate([32, 64, 64]):
            parts = chain.branches(x, [(64, 1)], [(48, 1), (64, 5)], [(64, 1), (96, 3), (96, 3)])
            x = net.concat([*parts, chain.pooled(x, pooled)], f"mixed{index}")
        x = chain.reduction(x, "mixed3", [(384, 3, 2)], [(64, 1), (96, 3), (96, 3, 2)])
        for index, c in enumerate([128, 160, 160, 192], 4):
            parts = chain.branches(
                x,
                [(192, 1)],
                [(c, 1), (c, ROW7), (192, COLUMN7)],
                [(c, 1), (c, COLUMN7), (c, ROW7), (c, COLUMN7), (192, ROW7)],
            )
            x = net.concat([*parts, chain.pooled(x, 192)], f"mixed{index}")
        x = chain.reduction(x, "mixed8", [(192, 1), (320, 3, 2)], [(192, 1), (192, ROW7), (192, COLUMN7), (192, 3, 2)])
        for index in (9, 10):
            parts = [chain(x, (320, 1))]
            for trunk in ([(384, 1)], [(448, 1), (384, 3)]):
                parts += chain.branches(chain(x, *trunk), [(384, ROW3)], [(384, COLUMN3)])
            x = net.concat([*parts, chain.pooled(x, 192)], f"mixed{index}")
        return net.global_pool(x)


class InceptionResNetV2(_Inception):
    """Forty residual blocks of three kinds."""

    stages = ("activation_4", "block35_10_ac", "block17_20_ac", "conv_7b_ac")

    def body(self, net: Builder, x: Array) -> Array:
        chain = _Chains(net, self.norm_scale)

        def residuals(x: Array, kind: str, scales: Sequence[float], *branches: Sequence[Step]) -> Array:
            for index, scale in enumerate(scales, 1):
                name = f"{kind}_{index}"
                mixed = net.concat(chain.branches(x, *branches), f"{name}_mixed")
                x = net.tap(name, x + scale * net.conv(mixed, f"{name}_conv", x, bias=True))
                if name != "block8_10":
                    x = net.relu(x, f"{name}_ac")
            return x

        x = chain.stem(x)
        parts = chain.branches(x, [(96, 1)], [(48, 1), (64, 5)], [(64, 1), (96, 3), (96, 3)])
        x = net.concat([*parts, chain.pooled(x, 64)], "mixed_5b")
        x = residuals(x, "block35", [0.17] * 10, [(32, 1)], [(32, 1), (32, 3)], [(32, 1), (48, 3), (64, 3)])
        x = chain.reduction(x, "mixed_6a", [(384, 3, 2)], [(256, 1), (256, 3), (384, 3, 2)])
        x = residuals(x, "block17", [0.1] * 20, [(192, 1)], [(128, 1), (160, ROW7), (192, COLUMN7)])
        x = chain.reduction(
            x, "mixed_7a", [(256, 1), (384, 3, 2)], [(256, 1), (288, 3, 2)], [(256, 1), (288, 3), (320, 3, 2)]
        )
        x = residuals(x, "block8", [0.2] * 9 + [1.0], [(192, 1)], [(192, 1), (224, ROW3), (256, COLUMN3)])
        x = net.norm(net.conv(x, "conv_7b", 1536), "conv_7b_bn", self.norm_scale)
        return net.global_pool(net.relu(x, "conv_7b_ac"))
