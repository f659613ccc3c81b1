"""AlexNet (Krizhevsky et al. 2012) and ZFNet (Zeiler and Fergus 2014), as Akbar et al. vary them."""

from typing import ClassVar

from ortho_jax.models.network import Array, Builder, Network
from ortho_jax.models.transition import transition


class AlexNet(Network):
    """Five convolutions and two hidden dense layers, with no regulariser unless asked for.

    Attributes:
      transition: puts a transition module before the first dense layer.
      transition_pooling: whether that module averages its maps.
      dropout: the rate after each hidden dense layer; the paper compares 0.5.
      local_response_norm: normalises across channels after each max-pooling.
    """

    transition: bool = False
    transition_pooling: bool = True
    dropout: float = 0.0
    local_response_norm: bool = False

    min_size: ClassVar[int] = 63
    stages = ("relu1", "relu2", "relu4", "relu5")
    # (size, stride, padding) of the first two convolutions.
    opening: ClassVar[tuple[tuple[int, int, int], ...]] = ((11, 4, 2), (5, 1, 2))
    transition_filters: ClassVar[int] = 1024

    def body(self, net: Builder, x: Array) -> Array:
        plan = zip((96, 256, 384, 384, 256), (*self.opening, *[(3, 1, 1)] * 3), strict=True)
        for index, (channels, (size, stride, padding)) in enumerate(plan, 1):
            x = net.relu(net.conv(x, f"conv{index}", channels, size, stride, padding, bias=True), f"relu{index}")
            if index in (1, 2, 5):
                x = net.max_pool(x, f"pool{index}")
                if self.local_response_norm:
                    x = net.response_norm(x, f"norm{index}")
        if self.transition:
            x = transition(net, x, self.transition_filters, self.transition_pooling)
        else:
            x = net.flatten(x)
        for index in (6, 7):
            x = net.dropout(net.relu(net.dense(x, f"fc{index}", 4096), f"relu{index}"), self.dropout)
        return x


class ZFNet(AlexNet):
    """AlexNet with a finer first convolution and a strided second one."""

    opening = ((7, 2, 2), (5, 2, 1))
    transition_filters = 2048
