"""Plain50 with the penalty on CIFAR-10: Chan 2023, section 4.1.2.

python launch/train.py --config=configs/ocnn_plain.py
"""

from ortho_jax.configs import ocnn_resnet


def get_config():
    config = ocnn_resnet.get_config()
    config.model.name = "plain50"
    config.optimizer.learning_rate = 3e-3
    config.optimizer.decay_epochs = ()
    config.num_epochs = 1800
    config.patience = 200  # The thesis gives none; with no decay, progress is slow.
    return config
