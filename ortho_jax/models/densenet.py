"""DenseNet121 (Huang et al. 2017) as Keras builds it."""

from typing import ClassVar

from ortho_jax.models.network import Array, Builder, Network


class DenseNet121(Network):
    """Without `dense_connections`, each block sees only the block before it."""

    dense_connections: bool = True

    min_size: ClassVar[int] = 32
    norm_epsilon: ClassVar[float] = 1.001e-5
    stages = ("pool2_relu", "pool3_relu", "pool4_relu", "relu")

    def body(self, net: Builder, x: Array) -> Array:
        x = net.norm_relu(net.conv(x, "conv1_conv", 64, 7, 2, padding=3), "conv1_")
        x = net.max_pool(x, "pool1", padding=1)
        for stage, blocks in [(2, 6), (3, 12), (4, 24), (5, 16)]:
            for block in range(1, blocks + 1):
                name = f"conv{stage}_block{block}"
                y = net.conv(net.norm_relu(x, f"{name}_0_"), f"{name}_1_conv", 128)
                y = net.conv(net.norm_relu(y, f"{name}_1_"), f"{name}_2_conv", 32, 3)
                x = net.concat([x, y] if self.dense_connections else [y], f"{name}_concat")
            if stage < 5:
                x = net.conv(net.norm_relu(x, f"pool{stage}_"), f"pool{stage}_conv", 32 * 2**stage)
                x = net.tap(f"pool{stage}_pool", net.avg_pool(x, 2, 2))
        return net.global_pool(net.norm_relu(x, ""))
