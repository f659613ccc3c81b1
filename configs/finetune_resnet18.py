"""Fine-tunes published weights, or any run, with a new head and the early layers frozen.

python launch/train.py --config=configs/finetune_resnet18.py --config.data.source=PATH
"""

from ortho_jax.training import default_config


def get_config():
    config = default_config()
    config.data.source = ""
    config.data.image_size = 128
    config.model.name = ""  # Taken from the weights.
    config.model.weights = "timm/resnet18.a1_in1k"
    config.model.frozen = ("conv1", "bn1", "layer1*")
    config.optimizer.update(learning_rate=3e-4, decay_epochs=(20,))
    config.penalty.weight = 0.0
    config.batch_size = 32
    config.num_epochs = 30
    return config
