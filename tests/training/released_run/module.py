import flax.linen as nn


class Small(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, x, train):
        x = nn.relu(nn.BatchNorm(not train, momentum=0.5)(nn.Conv(4, (3, 3), 2, use_bias=False)(x)))
        return nn.Dense(self.num_classes)(x.reshape(len(x), -1))
