"""AlexNet with the transition module on BreaKHis at 40x: Akbar et al. 2017, section 5.3.

python launch/train.py --config=configs/breakhis_alexnet.py --config.data.source=PATH
"""

from ortho_jax.configs import transition_alexnet


def get_config():
    config = transition_alexnet.get_config()
    config.data.num_folds = 2
    config.num_epochs = 30
    return config
