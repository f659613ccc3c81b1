"""ResNet50V2 with the penalty on CIFAR-10: Chan 2023, section 3.2.3, whose protocol the defaults follow.

python launch/train.py --config=configs/ocnn_resnet.py
"""

from ortho_jax.training import default_config


def get_config():
    config = default_config()
    config.model.name = "resnet50v2"
    config.model.options.norm_momentum = 0.99  # As in Keras.
    config.penalty.weight = 0.01
    return config
