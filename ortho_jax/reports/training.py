"""The report on a training run's test cases."""

from pathlib import Path
from typing import Any

from ortho_jax.training.results import FinishedRun


def write_report(run: FinishedRun, folder: Path) -> dict[str, Any]:
    """Scores the test cases as `predict` does, and stores what it needs to mark unfamiliar cases.

    Returns:
      The entries for results.json.
    """
    # Imported late, so that they do not delay the first step.
    from ortho_jax.reports.validation import write_test_report
    from ortho_jax.transfer.classifier import save_familiarity

    save_familiarity(folder, run.backbone, run.data.take(run.partition.train))
    return write_test_report(folder, run.source, run.data.take(run.partition.test), run.logits)
