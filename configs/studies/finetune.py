"""What Chan 2023 leaves open: frozen features against fine-tuning, with and without the penalty.

python launch/study.py --config=configs/studies/finetune.py[:small] --config.data_dir=DIR
"""

from ortho_jax.configs import finetune_resnet18

from ortho_jax.studies import Arm, Claim, study_config
from ortho_jax.studies.config import FROZEN, is_small


def get_config(edition="full"):
    small = is_small(edition)
    config = study_config(
        "Frozen features against fine-tuning",
        "An ImageNet ResNet18 on 200 labelled images and on a whole set, cross-validated by patient.",
        finetune_resnet18.get_config(),
    )
    names = ("brain_mri",) if small else ("brain_mri", "lung_ct", "breast_idc")
    samples = {f"{name}_200": f"{name}/labels_200.csv" for name in names}
    config.data.update(samples | {name: f"{name}/labels.csv" for name in names})
    targets = (*samples, *names)
    config.update(all_folds=True, targets=targets, recipes=("default",), transfer_folds=config.train.data.num_folds)
    config.weights.resnet50 = "timm/resnet50.a1_in1k"
    if small:
        config.seeds = (0,)
    frozen = (Arm("frozen ResNet18", features=FROZEN), Arm("frozen ResNet50", features="resnet50"))
    unpenalised = Arm("fine-tuned, no penalty", tuple(samples) if small else targets, {"penalty.weight": 0.0})
    config.arms = (*frozen, Arm("fine-tuned", targets), unpenalised)
    claims = []
    for target in targets:
        tuned = f"fine-tuned|{target}|trained|balanced_accuracy"
        for arm in frozen:
            claims.append(
                Claim(
                    f"{target}: fine-tuning beats {arm.name}", tuned, f"{arm.name}|{target}|default|balanced_accuracy"
                )
            )
        if target in unpenalised.train_on:
            plain = f"{unpenalised.name}|{target}|trained|balanced_accuracy"
            claims.append(Claim(f"{target}: the scale-free penalty improves fine-tuning", tuned, plain))
    config.claims = tuple(claims)
    return config
