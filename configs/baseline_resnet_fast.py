"""The fast recipe without the penalty, and otherwise as in ocnn_resnet_fast.py.

python launch/train.py --config=configs/baseline_resnet_fast.py
"""

from ortho_jax.configs import ocnn_resnet_fast


def get_config():
    config = ocnn_resnet_fast.get_config()
    config.penalty.weight = 0.0
    return config
