"""Chan 2023, chapter 4: what shortcuts and dense connections do for the penalty.

python launch/study.py --config=configs/studies/residual.py[:small] --config.data_dir=DIR
"""

from ortho_jax.configs import baseline_plain, ocnn_plain, ocnn_resnet, ocnn_resnet_small

from ortho_jax.studies import Arm, Claim, study_config
from ortho_jax.studies.config import is_small
from ortho_jax.training.overrides import differences, flat_fields

NETWORKS = {
    "ResNet50V2": {"model.name": "resnet50v2"},
    "Plain50": {"model.name": "plain50"},
    "DenseNet121": {"model.name": "densenet121"},
    "unconnected DenseNet121": {"model.name": "densenet121", "model.options.dense_connections": False},
}
TABLE_4_2 = {
    "baseline ResNet50V2": 0.8173,
    "OCNN ResNet50V2": 0.8481,
    "baseline Plain50": 0.6429,
    "OCNN Plain50": 0.8030,
}


def get_config(edition="full"):
    small = is_small(edition)
    config = study_config(
        "Skip connections and the orthogonal penalty",
        "Table 4.2 and figures 4.1 and 4.2 of Chan 2023, with DenseNet121 added.",
        (ocnn_resnet_small if small else ocnn_resnet).get_config(),
    )
    config.data.cifar10 = "tfds:cifar10"
    config.similarity_on = ("cifar10",)
    blocks = ("conv2_block1", "conv2_block2", "conv3_block1", "conv4_block1")  # The thesis's 1, 2, 4 and 8.
    config.similarity_layers = tuple(f"{block}_{index}_conv" for block in blocks for index in (1, 2, 3))
    patterns = tuple(f"{block}_[123]_conv" for block in blocks)
    config.similarity_groups.update(early_blocks=patterns[:2], deep_blocks=patterns[2:])
    protocols = {}
    if small:
        config.data.cifar10 = "cifar10.npz"
        shorter = {"num_epochs": 3, "optimizer.decay_epochs": (2,)}
        protocols = {f"{kind} {name}": shorter for kind in ("baseline", "OCNN") for name in NETWORKS if "Dense" in name}
    else:
        for arm, own in (("baseline Plain50", baseline_plain.get_config()), ("OCNN Plain50", ocnn_plain.get_config())):
            protocols[arm] = {
                field: flat_fields(own)[field] for field in differences(config.train.to_dict(), own.to_dict())
            }
    arms, claims = [], []
    accuracy = "cifar10|trained|accuracy"
    early, deep = "cifar10|similarity|early_blocks", "cifar10|similarity|deep_blocks"
    for name, changes in NETWORKS.items():
        baseline, ocnn = f"baseline {name}", f"OCNN {name}"
        for arm, penalty in ((baseline, {"penalty.weight": 0.0}), (ocnn, {})):
            own = changes | protocols.get(arm, {}) | penalty
            arms.append(Arm(arm, ("cifar10",), own, num_seeds=int(small and "Dense" in name)))
        claims += [
            Claim(f"The penalty raises {name}'s accuracy", f"{ocnn}|{accuracy}", f"{baseline}|{accuracy}"),
            Claim(f"The penalty makes {name}'s early maps less alike", f"{baseline}|{early}", f"{ocnn}|{early}"),
            Claim(f"The penalty makes {name}'s deep maps less alike", f"{baseline}|{deep}", f"{ocnn}|{deep}"),
        ]
    for linked, plain in (("ResNet50V2", "Plain50"), ("DenseNet121", "unconnected DenseNet121")):
        claims += [
            Claim(
                f"OCNN {linked} is more accurate than OCNN {plain}",
                f"OCNN {linked}|{accuracy}",
                f"OCNN {plain}|{accuracy}",
            ),
            Claim(
                f"OCNN {linked}'s deep maps are less alike than OCNN {plain}'s",
                f"OCNN {plain}|{deep}",
                f"OCNN {linked}|{deep}",
            ),
        ]
    config.update(arms=tuple(arms), claims=tuple(claims))
    config.published = tuple((f"{arm}|{accuracy}", value) for arm, value in TABLE_4_2.items())
    return config
