"""What a study config holds, and its checks."""

import dataclasses
import logging
import re
from collections.abc import Iterable, Mapping
from typing import Any

from ml_collections import ConfigDict

from ortho_jax.errors import InputError, choose, listing
from ortho_jax.models import MODELS
from ortho_jax.training.config import default_config, resolve
from ortho_jax.training.overrides import override
from ortho_jax.transfer.features.texture import TEXTURES
from ortho_jax.transfer.recipes import RECIPES

log = logging.getLogger(__name__)

_SET_BY_THE_STUDY = {"seed": "seeds", "data.source": "data"}

# The features of the weights that the study's `train` starts from, at its image size and in as many folds.
FROZEN = "train.model.weights"


@dataclasses.dataclass(frozen=True)
class Arm:
    """One row of a study's tables: a network that is trained, or features that are given.

    Attributes:
      train_on: keys of the study's `data`. The run on the first is the one that is transferred.
      changes: dotted fields in which its training config differs from the study's `train`.
      features: instead of training, a key of the study's `weights`, "glcm" or "gabor", or `FROZEN`.
      recipes: if not the study's.
      num_seeds: takes only the study's first seeds; 0 takes all.
    """

    name: str
    train_on: tuple[str, ...] = ()
    changes: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    features: str = ""
    recipes: tuple[str, ...] = ()
    num_seeds: int = 0

    @property
    def slug(self) -> str:
        """The name of its folder."""
        return re.sub(r"[^\w.]+", "_", self.name.lower()).strip("_.")

    def training(self, shared: ConfigDict, seed: int) -> ConfigDict:
        """Its own training config, but for the source."""
        return resolve(override(shared, {**self.changes, "seed": seed, "data.source": "any"}))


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
            "similarity_groups": {},  # Names of metrics to the patterns of the layers that each averages.
            "claims": (),
            "published": (),  # Pairs of "arm|data|method|metric" and the paper's value.
        }
    )


def check(config: ConfigDict) -> None:
    """Refuses a study with a wrong name or value, which would otherwise fail a job hours later."""
    if "arms" not in config:
        raise InputError("This config describes one training run. Run it with the train command.")
    if len({arm.slug for arm in config.arms}) < len(config.arms):
        raise InputError("Two arms have the same name.")
    if not all(type(seed) is int and seed >= 0 for seed in config.seeds) or len(set(config.seeds)) < len(config.seeds):
        raise InputError(f"Seeds are distinct whole numbers from 0; got {config.seeds}.")
    for arm in config.arms:
        _refuse_study_fields(arm.changes)
        if (model := arm.training(config.train, 0).model.name) and ":" not in model:
            choose("model", model, MODELS)
        for recipe in arm.recipes or config.recipes:
            choose("recipe", recipe, RECIPES)
        for key in (*arm.train_on, *config.targets, *config.similarity_on):
            choose("data key", key, config.data)
        if not arm.train_on:
            choose("features", arm.features, {**config.weights, **TEXTURES, FROZEN: ""})


def check_overrides(config: ConfigDict, names: Iterable[str]) -> None:
    """Warns of changes to the study's `train` that some arms override, and refuses those that all do."""
    fields = [name.removeprefix("train.") for name in names if name.startswith("train.")]
    _refuse_study_fields(fields)
    trained = [arm for arm in config.get("arms", ()) if arm.train_on]
    for field in fields:
        keeping = [arm.name for arm in trained if field in arm.changes]
        if keeping and len(keeping) == len(trained):
            raise InputError(f"Every arm sets its own {field}. Change it in a copy of the config file.")
        if keeping:
            log.warning("These arms keep their own %s: %s.", field, listing(keeping))


def _refuse_study_fields(fields: Iterable[str]) -> None:
    for field in _SET_BY_THE_STUDY.keys() & fields:
        raise InputError(f"A study sets each run's {field} from its own field {_SET_BY_THE_STUDY[field]!r}.")


def is_small(edition: str) -> bool:
    """Whether a study config is asked for its "small" edition and not its "full" one."""
    return choose("edition", edition, {"full": False, "small": True})
