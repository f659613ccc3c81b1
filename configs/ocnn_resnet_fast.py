"""ResNet50V2 with the penalty on CIFAR-10, on a short schedule that follows `num_epochs`.

python launch/train.py --config=configs/ocnn_resnet_fast.py

Its results are in docs/results.md.
"""

from ortho_jax.training import default_config


def get_config():
    config = default_config()
    config.update(num_epochs=15, batch_size=256, label_smoothing=0.1)
    config.model.name = "resnet50v2"
    config.model.options.branch_gain = 0.1
    config.augmentation.update(translation=0.1, rotation=0.0, interpolate=False)
    config.optimizer.update(name="muon", learning_rate=0.04, momentum=0.75, muon_adam_factor=0.5)
    config.optimizer.update(weight_decay=0.1, schedule="linear", warmup=0.05)
    config.penalty.update(weight=0.001, every=8)
    return config
