"""Fine-tunes published weights, or any run, from a linear classifier of the early stages' features.

python launch/train.py --config=configs/finetune_resnet18.py --config.data.source=PATH
"""

from ortho_jax.training import default_config


def get_config():
    config = default_config()
    config.update(num_epochs=30, max_steps=600, batch_size=32, checkpoint_every=5)
    config.update(label_smoothing=0.1, balance_classes=True)
    config.data.update(source="", image_size=96)
    config.data.validation_fraction = 0.0  # A few images would pick an epoch by chance, and the last one is good.
    config.model.name = ""  # Taken from the weights.
    config.model.update(weights="timm/resnet18.a1_in1k", early_head=True, fit_head=True)
    config.optimizer.update(name="muon", learning_rate=0.02, muon_adam_factor=0.03, schedule="cosine", warmup=0.1)
    config.penalty.update(weight=0.001, every=8)
    return config
