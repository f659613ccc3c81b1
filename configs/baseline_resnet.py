"""ResNet50V2 without the penalty, and otherwise as in ocnn_resnet.py.

python launch/train.py --config=configs/baseline_resnet.py
"""

from ortho_jax.configs import ocnn_resnet


def get_config():
    config = ocnn_resnet.get_config()
    config.penalty.weight = 0.0
    return config
