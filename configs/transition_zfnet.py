"""ZFNet with the transition module: Akbar et al. 2017, section 5.2.

python launch/train.py --config=configs/transition_zfnet.py --config.data.source=PATH
"""

from ortho_jax.configs import transition_alexnet


def get_config():
    config = transition_alexnet.get_config()
    config.model.name = "zfnet"
    return config
