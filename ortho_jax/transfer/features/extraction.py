"""Runs an encoder over stacks of slices, in batches, and keeps the results in the cache."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import joblib
import numpy as np

from ortho_jax.backbones.encoder import Encoder
from ortho_jax.data import pixels
from ortho_jax.data.dataset import Stack
from ortho_jax.errors import InputError
from ortho_jax.progress import progress_bar
from ortho_jax.threads import map_ahead
from ortho_jax.transfer.features import cache
from ortho_jax.transfer.features.pooling import View, pool

MAX_SLICES = 64  # Of a longer stack, this many are taken, evenly spaced.
# The means describe the whole region and its heart, and the maximum keeps what only one slice shows.
SLICE_SUMMARIES = ("mean", "central mean", "maximum")

_CACHE_LAYOUT = 3  # Raise it whenever what is stored for a stack changes.
_PIXELS_AT_ONCE = 2**22  # Over all threads, or in one batch on an accelerator. It bounds the memory.
_STACKS_PER_STORE = 256
_WIDTHS = "widths"  # The cache entry that holds the width of each layer's features.
# It shows the widths where no other stack does.
_GREY = Stack(1, "grey", lambda positions: np.full((1, 1, 1, 1), 0.5, np.float32))


@dataclasses.dataclass(frozen=True)
class Extracted:
    """The features of stacks of slices.

    Attributes:
      per_stack: for each stack, one row if it has one slice. Otherwise a row for each of `SLICE_SUMMARIES`.
      widths: how many columns each of the view's layers gives.
    """

    per_stack: list[np.ndarray]
    widths: tuple[int, ...]

    def summary(self, name: str = "mean") -> np.ndarray:
        """Returns one of `SLICE_SUMMARIES` for each stack. Of a single slice, they are all the same."""
        position = SLICE_SUMMARIES.index(name)
        return np.stack([rows[position if len(rows) > 1 else 0] for rows in self.per_stack])


def extract(encoder: Encoder, view: View, stacks: Sequence[Stack], *, cached: bool) -> Extracted:
    """Returns the stacks' features in one view. Memory holds the pixels of only one stack at a time."""
    key = cache_key(encoder, view) if cached else None
    distinct = {stack.digest: stack for stack in stacks}
    known = cache.fetch(key, [_WIDTHS, *distinct])
    todo = [stack for digest, stack in distinct.items() if digest not in known]
    if not todo and _WIDTHS not in known:
        todo = [_GREY]
    counts = [min(stack.count, MAX_SLICES) for stack in todo]
    slices = (image for stack in todo for image in stack.slices(MAX_SLICES))
    per_slice = _features_of_each(encoder, view, slices)
    unsaved: dict[str, np.ndarray] = {}
    with progress_bar(f"features at {view.size} px", sum(counts), "image") as bar:
        for stack, count in zip(todo, counts, strict=True):
            by_layer = list(itertools.islice(per_slice, count))
            rows = np.array([np.concatenate(layers) for layers in by_layer], np.float32)
            if not np.isfinite(rows).all():
                raise InputError("The backbone gives features that are not finite.")
            unsaved[stack.digest] = rows[0] if count == 1 else _summaries(rows).ravel()
            bar.update(count)
            if len(unsaved) == _STACKS_PER_STORE or stack is todo[-1]:
                unsaved[_WIDTHS] = np.array([len(layer) for layer in by_layer[0]])
                cache.store(key, unsaved)
                known |= unsaved
                unsaved = {}
    widths = tuple(int(width) for width in known[_WIDTHS])
    return Extracted([known[stack.digest].reshape(-1, sum(widths)) for stack in stacks], widths)


def _summaries(per_slice: np.ndarray) -> np.ndarray:
    """Returns the `SLICE_SUMMARIES` of a stack's features. The central mean is over the middle half of the slices."""
    count = len(per_slice)
    central = per_slice[count // 4 : count - count // 4]
    return np.stack([per_slice.mean(0), central.mean(0), per_slice.max(0)])


def cache_key(encoder: Encoder, view: View) -> str | None:
    """Returns all that decides a stack's features besides its pixels, or None if the encoder cannot tell."""
    if encoder.identity is None:
        return None
    device = jax.local_devices()[0]
    settings = [jax.config.values[name] for name in ("jax_default_matmul_precision", "jax_enable_x64")]
    return repr((encoder.identity, view, device.platform, device.device_kind, *settings, MAX_SLICES, _CACHE_LAYOUT))


def batch_size_for(size: int) -> int:
    """Returns the images to a batch. Only their size decides it, so no image's features depend on its company."""
    if jax.default_backend() == "cpu":  # The maps of a larger batch fall out of the processor's cache.
        return int(np.clip(2 * 224**2 // size**2, 1, 50))
    return int(np.clip(_PIXELS_AT_ONCE // size**2, 1, 256))


def resized_batches(images: Iterable[np.ndarray], size: int) -> Iterator[tuple[np.ndarray, int]]:
    """Yields batches of one shape, each with the number of its images that are not padding."""
    resized = (pixels.resize(image, size) for image in images)
    batch_size = batch_size_for(size)
    while chunk := list(itertools.islice(resized, batch_size)):
        padding = [chunk[-1]] * (batch_size - len(chunk))
        yield np.array(chunk + padding, np.float32), len(chunk)


def encode(encoder: Encoder, view: View, batch: np.ndarray) -> list[jax.Array]:
    """Returns the outputs of a view's layers for a batch, and then for its mirror images if the view has those."""
    if view.mirrored:
        batch = np.concatenate([batch, batch[:, :, ::-1]])
    outputs = encoder.encode(batch, view.layers)
    if absent := [layer for layer in view.layers if layer not in outputs]:
        raise InputError(f"The backbone gave no output named {absent[0]!r}.")
    return [outputs[layer] for layer in view.layers]


def _features_of_each(encoder: Encoder, view: View, images: Iterable[np.ndarray]) -> Iterator[tuple[np.ndarray, ...]]:
    """Returns each image's vector for each layer."""

    def rows_of(padded: tuple[np.ndarray, int]) -> Iterable[tuple[np.ndarray, ...]]:
        batch, count = padded
        pooled = pool(encode(encoder, view, batch), view)
        return zip(*[np.asarray(layer)[:count] for layer in pooled], strict=True)

    batches = resized_batches(images, view.size)
    if not encoder.thread_safe:
        return itertools.chain.from_iterable(map(rows_of, batches))
    # One batch alone leaves cores idle.
    batches_at_once = _PIXELS_AT_ONCE // (batch_size_for(view.size) * view.size**2)
    threads = min(joblib.cpu_count(), max(2, batches_at_once))
    return itertools.chain.from_iterable(map_ahead(_with_callers_settings(rows_of), batches, threads))


def _with_callers_settings(function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns the function under this thread's JAX settings, which another thread would not inherit."""
    contexts = (jax.default_device, jax.default_matmul_precision, jax.enable_x64)
    for context in contexts:
        function = context(context.value)(function)
    return function
