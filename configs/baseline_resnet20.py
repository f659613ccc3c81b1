"""ResNet20 without the penalty, and otherwise as in ocnn_resnet20.py.

python launch/train.py --config=configs/baseline_resnet20.py
"""

from ortho_jax.configs import ocnn_resnet20


def get_config():
    config = ocnn_resnet20.get_config()
    config.penalty.weight = 0.0
    return config
