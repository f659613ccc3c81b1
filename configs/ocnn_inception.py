"""InceptionV3 with the penalty on CIFAR-10: Chan 2023, section 3.2.3.

python launch/train.py --config=configs/ocnn_inception.py
"""

from ortho_jax.configs import ocnn_resnet


def get_config():
    config = ocnn_resnet.get_config()
    config.model.name = "inception_v3"
    config.data.image_size = 75  # The least that the network takes.
    return config
