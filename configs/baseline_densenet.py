"""DenseNet121 without the penalty, and otherwise as in ocnn_densenet.py.

python launch/train.py --config=configs/baseline_densenet.py
"""

from ortho_jax.configs import ocnn_densenet


def get_config():
    config = ocnn_densenet.get_config()
    config.penalty.weight = 0.0
    return config
