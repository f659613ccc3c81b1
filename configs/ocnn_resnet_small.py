"""A quarter-width ResNet50V2 on a short schedule: the protocol of the studies' small editions.

python launch/train.py --config=configs/ocnn_resnet_small.py
"""

from ortho_jax.configs import ocnn_resnet


def get_config():
    config = ocnn_resnet.get_config()
    config.update(num_epochs=6, batch_size=128, checkpoint_every=3)
    config.model.width = 0.25
    config.model.options.norm_momentum = 0.9  # Keras's 0.99 lags too far behind in so few steps.
    config.optimizer.decay_epochs = (5,)
    return config
