from pathlib import Path

from setuptools import find_packages, setup

setup(
    name="ortho_jax",
    version="0.2.0",
    description="Orthogonal convolutions for JAX, and transfer learning to small medical image sets",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.14",
    packages=[*find_packages(include=["ortho_jax*"]), "ortho_jax.configs", "ortho_jax.configs.studies"],
    package_dir={"ortho_jax": "ortho_jax", "ortho_jax.configs": "configs"},
    package_data={"": ["py.typed", "*.pyi"], "ortho_jax.reports": ["*.html"]},
    entry_points={"console_scripts": ["ortho-jax = ortho_jax.cli:run"]},
    install_requires=[
        "absl-py>=2.5",
        "charset-normalizer>=3.5",
        "filelock>=4.7",
        "flax>=0.12.13",
        "huggingface-hub>=2.9",
        "imagecodecs>=2027.1.1",
        "importlib-resources>=7.1",  # TFDS imports it without declaring it.
        "jax>=0.12.2",
        "jinja2>=3.1",
        "joblib>=1.6",
        "lazy-loader>=0.6",
        "matplotlib>=3.11",
        "ml-collections>=1.1",
        "nibabel>=5.5",
        "numpy>=2.5",
        "optax>=0.2.9",
        "orbax-checkpoint>=0.12.13",
        "pillow>=13.1",
        "platformdirs>=4.16",
        "pydicom>=3.0.2",
        "pynrrd>=1.1",
        "python-calamine>=0.12",
        "safetensors>=0.8",
        "scikit-image>=0.26",
        "scikit-learn>=1.10,<2",  # transfer/recipes/liblinear.py calls its liblinear binding directly.
        "scipy>=1.18",
        "tensorboardX>=2.6.5",
        "tensorflow-datasets>=4.9.10",
        "tifffile>=2027.1.6",
        "tqdm>=4.70",
    ],
    extras_require={
        # Only to prepare a TFDS data set for the first time. TensorFlow 2.22 fails to import beside NumPy 2.6.
        "tfds": ["tensorflow>=2.22", "numpy<2.6"],
        "keras": ["keras>=3.16"],  # Only to load the weights of Keras applications.
        "cluster": ["distributed>=2027.1"],  # Only to run a study's jobs side by side.
        "benchmarks": ["timm>=1.1", "torch>=2.16"],
        "test": [
            "distributed>=2027.1",
            "dm-haiku",
            "equinox",
            "hypothesis",
            "ipykernel",
            "keras>=3.16",
            "mypy",
            "nbclient",
            "openpyxl",
            "pytest",
            "pytest-xdist",
            "ruff",
        ],
    },
)
