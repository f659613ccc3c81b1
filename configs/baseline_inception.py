"""InceptionV3 without the penalty, and otherwise as in ocnn_inception.py.

python launch/train.py --config=configs/baseline_inception.py
"""

from ortho_jax.configs import ocnn_inception


def get_config():
    config = ocnn_inception.get_config()
    config.penalty.weight = 0.0
    return config
