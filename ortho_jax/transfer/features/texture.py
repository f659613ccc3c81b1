"""Classical texture features, the baselines of Chan 2023, table 3.5."""

from collections.abc import Callable

import numpy as np
from scipy.signal import fftconvolve
from skimage import feature, filters

from ortho_jax.data import pixels
from ortho_jax.data.dataset import Images

_SIZE = 64
_LEVELS = 32
_ANGLES = np.arange(4) * np.pi / 4


def _glcm(grey: np.ndarray) -> np.ndarray:
    """Six properties of the grey-level co-occurrence matrix, at three distances and four angles."""
    levels = np.minimum(grey * _LEVELS, _LEVELS - 1).astype(np.uint8)
    matrices = feature.graycomatrix(levels, [1, 2, 4], _ANGLES, _LEVELS, symmetric=True, normed=True)
    properties = ("contrast", "dissimilarity", "homogeneity", "energy", "correlation", "ASM")
    return np.ravel([feature.graycoprops(matrices, name) for name in properties])


def _gabor(grey: np.ndarray) -> np.ndarray:
    """The mean and deviation of the response's magnitude, at four frequencies and four angles."""
    kernels = [filters.gabor_kernel(frequency, angle) for frequency in (0.05, 0.1, 0.2, 0.4) for angle in _ANGLES]
    responses = [np.abs(fftconvolve(grey - grey.mean(), kernel, "same")) for kernel in kernels]
    return np.ravel([(response.mean(), response.std()) for response in responses])


TEXTURES: dict[str, Callable[[np.ndarray], np.ndarray]] = {"glcm": _glcm, "gabor": _gabor}


def texture_features(kind: str, images: Images) -> np.ndarray:
    """One row per image, in grey at 64 px."""
    return np.stack([TEXTURES[kind](pixels.resize(images[index], _SIZE).mean(-1)) for index in range(len(images))])
