"""A run of format version 1, as commit c4d64bd left it after one epoch, goes on as that commit went on."""

import json
import shutil
from pathlib import Path

import pytest

from ortho_jax.training import history, load_config, train


def test_it_resumes_and_trains_as_the_release_did(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("released_run"), tmp_path / "copy"))
    changes = {"data.source": "digits:01", "model.name": "module.py:Small", "batch_size": 31, "num_epochs": 2}
    expected = [json.loads(line) for line in Path("after_two_epochs.jsonl").read_text().splitlines()]
    for workdir in ("run", "afresh"):
        train(load_config("ocnn_resnet20", changes), workdir)
        assert history.read_history(workdir) == [pytest.approx(record, rel=1e-4) for record in expected]
        assert len(list(Path(workdir, "tensorboard").iterdir())) == 1
