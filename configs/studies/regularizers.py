"""The first experiment of Akbar et al. 2017, for long enough that the networks fit their training images.

python launch/study.py --config=configs/studies/regularizers.py[:small] --config.data_dir=DIR
"""

from ortho_jax.configs.studies import transition

from ortho_jax.studies.config import is_small

ARMS = ("AlexNet", "AlexNet, transition", "AlexNet, dropout", "AlexNet, response norm")


def get_config(edition="full"):
    config = transition.get_config(edition)
    config.title = "The transition module as a regulariser"
    config.description = "AlexNet on public IDC patches, which stand in for the private set of Akbar et al. 2017."
    if is_small(edition):
        config.train.update(num_epochs=40, checkpoint_every=10)
        config.train.optimizer.update(schedule="cosine", decay_epochs=())
    config.arms = tuple(arm for arm in config.arms if arm.name in ARMS)
    config.claims = tuple(
        claim for claim in config.claims if all(key.split("|")[0] in ARMS for key in (claim.higher, claim.lower))
    )
    config.published = ()
    return config
