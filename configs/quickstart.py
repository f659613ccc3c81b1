"""The whole method in miniature, with no download.

python launch/study.py --config=configs/quickstart.py
"""

from ortho_jax.studies import Arm, study_config


def get_config():
    config = study_config(
        "Quickstart",
        "A narrow ResNet20 learns scikit-learn's digits 0 to 4, with and without the orthogonal penalty. "
        "SVMs then classify the digits 5 to 9, which it never saw, from its features. "
        "One seed shows how the tools work; it is no evidence for either arm.",
    )
    config.seeds = (0,)
    config.data.update(digits_0_to_4="digits:01234", digits_5_to_9="digits:56789")
    config.train.update(num_epochs=15, batch_size=32, checkpoint_every=5)
    config.train.model.update(name="resnet20", width=0.5)
    config.train.optimizer.update(learning_rate=3e-3, decay_epochs=(12,))
    config.train.augmentation.update(rotation=0.0, flip=False)
    config.arms = (
        Arm("baseline", ("digits_0_to_4",), {"penalty.weight": 0.0}),
        Arm("OCNN", ("digits_0_to_4",), {"penalty.weight": 0.01}),
    )
    config.targets = config.similarity_on = ("digits_5_to_9",)
    config.recipes = ("svm", "default")
    config.transfer_folds = 5
    return config
