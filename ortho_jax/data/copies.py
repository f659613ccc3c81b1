"""Finds mirrored, rotated, resized and re-saved copies of images.

Each image becomes a small grey thumbnail, sampled on rings around its centre. The strengths of the waves along
each ring do not change when the image is turned or mirrored, so they find candidate pairs quickly. A pair counts
as copies if, at one angle, both their coarse shapes and their fine grain agree. Scans that merely look alike
share the shapes and not the grain.
"""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from PIL import Image

from ortho_jax.data.alignment import bounding_window
from ortho_jax.data.dataset import Images, digest
from ortho_jax.data.splits import link

_SIDE = 32
_SMALLEST = 16  # Pixels. In a smaller image or object, different things look the same.
_RINGS, _ANGLES, _WAVES = 14, 128, 12
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_NEIGHBOURS = 6
_AT_ONCE = 512
_ALL_PAIRS, _LEAF, _TREES = 24_000, 6000, 4  # A larger set is searched in the leaves of random trees.

_CANDIDATE = 0.6  # The least similarity of two signatures that is looked at more closely.
_COARSE = 0.9  # The least correlation of two copies' shapes.
_FINE = (0.8, 0.9, 0.95, 0.98, 0.995)  # That of their grain. It rises within a group until the group is small.
_FINE_IF_OUTLINED = 0.92  # Much of such an object's grain is its outline, which strangers share.
_SMALL_GROUP = 24
_SAME_SIGNATURE = 0.97


@dataclasses.dataclass(frozen=True, slots=True)
class Sketch:
    """What is kept of a picture to compare it with others.

    Attributes:
      thumbnail: grey and square; blank if the picture shows too little to compare.
      turned_digest: for such a picture, a hash that its exact mirrorings and quarter turns share.
      outlined: whether it shows an object on a plain background.
    """

    thumbnail: np.ndarray
    turned_digest: str = ""
    outlined: bool = False


