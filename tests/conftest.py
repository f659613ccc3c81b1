import os
import tempfile

os.environ["KERAS_BACKEND"] = "jax"
os.environ["ORTHO_JAX_CACHE"] = tempfile.mkdtemp(prefix="ortho_jax_tests_")
os.environ["TFDS_DATA_DIR"] = os.environ["ORTHO_JAX_CACHE"] + "/datasets"  # TFDS reads it once, on import.
# Tests spend their time compiling, not running. Commands that they launch inherit this.
os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + " --xla_backend_optimization_level=0"
# On a GPU, the workers and their commands share its memory, and equal runs must give equal bits.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
os.environ["XLA_FLAGS"] += " --xla_gpu_deterministic_ops=true"

import hypothesis
import jax
import numpy as np
import pytest
from support import tiny_config, write_image

jax.config.update("jax_num_cpu_devices", 4)
if jax.default_backend() != "cpu":  # The tolerances are those of float32.
    os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"
    jax.config.update("jax_default_matmul_precision", "highest")
# Many tests compile the same small programs.
jax.config.update("jax_compilation_cache_dir", os.environ["ORTHO_JAX_CACHE"] + "/compiled")
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
hypothesis.settings.register_profile("quick", max_examples=20, derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("quick")


@pytest.fixture
def strict():
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        yield


@pytest.fixture
def on_cpu():
    """For tests of the CPU's forms, and those that need its four devices."""
    if jax.default_backend() != "cpu":
        pytest.skip("needs JAX_PLATFORMS=cpu")


@pytest.fixture
def nnx():
    """It uses JAX's internals, so it does not import for a while after some JAX releases."""
    return pytest.importorskip("flax.nnx", exc_type=ImportError)


@pytest.fixture(scope="session")
def trained_run(tmp_path_factory):
    from ortho_jax.training import train

    workdir = tmp_path_factory.mktemp("runs") / "tiny"
    train(tiny_config(), workdir)
    return workdir


@pytest.fixture
def scans(tmp_path):
    """Twelve patients with two images each: dark ones are benign and bright ones malignant."""
    rng, root, lines = np.random.default_rng(0), tmp_path / "my scans", ["path,label,patient"]
    for index in range(24):
        label, level = ("benign", 60) if index < 12 else ("malignant", 170)
        write_image(root / label / f"img{index}.png", rng.integers(level - 50, level + 50, (10, 12), dtype=np.uint8))
        lines.append(f"{label}/img{index}.png,{label},{index // 2:03d}")
    (root / "labels.csv").write_text("\n".join(lines) + "\n")
    return root


@pytest.fixture(scope="session")
def backbones(tmp_path_factory):
    """Two small networks with random weights."""
    from ortho_jax import models
    from ortho_jax.backbones.backbone import Backbone, Preprocessing
    from ortho_jax.backbones.export import save_backbone

    options, paths = {"num_classes": 2, "width": 0.25}, []
    for seed in range(2):
        variables = models.create("resnet20", **options).init(jax.random.key(seed), np.zeros((1, 8, 8, 3), np.float32))
        paths.append(tmp_path_factory.mktemp("secret site") / f"net{seed}.safetensors")
        save_backbone(Backbone("resnet20", options, variables, Preprocessing(12)), paths[-1])
    return paths
