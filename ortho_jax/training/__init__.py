"""Pre-training and fine-tuning from a config."""

from ortho_jax.backbones.export import load_backbone
from ortho_jax.training.config import default_config
from ortho_jax.training.config_files import load_config
from ortho_jax.training.loop import train

__all__ = ["default_config", "load_backbone", "load_config", "train"]
