"""Imports go one way, the library stays light, and its public names are explained."""

import ast
import collections
import importlib
import inspect
import subprocess
import sys

import pytest
from support import ROOT

PACKAGE = ROOT / "ortho_jax"
ORDER = [
    *("penalty", "models", "backbones", "data", "scoring", "training"),
    *("transfer", "analysis", "reports", "studies", "cli"),
]


def parsed(folder):
    files = sorted([*folder.rglob("*.py"), *folder.rglob("*.pyi")])
    assert files
    return {file: ast.parse(file.read_text(encoding="utf-8")) for file in files}


def module_name(file):
    return ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def imported_packages(file, tree):
    """The packages of ours that a file imports, also inside functions and by relative names."""
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = list(file.relative_to(ROOT).parts[: -node.level]) if node.level else []
            names += [".".join(filter(None, [*base, node.module, alias.name])) for alias in node.names]
    return {name.split(".")[1] for name in names if name.startswith("ortho_jax.")}


def modules_loaded_by(program):
    program += "\nimport sys; print(*sys.modules)"
    return set(
        subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    )


def test_every_package_has_a_place_in_the_order():
    assert {file.parent.name for file in PACKAGE.glob("*/__init__.py")} == set(ORDER)


@pytest.mark.parametrize("package", ORDER[:-1])
def test_no_package_imports_a_later_one(package):
    later = set(ORDER[ORDER.index(package) + 1 :])
    for file, tree in parsed(PACKAGE / package).items():
        assert not imported_packages(file, tree) & later, file


def test_the_library_loads_nothing_heavy_and_changes_no_setting():
    loaded = modules_loaded_by("""
import jax, flax.linen
before = dict(jax.config.values)
import ortho_jax, ortho_jax.models
[getattr(ortho_jax, name) for name in ortho_jax.__all__]
assert {name: jax.config.values[name] for name in before} == before
""")
    assert "ortho_jax.penalty.tree" in loaded
    assert not {"sklearn", "tensorflow_datasets", "orbax.checkpoint", "matplotlib"} & loaded


def test_scoring_recipes_and_the_command_line_load_no_jax():
    files = [file for folder in ("scoring", "transfer/recipes", "cli") for file in parsed(PACKAGE / folder)]
    names = [module_name(file) for file in files]
    loaded = modules_loaded_by(f"import {', '.join(names)}")
    assert "ortho_jax.scoring.intervals" in loaded and "jax" not in loaded


def test_a_prediction_loads_no_scikit_learn():
    loaded = modules_loaded_by("import ortho_jax.reports.validation, ortho_jax.transfer.features.extractor")
    assert "ortho_jax.transfer.classifier" in loaded and "sklearn" not in loaded


def test_public_functions_and_classes_have_docstrings_and_classes_distinct_names():
    unexplained, classes = [], collections.Counter()
    for file, tree in parsed(PACKAGE).items():
        for node in tree.body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef) and not node.name.startswith("_"):
                classes[node.name] += isinstance(node, ast.ClassDef)
                if not ast.get_docstring(node):
                    unexplained.append(f"{file.relative_to(PACKAGE)}:{node.name}")
    assert not unexplained
    assert not [name for name, count in classes.items() if count > 1]


def test_every_signature_can_be_inspected():
    """`help`, scikit-learn and `optax.inject_hyperparams` evaluate the annotations."""
    for file, tree in parsed(PACKAGE).items():
        module = importlib.import_module(module_name(file))
        for node in tree.body:
            if isinstance(node, ast.FunctionDef):
                assert inspect.signature(getattr(module, node.name))
            elif isinstance(node, ast.ClassDef):
                for _, method in inspect.getmembers(getattr(module, node.name), inspect.isfunction):
                    assert inspect.signature(method)
