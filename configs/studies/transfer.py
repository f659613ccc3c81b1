"""Chan 2023, chapter 3: four networks, with and without the penalty, transferred to MRI and CT.

python launch/study.py --config=configs/studies/transfer.py[:small] --config.data_dir=DIR
"""

from ortho_jax.configs import ocnn_resnet, ocnn_resnet_small

from ortho_jax.studies import Arm, Claim, study_config
from ortho_jax.studies.config import is_small

# Each network's name, and table 3.2's test accuracy without and with the penalty.
NETWORKS = {
    "resnet50v2": ("ResNet50V2", 0.8209, 0.8355),
    "densenet121": ("DenseNet121", 0.8536, 0.8601),
    "inception_v3": ("InceptionV3", 0.8925, 0.8931),
    "inception_resnet_v2": ("InceptionResNetV2", 0.9045, 0.9076),
}
TARGETS = ("brain_mri", "lung_ct")


def get_config(edition="full"):
    small = is_small(edition)
    config = study_config(
        "Orthogonal pre-training for transfer",
        "Tables 3.2 to 3.8 of Chan 2023. Public brain MRI and lung CT sets stand in for its private prostate MRI and "
        "bladder CT sets, so its transfer scores are not comparable. Here selection and C stay inside the folds.",
        (ocnn_resnet_small if small else ocnn_resnet).get_config(),
    )
    config.data.update(cifar10="tfds:cifar10", **{key: f"{key}/labels_200.csv" for key in TARGETS})
    config.weights.update({model: f"keras/{model}" for model in NETWORKS}, resnet18="timm/resnet18.a1_in1k")
    config.targets = config.similarity_on = TARGETS
    config.recipes = ("svm", "two_svm", "l1_svm")
    config.transfer_size = 224
    config.similarity_layers = ("conv2_block1_2_conv", "conv4_block3_2_conv", "conv5_block3_2_conv")
    trained = NETWORKS
    if small:
        trained = ["resnet50v2"]
        config.data.cifar10 = "cifar10.npz"
        config.weights.update(resnet50v2="", inception_v3="", densenet121="timm/densenet121.tv_in1k")
        config.weights.inception_resnet_v2 = "timm/inception_resnet_v2.tf_in1k"
        config.transfer_folds = 5
    else:
        config.similarity_layers += ("conv5_block16_2_conv", "conv2d_50", "block17_9_conv")
    arms, claims, published = [], [], []
    for model in trained:
        name, *accuracies = NETWORKS[model]
        baseline, ocnn = f"baseline {name}", f"OCNN {name}"
        for arm, penalty, accuracy in zip((baseline, ocnn), ({"penalty.weight": 0.0}, {}), accuracies, strict=True):
            arms.append(Arm(arm, ("cifar10",), {"model.name": model} | penalty))
            published.append((f"{arm}|cifar10|trained|accuracy", accuracy))
        key = "cifar10|trained|accuracy"
        claims.append(Claim(f"The penalty raises {name}'s CIFAR-10 accuracy", f"{ocnn}|{key}", f"{baseline}|{key}"))
        for target in TARGETS:
            two, none, one = (f"{target}|{recipe}|accuracy" for recipe in ("two_svm", "svm", "l1_svm"))
            alike, kept = f"{target}|similarity|all_layers", f"{target}|two_svm|features_retained"
            claims += [
                Claim(f"{target}: selection improves {ocnn}", f"{ocnn}|{two}", f"{ocnn}|{none}"),
                Claim(f"{target}: two SVMs beat one for {ocnn}", f"{ocnn}|{two}", f"{ocnn}|{one}"),
            ]
            if "resnet" not in model:  # The thesis finds these gains only with residual connections.
                continue
            claims += [
                Claim(
                    f"{target}: the penalty improves {name}'s two-SVM transfer", f"{ocnn}|{two}", f"{baseline}|{two}"
                ),
                Claim(f"{target}: the penalty improves {name}'s plain SVM", f"{ocnn}|{none}", f"{baseline}|{none}"),
                Claim(
                    f"{target}: the penalty makes selection keep more of {name}'s features",
                    f"{ocnn}|{kept}",
                    f"{baseline}|{kept}",
                ),
                Claim(
                    f"{target}: the penalty makes {name}'s maps less alike", f"{baseline}|{alike}", f"{ocnn}|{alike}"
                ),
            ]
    # With given features a seed changes only the folds.
    arms += [Arm(f"ImageNet {name}", features=model, num_seeds=int(small)) for model, (name, *_) in NETWORKS.items()]
    arms.append(
        Arm("ImageNet ResNet18", features="resnet18", recipes=(*config.recipes, "knn", "naive_bayes", "lda", "tree"))
    )
    arms += [Arm("GLCM", features="glcm"), Arm("Gabor", features="gabor")]
    for target in TARGETS:
        ours, key = "ImageNet ResNet18", f"{target}|two_svm|accuracy"
        claims.append(Claim(f"{target}: selection improves {ours}", f"{ours}|{key}", f"{ours}|{target}|svm|accuracy"))
        claims += [
            Claim(f"{target}: {ours} beats {kind}", f"{ours}|{key}", f"{kind}|{key}") for kind in ("GLCM", "Gabor")
        ]
    config.update(arms=tuple(arms), claims=tuple(claims), published=tuple(published))
    return config
