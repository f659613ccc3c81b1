"""ResNet50V2 (He et al. 2016) as Keras builds it, and Plain50, the same without shortcuts."""

from typing import ClassVar

from ortho_jax.models.network import Array, Builder, Network


class ResNet50V2(Network):
    """Pre-activation bottlenecks. Unlike timm's, it strides in each stage's last block.

    Attributes:
      branch_gain: the starting scale of each block's last batch norm. Below 1 the blocks start
        close to their shortcuts, which speeds up a short training.
    """

    branch_gain: float = 1.0

    min_size: ClassVar[int] = 32
    norm_epsilon: ClassVar[float] = 1.001e-5
    stages = ("conv2_block3_preact_relu", "conv3_block4_preact_relu", "conv4_block6_preact_relu", "post_relu")
    shortcuts: ClassVar[bool] = True

    def body(self, net: Builder, x: Array) -> Array:
        x = net.conv(x, "conv1_conv", 64, 7, 2, padding=3, bias=True)
        x = net.max_pool(x, "pool1_pool", padding=1)
        for stage, channels, blocks in [(2, 64, 3), (3, 128, 4), (4, 256, 6), (5, 512, 3)]:
            for block in range(1, blocks + 1):
                stride = 2 if block == blocks and stage < 5 else 1
                x = self._block(net, x, f"conv{stage}_block{block}", channels, stride, block == 1)
        return net.global_pool(net.norm_relu(x, "post_"))

    def _block(self, net: Builder, x: Array, name: str, channels: int, stride: int, project: bool) -> Array:
        activated = net.norm_relu(x, f"{name}_preact_")
        y = net.norm_relu(net.conv(activated, f"{name}_1_conv", channels), f"{name}_1_")
        y = net.norm_relu(net.conv(y, f"{name}_2_conv", channels, 3, stride, padding=1), f"{name}_2_", self.branch_gain)
        y = net.conv(y, f"{name}_3_conv", 4 * channels, bias=True)
        if not self.shortcuts:
            return net.tap(f"{name}_out", y)
        if project:
            x = net.conv(activated, f"{name}_0_conv", 4 * channels, bias=True)
        return net.add(net.subsample(x, stride), y, f"{name}_out")


class Plain50(ResNet50V2):
    """ResNet50V2 without its shortcuts, projections included (Chan 2023, section 4.1)."""

    shortcuts: ClassVar[bool] = False
