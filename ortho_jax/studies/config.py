"""What a study config holds."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from ortho_jax.errors import choose
from ortho_jax.training.config import default_config


@dataclasses.dataclass(frozen=True)
class Arm:
    """One row of a study's tables: a network that is trained, or features that are given.

    Attributes:
      train_on: keys of the study's `data`. The run on the first is the one that is transferred.
      changes: dotted fields in which its training config differs from the study's `train`.
      features: instead of training, a key of the study's `weights`, or "glcm" or "gabor".
      recipes: if not the study's.
      num_seeds: takes only the study's first seeds; 0 takes all.
    """

    name: str
    train_on: tuple[str, ...] = ()
    changes: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    features: str = ""
    recipes: tuple[str, ...] = ()
    num_seeds: int = 0


def study_config(title: str, description: str, train: ConfigDict | None = None) -> ConfigDict:
    """Every field of a study."""
    return ConfigDict(
        {
            "title": title,
            "description": description,
            "seeds": (0, 1, 2),
            "train": train or default_config(),  # What the arms' changes apply to.
            "data_dir": "",  # Relative paths in `data` start here.
            "data": {},  # Short names to sources. An arm whose source is absent is listed as not run.
            "weights": {},  # Short names to published weights or runs; likewise.
            "arms": (),
            "all_folds": False,  # Trains on every fold of a source without a test split, and pools the tests.
            "targets": (),  # Keys of `data` to transfer to, for every arm that does not train on it.
            "recipes": ("svm", "two_svm"),
            "transfer_folds": 10,
            "transfer_size": 0,  # For `weights`; trained networks keep their own.
            "similarity_on": (),  # Keys of `data` on which to compare feature maps.
            "similarity_layers": (),  # Those whose densities to plot.
            "claims": (),
            "published": (),  # Pairs of "arm|data|method|metric" and the paper's value.
        }
    )


def is_small(edition: str) -> bool:
    return choose("edition", edition, {"full": False, "small": True})
