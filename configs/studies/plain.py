"""Plain50 with and without the penalty, on one protocol. Chan 2023 gives each its own rate and length.

python launch/study.py --config=configs/studies/plain.py[:small] --config.data_dir=DIR
"""

from ortho_jax.configs import ocnn_resnet_fast

from ortho_jax.studies import Arm, Claim, study_config
from ortho_jax.studies.config import is_small


def get_config(edition="full"):
    train = ocnn_resnet_fast.get_config()
    train.update(num_epochs=100, checkpoint_every=5)
    train.model.update(name="plain50", orthogonal_start=True)
    train.model.options.branch_gain = 1.0  # There is no shortcut to start close to.
    train.optimizer.update(learning_rate=0.004, momentum=0.95, muon_adam_factor=2.5)
    config = study_config("The penalty without shortcuts", "Plain50 on CIFAR-10, with Muon.", train)
    config.data.cifar10 = "tfds:cifar10"
    if is_small(edition):
        config.data.cifar10 = "cifar10.npz"
        config.train.num_epochs = 40
        config.train.model.width = 0.25
    config.arms = (
        Arm("baseline", ("cifar10",), {"penalty.weight": 0.0}),
        Arm("penalty", ("cifar10",), {"penalty.weight": 0.01}),
    )
    key = "cifar10|trained|accuracy"
    config.claims = (Claim("The penalty raises Plain50's accuracy", f"penalty|{key}", f"baseline|{key}"),)
    config.published = ((f"baseline|{key}", 0.6429), (f"penalty|{key}", 0.8030))
    return config
