from pathlib import Path

from setuptools import find_packages, setup

setup(
    name="ortho_jax",
    version="0.2.0",
    description="Orthogonal convolutions for JAX, and transfer learning to small medical image sets",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.11",
    packages=[*find_packages(include=["ortho_jax*"]), "ortho_jax.configs", "ortho_jax.configs.studies"],
    package_dir={"ortho_jax": "ortho_jax", "ortho_jax.configs": "configs"},
    package_data={"": ["py.typed", "*.pyi"], "ortho_jax.reports": ["*.html"]},
    entry_points={"console_scripts": ["ortho-jax = ortho_jax.cli:run"]},
    install_requires=[
        "absl-py>=2.1",
        "charset-normalizer>=3.4",
        "filelock>=3.16",
        "flax>=0.12.8",
        "huggingface-hub>=1.0",
        "imagecodecs>=2025.3.30",
        "importlib-resources>=6.4",  # TFDS imports it without declaring it.
        "jax>=0.10.2",
        "jinja2>=3.1",
        "joblib>=1.5",
        "lazy-loader>=0.4",
        "matplotlib>=3.10",
        "ml-collections>=1.1",
        # It takes 0.4 s to import beside NumPy 2.4, the last for Python 3.11. JAX imports it.
        "ml-dtypes!=0.7.0; python_version < '3.12'",
        "nibabel>=5.3",
        "numpy>=2.1",
        "optax>=0.2.8",
        "orbax-checkpoint>=0.12.13",
        "pillow>=11.0",
        "platformdirs>=4.3",
        "pydicom>=3.0.1",
        "pynrrd>=1.1",
        "python-calamine>=0.12",
        "safetensors>=0.5",
        "scikit-image>=0.25",
        "scikit-learn>=1.8,<2",  # transfer/recipes/liblinear.py calls its liblinear binding directly.
        "scipy>=1.15",
        "tensorboardX>=2.6.4",
        "tensorflow-datasets>=4.9.10",
        "tifffile>=2025.3.30",
        "tqdm>=4.67",
    ],
    extras_require={
        "tfds": ["tensorflow>=2.20"],  # Only to prepare a TFDS data set for the first time.
        "keras": ["keras>=3.10"],  # Only to load the weights of Keras applications.
        "cluster": ["distributed>=2025.1"],  # Only to run a study's jobs side by side.
        "benchmarks": ["timm>=1.0", "torch>=2.13"],
        "test": [
            "distributed>=2025.1",
            "dm-haiku",
            "equinox",
            "hypothesis",
            "ipykernel",
            "keras>=3.10",
            "mypy",
            "nbclient",
            "openpyxl",
            "pytest",
            "pytest-xdist",
            "ruff",
        ],
    },
)