def sketch(image: np.ndarray) -> Sketch:
    """Returns the sketch of a `(height, width, 1 or 3)` picture."""
    step = max(1, min(image.shape[:2]) // (16 * _SIDE))
    grey = image[step // 2 :: step, step // 2 :: step].astype(np.float32)
    whole = grey[..., 0] if grey.shape[-1] == 1 else grey @ _LUMA
    grey = _without_margins(whole)
    if min(grey.shape) < _SMALLEST:
        turns = (np.rot90(side, quarters) for side in (image, image[::-1]) for quarters in range(4))
        return Sketch(np.zeros((_SIDE, _SIDE), np.float16), min(map(digest, turns)))
    small = np.asarray(Image.fromarray(grey).resize((_SIDE, _SIDE), Image.Resampling.BICUBIC))
    small = small - small.mean()
    spread = np.sqrt(np.vdot(small, small) / small.size) or 1
    return Sketch((small / spread).astype(np.float16), outlined=grey is not whole)


def _without_margins(grey: np.ndarray) -> np.ndarray:
    """Cuts out an object that lies small on a plain background, as a masked nodule does."""
    contrast = np.abs(grey - grey[0, 0])
    drawn = contrast > 0.1 * contrast.max()
    if not 0 < np.count_nonzero(drawn) < drawn.size / 4:
        return grey
    inside = grey[bounding_window(drawn)]
    return inside if inside.size < grey.size / 2 else grey


def near_copy_groups(sketches: Sequence[Sketch]) -> np.ndarray:
    """Numbers images so that copies of one another get the same number."""
    from scipy.sparse import coo_array, csgraph

    thumbnails = np.stack([own.thumbnail for own in sketches])
    pairs = _candidate_pairs(_signatures(thumbnails))
    chunks = [pairs[start : start + _AT_ONCE] for start in range(0, len(pairs), _AT_ONCE)]
    agreement = np.concatenate([np.zeros(0), *(_agreement(thumbnails, chunk) for chunk in chunks)])
    outlined = np.array([own.outlined for own in sketches])[pairs].any(axis=1)
    agreement[outlined & (agreement < _FINE_IF_OUTLINED)] = 0
    in_large_group = np.ones(len(pairs), bool)
    for least in _FINE:
        kept = ~in_large_group | (agreement >= least)
        pairs, agreement = pairs[kept], agreement[kept]
        graph = coo_array((np.ones(len(pairs)), pairs.T), shape=(len(sketches), len(sketches)))
        groups = csgraph.connected_components(graph, directed=False)[1]
        in_large_group = np.bincount(groups)[groups[pairs[:, 0]]] > _SMALL_GROUP
    return link([groups.astype(str).tolist(), [own.turned_digest for own in sketches]])


def numbered_if_repeated(groups: np.ndarray) -> np.ndarray:
    """Renumbers the groups that have several members from 0, and gives the others -1."""
    repeated = np.bincount(groups) > 1
    return np.where(repeated, np.cumsum(repeated) - 1, -1)[groups]


def signatures(images: Images) -> np.ndarray:
    """Returns a short float16 vector for each image, which its copies share and from which it cannot be rebuilt."""
    return _signatures(np.stack([sketch(images[index]).thumbnail for index in range(len(images))])).astype(np.float16)


def matches(new: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Tells for each of the `new` signatures whether it is that of a copy of one of the `known` images."""
    known = known.astype(np.float32)
    blocks = np.array_split(new.astype(np.float32), 1 + len(new) // _AT_ONCE)
    return np.concatenate([(block @ known.T).max(axis=1, initial=0) >= _SAME_SIGNATURE for block in blocks])


@functools.cache
def _matrices() -> tuple[np.ndarray, np.ndarray, Any]:
    """Returns a slight and a wider blur along one axis, and the sparse matrix that samples a thumbnail on rings."""
    from scipy.ndimage import gaussian_filter1d
    from scipy.sparse import csr_array

    slight, wider = [gaussian_filter1d(np.eye(_SIDE, dtype=np.float32), width, axis=0) for width in (0.7, 1.5)]
    radii = np.linspace(2, _SIDE / 2 - 1, _RINGS)[:, None]
    angles = np.linspace(0, 2 * np.pi, _ANGLES, endpoint=False)
    places = [((_SIDE - 1) / 2 + radii * wave(angles)).ravel() for wave in (np.sin, np.cos)]
    rows, columns = (np.maximum(0, 1 - np.abs(place - np.arange(_SIDE)[:, None])) for place in places)
    rings = (rows[:, None] * columns[None]).reshape(_SIDE**2, -1) * np.sqrt(radii).repeat(_ANGLES)
    return slight, wider, csr_array(rings.T.astype(np.float32))


def _bands(thumbnails: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the waves along each ring, `(images, rings, waves)`, of the coarse shapes and of the fine grain."""
    from scipy import fft

    slight, wider, rings = _matrices()
    images = thumbnails.astype(np.float32)
    coarse = wider @ images @ wider.T
    fine = slight @ images @ slight.T - coarse
    # Evening out the grain's strength keeps a few sharp edges, which look-alikes share, from deciding.
    strength = wider @ fine**2 @ wider.T
    fine /= np.sqrt(strength + 0.02 * strength.mean(axis=(1, 2), keepdims=True) + 1e-6)
    bands = []
    # The black corners of a rotated copy blur into the outer rings of its shapes.
    for band, rings_used in ((coarse, _RINGS - 3), (fine, _RINGS)):
        polar = (rings @ band.reshape(len(band), -1).T).T.reshape(len(band), _RINGS, _ANGLES)
        waves = fft.rfft(polar[:, :rings_used])[..., : _ANGLES // 4]
        waves[..., 0] = 0  # What is the same at every angle is common to all round things.
        bands.append(waves / (np.sqrt((np.abs(waves) ** 2).sum(axis=(1, 2), keepdims=True)) + 1e-3))
    return bands[0], bands[1]


def _signatures(thumbnails: np.ndarray) -> np.ndarray:
    parts = []
    for chunk in np.array_split(thumbnails, 1 + len(thumbnails) // _AT_ONCE):
        strengths = np.abs(_bands(chunk)[1][:, 1:, 1 : _WAVES + 1])
        # Less what all images have in common: the fall of strength from ring to ring and from wave to wave.
        strengths -= strengths.mean(axis=1, keepdims=True)
        strengths -= strengths.mean(axis=2, keepdims=True)
        flat = strengths.reshape(len(chunk), -1)
        parts.append(flat / (np.linalg.norm(flat, axis=1, keepdims=True) + 1e-6))
    return np.concatenate(parts)


def _candidate_pairs(vectors: np.ndarray) -> np.ndarray:
    """Returns each image with those whose signatures are most like its own, as `(pairs, 2)` indices."""
    usable = np.flatnonzero(vectors.any(axis=1))
    leaves = [usable]
    if len(usable) > _ALL_PAIRS:
        leaves = [leaf for seed in range(_TREES) for leaf in _leaves(vectors, usable, np.random.default_rng(seed))]
    found = [leaf[pairs] for leaf in leaves for pairs in _nearest(vectors[leaf])]
    return np.unique(np.sort(np.concatenate([np.zeros((0, 2), int), *found]), axis=1), axis=0)


def _leaves(vectors: np.ndarray, indices: np.ndarray, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Halves a set along random directions, which seldom parts two copies."""
    if len(indices) <= _LEAF:
        yield indices
        return
    along = vectors[indices] @ random.standard_normal(vectors.shape[1:], np.float32)
    for half in np.array_split(indices[np.argsort(along)], 2):
        yield from _leaves(vectors, half, random)


def _nearest(vectors: np.ndarray) -> Iterator[np.ndarray]:
    for start in range(0, len(vectors), _AT_ONCE):
        rows = np.arange(start, min(start + _AT_ONCE, len(vectors)))
        similarity, nearest = vectors[rows] @ vectors.T, rows
        for _ in range(_NEIGHBOURS):
            similarity[np.arange(len(rows)), nearest] = 0
            nearest = similarity.argmax(axis=1)
            close = similarity[np.arange(len(rows)), nearest] >= _CANDIDATE
            rows, nearest, similarity = rows[close], nearest[close], similarity[close]
            yield np.stack([rows, nearest], axis=1)


def _agreement(thumbnails: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Returns the correlation of each pair's grain at its best angle and mirroring, or 0 if its shapes differ there."""
    from scipy import fft

    involved, places = np.unique(pairs, return_inverse=True)
    first, second = places.reshape(pairs.shape).T
    curves = []
    for waves in _bands(thumbnails[involved]):
        products = [(waves[first] * other).sum(axis=1) for other in (waves[second].conj(), waves[second])]
        curves.append(np.concatenate([fft.irfft(product, 2 * _ANGLES) * _ANGLES for product in products], axis=1))
    best = (curves[0] + curves[1]).argmax(axis=1)
    coarse, fine = (curve[np.arange(len(pairs)), best] for curve in curves)
    return np.where(coarse >= _COARSE, fine, 0)
