"""Plain50 without the penalty: Chan 2023, section 4.1.2, which gives it its own rate and length.

python launch/train.py --config=configs/baseline_plain.py
"""

from ortho_jax.configs import ocnn_plain


def get_config():
    config = ocnn_plain.get_config()
    config.penalty.weight = 0.0
    config.optimizer.learning_rate = 5e-4
    config.num_epochs = 1000
    return config
