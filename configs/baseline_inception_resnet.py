"""InceptionResNetV2 without the penalty, and otherwise as in ocnn_inception_resnet.py.

python launch/train.py --config=configs/baseline_inception_resnet.py
"""

from ortho_jax.configs import ocnn_inception_resnet


def get_config():
    config = ocnn_inception_resnet.get_config()
    config.penalty.weight = 0.0
    return config
