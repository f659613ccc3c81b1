"""AlexNet with the transition module on histology patches: Akbar et al. 2017, section 4.

One run tests on one of the folds; choose it with --config.data.fold.

python launch/train.py --config=configs/transition_alexnet.py --config.data.source=PATH
"""

from ortho_jax.training import default_config


def get_config():
    config = default_config()
    config.data.source = ""
    config.data.image_size = 228
    config.data.num_folds = 5
    config.data.validation_fraction = 0.0  # The paper trains for a fixed number of epochs.
    config.augmentation.update(translation=0.0, rotation=0.0, flip=False)
    config.model.name = "alexnet"
    config.model.options.transition = True
    config.optimizer.update(name="nesterov", learning_rate=1e-5, decay_epochs=())
    config.penalty.weight = 0.0
    config.batch_size = 10
    config.num_epochs = 100
    return config
