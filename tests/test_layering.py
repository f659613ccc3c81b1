"""Imports go one way, and the library stays light."""

import ast
import subprocess
import sys

import pytest
from support import ROOT

ORDER = ["penalty", "models", "data", "training", "transfer", "analysis", "reports", "studies", "cli"]


@pytest.mark.parametrize("package", ORDER[:-1])
def test_no_package_imports_a_later_one(package):
    imported = set()
    for file in (ROOT / "ortho_jax" / package).glob("*.py*"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                imported |= {f"{getattr(node, 'module', '')}.{alias.name}".lstrip(".") for alias in node.names}
    ours = {name.split(".")[1] for name in imported if name.startswith("ortho_jax.")}
    assert ours and not ours & set(ORDER[ORDER.index(package) + 1 :])


def test_the_library_loads_nothing_heavy_and_changes_no_setting():
    program = """
import sys, jax, flax.linen
before = dict(jax.config.values)
import ortho_jax, ortho_jax.models
[getattr(ortho_jax, name) for name in ortho_jax.__all__]
assert {name: jax.config.values[name] for name in before} == before
print(*sys.modules)
"""
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "ortho_jax.penalty.tree" in loaded
    assert not {"sklearn", "tensorflow_datasets", "orbax.checkpoint", "matplotlib"} & set(loaded)
