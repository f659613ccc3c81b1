"""Small invented cases, and backbones that need no weights."""

import dataclasses

import numpy as np

from ortho_jax.backbones import Encoder
from ortho_jax.data.dataset import Stack, digest
from ortho_jax.data.sources import read_images


def quadrants(images):
    """A backbone function: the mean of each quarter of the image."""
    half = images.shape[1] // 2
    return images.reshape(len(images), 2, half, 2, half, 3).mean((2, 4, 5)).reshape(-1, 4)


class Signed(Encoder):
    """Has maps and tokens with negative values, an identity for the cache, and a count of its calls."""

    size, stages, identity = 8, ("maps", "tokens"), "signed"

    def __init__(self):
        self.calls = 0

    def encode(self, images, layers):
        self.calls += 1
        maps = images[..., :2] - 0.75
        return {"maps": maps, "tokens": maps.reshape(len(images), -1, 2), "features": maps.mean((1, 2))}


def random_images(*shape, seed=0):
    return np.random.default_rng(seed).random(shape, np.float32)


def stack_of(slices):
    return Stack(len(slices), digest(slices), lambda positions: slices[positions][..., None])


def whole_cases(sequences, **fields):
    """A Dataset of `sequences`, which maps each name to one `(slices, height, width)` volume per case."""
    data = read_images([volume[len(volume) // 2] for volume in next(iter(sequences.values()))])
    return dataclasses.replace(
        data,
        stacks=[tuple(map(stack_of, volumes)) for volumes in zip(*sequences.values(), strict=True)],
        preparation=dataclasses.replace(data.preparation, sequences=tuple(sequences)),
        **{"measurements": {}, **fields},
    )
