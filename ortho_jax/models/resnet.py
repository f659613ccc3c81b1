"""The original ResNets (He et al. 2015), with timm's layer names."""

from typing import ClassVar

from ortho_jax.models.network import Array, Builder, Network


class ResNet18(Network):
    """Two 3x3 convolutions to a block."""

    stages = ("layer1", "layer2", "layer3", "layer4")
    stem_output: ClassVar[str] = "maxpool"
    channels: ClassVar[tuple[int, ...]] = (64, 128, 256, 512)
    depths: ClassVar[tuple[int, ...]] = (2, 2, 2, 2)
    bottleneck: ClassVar[bool] = False

    def stem(self, net: Builder, x: Array) -> Array:
        """Returns the maps that enter the first stage, at a quarter of the image's side."""
        x = net.relu(net.norm(net.conv(x, "conv1", 64, 7, 2, padding=3), "bn1"), "act1")
        return net.max_pool(x, "maxpool", padding=1)

    def body(self, net: Builder, x: Array) -> Array:
        """Returns the global average of the last stage's maps."""
        x = self.stem(net, x)
        for stage, (channels, depth) in enumerate(zip(self.channels, self.depths, strict=True), 1):
            for block in range(depth):
                stride = 2 if block == 0 and stage > 1 else 1
                project = block == 0 and (stage > 1 or self.bottleneck)
                x = self._block(net, x, f"layer{stage}_{block}", channels, stride, project)
            net.tap(f"layer{stage}", x)
        return net.global_pool(x)

    def _block(self, net: Builder, x: Array, name: str, channels: int, stride: int, project: bool) -> Array:
        if self.bottleneck:
            plan = [(channels, 1, 1), (channels, 3, stride), (4 * channels, 1, 1)]
        else:
            plan = [(channels, 3, stride), (channels, 3, 1)]
        y = x
        for index, (outputs, size, step) in enumerate(plan, 1):
            y = net.conv(y, f"{name}_conv{index}", outputs, size, step, padding=size // 2)
            y = net.norm(y, f"{name}_bn{index}")
            if index < len(plan):
                y = net.relu(y, f"{name}_act{index}")
        if project:
            x = net.norm(net.conv(x, f"{name}_downsample_0", outputs, 1, stride), f"{name}_downsample_1")
        return net.relu(x + y, name)


class ResNet34(ResNet18):
    """ResNet18's blocks, as many as ResNet50 has."""

    depths = (3, 4, 6, 3)


class ResNet50(ResNet18):
    """Bottleneck blocks that stride in their 3x3 convolution."""

    depths = (3, 4, 6, 3)
    bottleneck = True


class ResNet26(ResNet50):
    """ResNet50's blocks, two to a stage."""

    depths = (2, 2, 2, 2)


class ResNet101(ResNet50):
    """ResNet50 with a longer third stage."""

    depths = (3, 4, 23, 3)


class ResNet152(ResNet50):
    """ResNet50 with longer second and third stages."""

    depths = (3, 8, 36, 3)


class ResNet20(ResNet18):
    """The small CIFAR-10 network, with projection shortcuts."""

    stages = ("layer1", "layer2", "layer3")  # type: ignore[assignment]
    stem_output = "act1"
    channels = (16, 32, 64)
    depths = (3, 3, 3)

    def stem(self, net: Builder, x: Array) -> Array:
        """Returns the maps that enter the first stage, at the image's full side."""
        return net.relu(net.norm(net.conv(x, "conv1", 16, 3), "bn1"), "act1")
