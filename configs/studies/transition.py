"""Akbar et al. 2017: the transition module against other regularisers and networks.

python launch/study.py --config=configs/studies/transition.py[:small] --config.data_dir=DIR
"""

from ortho_jax.configs import transition_alexnet

from ortho_jax.studies import Arm, Claim, study_config
from ortho_jax.studies.config import is_small

MODULE = {"model.options.transition": True}
RESPONSE_NORM = {"model.options.local_response_norm": True}
ZFNET = {"model.name": "zfnet"}
ARMS = {
    "AlexNet": {},
    "AlexNet, transition": MODULE,
    "AlexNet, dropout": {"model.options.dropout": 0.5},
    "AlexNet, response norm": RESPONSE_NORM,
    "AlexNet, transition, no pooling": MODULE | {"model.options.transition_pooling": False},
    "AlexNet, transition, penalty": MODULE | {"penalty.weight": 0.01},
    "ZFNet": ZFNET,
    "ZFNet, transition": ZFNET | MODULE,
    "ZFNet, transition, response norm": ZFNET | MODULE | RESPONSE_NORM,
    "InceptionV3": {"model.name": "inception_v3"},
}
CLAIMS = [
    ("The module improves AlexNet", "AlexNet, transition", "AlexNet"),
    ("The module beats dropout", "AlexNet, transition", "AlexNet, dropout"),
    ("The module beats response normalisation", "AlexNet, transition", "AlexNet, response norm"),
    ("Its pooling helps", "AlexNet, transition", "AlexNet, transition, no pooling"),
    ("The module improves ZFNet", "ZFNet, transition", "ZFNet"),
    ("Response normalisation adds to it in ZFNet", "ZFNet, transition, response norm", "ZFNet, transition"),
    ("AlexNet with the module beats InceptionV3", "AlexNet, transition", "InceptionV3"),
    ("Beyond the paper: the penalty adds to the module", "AlexNet, transition, penalty", "AlexNet, transition"),
]


def get_config(edition="full"):
    small = is_small(edition)
    train = transition_alexnet.get_config()
    del train.model.options["transition"]
    config = study_config(
        "The transition module",
        "The three experiments of Akbar et al. 2017. Public IDC patches, enlarged, stand in for its private "
        "Sunnybrook set, so only its BreaKHis accuracy is comparable.",
        train,
    )
    config.data.update(histology="breast_idc", breakhis="BreaKHis_v1")
    config.all_folds = True
    breakhis = {"data.num_folds": 2, "num_epochs": 30}
    if small:
        # The paper's rate would barely move a network in so few steps.
        config.train.update(num_epochs=6, checkpoint_every=6)
        config.train.optimizer.update(learning_rate=3e-3, decay_epochs=(4,))
        # At under 127 px, AlexNet would leave the module one position to average.
        config.train.data.update(image_size=127, num_folds=2)
        config.train.model.width = 0.125
        breakhis = {}
    arms = [Arm(name, ("histology",), changes) for name, changes in ARMS.items()]
    arms += [Arm(f"{name} on BreaKHis", ("breakhis",), ARMS[name] | breakhis) for name in list(ARMS)[:2]]
    key = "histology|trained|accuracy"
    claims = [Claim(text, f"{better}|{key}", f"{worse}|{key}") for text, better, worse in CLAIMS]
    with_module, without = (f"{name} on BreaKHis|breakhis|trained" for name in ("AlexNet, transition", "AlexNet"))
    claims.append(Claim("The module raises the AUC on BreaKHis", f"{with_module}|auc", f"{without}|auc"))
    config.update(arms=tuple(arms), claims=tuple(claims), published=((f"{with_module}|accuracy", 0.827),))
    return config
