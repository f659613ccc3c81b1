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
        "An ImageNet ResNet18 on 200 labelled images, cross-validated by patient.",
        finetune_resnet18.get_config(),
    )
    targets = ("brain_mri",) if small else ("brain_mri", "lung_ct", "breast_idc")
    config.data.update({key: f"{key}/labels_200.csv" for key in targets})
    config.all_folds = True
    config.train.data.image_size = 224
    config.train.data.validation_fraction = 0.0  # So few images would pick an epoch by chance.
    config.train.checkpoint_every = 10
    if small:
        config.train.update(num_epochs=8, batch_size=16)
        config.train.data.update(image_size=64, num_folds=3)
        config.train.optimizer.decay_epochs = (6,)
    config.update(targets=targets, recipes=("svm", "default"))
    # This network starts with a penalty of 7e8, so only a tiny weight leaves the task's loss a say.
    weights = (1e-9, 0.001, 0.01) if small else (1e-9, 1e-7, 1e-5, 0.001, 0.01)
    config.arms = (
        Arm("frozen", features=FROZEN),
        Arm("fine-tuned", targets),
        *(Arm(f"fine-tuned, penalty {weight}", targets, {"penalty.weight": weight}) for weight in weights),
    )
    claims = []
    for target in targets:
        tuned = f"fine-tuned|{target}|trained|balanced_accuracy"
        for recipe in config.recipes:
            frozen = f"frozen|{target}|{recipe}|balanced_accuracy"
            claims.append(Claim(f"{target}: fine-tuning beats frozen features with the {recipe} recipe", tuned, frozen))
        for weight in weights:
            penalised = f"fine-tuned, penalty {weight}|{target}|trained|balanced_accuracy"
            claims.append(Claim(f"{target}: a penalty of {weight} improves fine-tuning", penalised, tuned))
    config.claims = tuple(claims)
    return config
