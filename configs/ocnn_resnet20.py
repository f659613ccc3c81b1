"""A small OCNN on CIFAR-10, with a schedule short enough for a laptop.

python launch/train.py --config=configs/ocnn_resnet20.py
"""

from ortho_jax.training import default_config


def get_config():
    config = default_config()
    config.model.name = "resnet20"
    config.batch_size = 128
    config.num_epochs = 9
    config.optimizer.learning_rate = 3e-3
    config.optimizer.decay_epochs = (5,)
    config.augmentation.rotation = 0.0
    return config
