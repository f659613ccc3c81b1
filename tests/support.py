"""Independent references and small inputs that several test files share."""

import itertools
import os
import signal
import subprocess
import sys
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
from PIL import Image

ROOT = Path(__file__).parent.parent


def reference_penalty(kernel, strides, dilation=None, groups=1):
    """The penalty and its gradient in float64, from every pair of taps."""
    kernel = np.asarray(kernel, np.float64)
    sizes, width = kernel.shape[:-2], kernel.shape[-1] // groups
    dilation = dilation or (1,) * len(sizes)
    pairs = [
        (a, b, lag)
        for a, b in itertools.product(np.ndindex(*sizes), repeat=2)
        if not np.any(np.mod(lag := tuple(np.subtract(a, b) * dilation), strides))
    ]
    value, gradient = 0.0, np.zeros_like(kernel)
    for start in range(0, kernel.shape[-1], width):
        part, slot = kernel[..., start : start + width], gradient[..., start : start + width]
        residual = {(0,) * len(sizes): -np.eye(width)}
        for a, b, lag in pairs:
            residual[lag] = residual.get(lag, 0) + part[a].T @ part[b]
        value += sum(np.sum(matrix**2) for matrix in residual.values())
        for a, b, lag in pairs:
            slot[a] += 2 * part[b] @ residual[lag].T
            slot[b] += 2 * part[a] @ residual[lag]
    return value, gradient


def dense_operator(kernel, strides, dilation, groups, outputs):
    """The circular convolution as a matrix, with `outputs` positions per axis."""
    *sizes, inputs, channels = kernel.shape
    extent, width = np.multiply(outputs, strides), channels // groups
    matrix = np.zeros((*outputs, channels, *extent, inputs * groups))
    for position, tap, channel in itertools.product(np.ndindex(*outputs), np.ndindex(*sizes), range(channels)):
        source = (np.multiply(position, strides) + np.multiply(tap, dilation)) % extent
        first = channel // width * inputs
        matrix[(*position, channel, *source, slice(first, first + inputs))] += kernel[(*tap, slice(None), channel)]
    return matrix.reshape(np.prod(outputs) * channels, -1)


def random_kernel(shape, seed=0):
    return (np.random.default_rng(seed).normal(size=shape) / np.sqrt(np.prod(shape[:-1]))).astype(np.float32)


def assert_close(actual, expected, tolerance=1e-5):
    """Relative to the largest expected entry."""
    expected = np.asarray(expected)
    np.testing.assert_allclose(np.asarray(actual), expected, rtol=0, atol=tolerance * max(np.abs(expected).max(), 1e-2))


def assert_identical(first, second):
    jax.tree.map(np.testing.assert_array_equal, first, second)


def write_image(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


class Tiny(nn.Module):
    """A user's own module, quick to compile."""

    num_classes: int
    dtype: object = None

    @nn.compact
    def __call__(self, x, train):
        for name, stride in (("first", 1), ("second", 2)):
            x = nn.Conv(8, (3, 3), stride, use_bias=False, dtype=self.dtype, name=name)(x)
            x = nn.relu(nn.BatchNorm(momentum=0.5, name=f"{name}_norm")(x, use_running_average=not train))
        return nn.Dense(self.num_classes, name="head")(x.reshape(len(x), -1))


TINY = f"{__file__}:Tiny"
TINY_FIELDS = {
    "data.source": "digits:012",
    "model.name": TINY,
    "num_epochs": 3,
    "batch_size": 31,  # A prime, so that one device is used.
    "optimizer.learning_rate": 0.01,
    "optimizer.decay_epochs": (2,),
}


def tiny_config(**changes):
    """Double underscores in a keyword stand for dots."""
    from ortho_jax.training.config import default_config
    from ortho_jax.training.overrides import override

    return override(default_config(), TINY_FIELDS | {key.replace("__", "."): value for key, value in changes.items()})


def launch(command, *flags, env=None, **options):
    """Starts a script in launch/ as a user would."""
    argv = [sys.executable, str(ROOT / "launch" / f"{command}.py"), *map(str, flags)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    # A shell's background job ignores Ctrl-C, and its children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    return subprocess.Popen(argv, env=os.environ | (env or {}), **pipes, **options)


def finish(process):
    output, _ = process.communicate(timeout=400)
    assert process.returncode == 0, output
    return output
