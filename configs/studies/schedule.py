"""The whole schedule of Chan 2023, section 3.2.3, with weight decay as the control that the thesis lacks.

python launch/study.py --config=configs/studies/schedule.py[:small] --config.data_dir=DIR
"""

from ortho_jax.configs import ocnn_resnet

from ortho_jax.studies import Arm, Claim, study_config
from ortho_jax.studies.config import is_small


def get_config(edition="full"):
    config = study_config(
        "The penalty against weight decay",
        "ResNet50V2 on CIFAR-10, on the whole schedule of Chan 2023.",
        ocnn_resnet.get_config(),
    )
    config.data.cifar10 = "tfds:cifar10"
    config.train.checkpoint_every = 5
    if is_small(edition):
        config.data.cifar10 = "cifar10.npz"
        config.train.model.width = 0.25
    config.arms = (
        Arm("baseline", ("cifar10",), {"penalty.weight": 0.0}),
        Arm("penalty", ("cifar10",)),
        # At the starting rate, this forgets a weight in about 11 epochs.
        Arm("weight decay", ("cifar10",), {"penalty.weight": 0.0, "optimizer.weight_decay": 0.5}),
    )
    key = "cifar10|trained|accuracy"
    config.claims = (
        Claim("The penalty raises the accuracy", f"penalty|{key}", f"baseline|{key}"),
        Claim("The penalty beats weight decay", f"penalty|{key}", f"weight decay|{key}"),
    )
    config.published = ((f"baseline|{key}", 0.8173), (f"penalty|{key}", 0.8481))
    return config
