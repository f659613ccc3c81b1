"""Grids of trainings and transfers, and their tables."""

from ortho_jax.reports.study import Claim
from ortho_jax.studies.config import Arm, study_config
from ortho_jax.studies.runner import run_study

__all__ = ["Arm", "Claim", "run_study", "study_config"]
