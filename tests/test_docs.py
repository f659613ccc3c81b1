"""Runs the code in the docs and the notebooks."""

import re
import runpy

import jax
import nbclient
import nbformat
import numpy as np
import pytest
from support import ROOT

import ortho_jax

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_blocks(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if code_blocks(page)], ids=lambda page: page.name)
def test_code_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    devices = jax.devices()
    monkeypatch.setattr(jax, "devices", lambda: devices[:1])  # Small batches train faster on one.
    exec("\n".join(block for block in code_blocks(page) if "nnx" not in block), {"__name__": __name__})


def test_the_nnx_example_runs(nnx):
    (block,) = [block for page in PAGES for block in code_blocks(page) if "nnx" in block]
    exec(block, names := {"ortho_jax": ortho_jax, "images": np.ones((2, 8, 8, 3))})
    assert names["nnx_layers"][0].kernel_shape == (3, 3, 3, 8)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            assert anchor in [
                h.lower().replace(" ", "-") for h in re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            ]


def test_the_api_reference_is_current():
    built = runpy.run_path(str(ROOT / "docs" / "build_api.py"))["page"]()
    assert (ROOT / "docs" / "api.md").read_text(encoding="utf-8") == built, "Run python docs/build_api.py"


SMALL_SETTINGS = {
    "penalty.ipynb": "steps = 5",
    "pretrain.ipynb": 'workdir = "run"; changes = {"data.source": "digits:", "model.name": "alexnet", '
    '"model.width": 0.02, "data.image_size": 63, "num_epochs": 2}',
    "transfer.ipynb": 'data, backbone, new_images, workdir = {scans!r}, {backbone!r}, {scans!r}, "run"',
}


@pytest.mark.parametrize("name", SMALL_SETTINGS)
def test_notebooks_run_and_show_a_plot(name, scans, backbones, tmp_path):
    notebook = nbformat.read(ROOT / "colab" / name, as_version=4)
    notebook.cells = [cell for cell in notebook.cells if "colab" not in cell.metadata.get("tags", [])]
    (settings,) = [cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", [])]
    settings.source += "\n" + SMALL_SETTINGS[name].replace("{scans!r}", repr(str(scans))).replace(
        "{backbone!r}", repr(str(backbones[0]))
    )
    nbclient.execute(notebook, cwd=tmp_path, timeout=300)
    shown = [str(output.get("data", "")) for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/svg+xml" in output for output in shown)
