"""What every source is read into."""

import collections
import dataclasses
import hashlib
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ortho_jax.data.options import ReadOptions

SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "validation"),
    **dict.fromkeys(["test", "testing", "holdout"], "test"),
}


@dataclasses.dataclass(frozen=True)
class LazyImages:
    """Images that are decoded on access, for sets too large to hold."""

    loaders: Sequence[Callable[[], Any]]

    def __len__(self) -> int:
        return len(self.loaders)

    def __getitem__(self, index: int) -> np.ndarray:
        return self.loaders[index]().image


Images = np.ndarray | list[np.ndarray] | LazyImages


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Examples in the order of their source. Every array has one entry per example.

    Attributes:
      images: each `(height, width, 1 or 3)`, uint8 or float32 in [0, 1]. Empty for a table of features.
      features: ready-made features, `(examples, len(feature_names))`.
      names: file paths, or positions in an archive.
      labels: indices into `classes`; -1 where no label is needed.
      patients: ids; the name itself where none is known.
      units: examples that must share a fold have one number: a patient's, and identical ones.
      splits: "train", "validation" or "test".
      digests: hashes of the content.
      regions: whether every image was cut out by a table's mask or box.
      feature_names: the columns of ready-made features; empty for images.
      options: those that give new images the same treatment.
      notes: what the reader decided. They hold no id or file name, so reports may show them.
      preparation: those of the notes that say how the pixels were chosen and scaled.
    """

    images: Images
    features: np.ndarray
    names: np.ndarray
    labels: np.ndarray
    patients: np.ndarray
    units: np.ndarray
    splits: np.ndarray
    digests: np.ndarray
    classes: tuple[str, ...]
    patients_known: bool
    regions: bool
    feature_names: tuple[str, ...]
    options: ReadOptions
    notes: tuple[str, ...]
    preparation: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.names)

    def take(self, indices: np.ndarray) -> "Dataset":
        """The examples at these positions."""
        fields = ("features", "names", "labels", "patients", "units", "splits", "digests")
        images: Images
        if isinstance(self.images, LazyImages):
            images = LazyImages([self.images.loaders[index] for index in indices])
        elif isinstance(self.images, list):
            images = [self.images[index] for index in indices] if self.images else []
        else:
            images = self.images[indices]
        return dataclasses.replace(self, images=images, **{name: getattr(self, name)[indices] for name in fields})

    def image_codes(self) -> np.ndarray:
        """The digests, cut to 64-bit numbers that are cheap to store."""
        return np.array([int(content[:16], 16) for content in self.digests.tolist()], np.uint64)

    def fingerprint(self) -> str:
        """Changes with the content, the labels, the grouping or the splits."""
        return digest(np.concatenate([a.astype("S") for a in (self.digests, self.labels, self.units, self.splits)]))


def digest(array: np.ndarray) -> str:
    hasher = hashlib.sha256(f"{array.shape}{array.dtype}".encode())
    hasher.update(np.ascontiguousarray(array).data)
    return hasher.hexdigest()[:32]


def text_key(text: str) -> str:
    """What is left of a label or id without case, width, stray or invisible characters, or a spreadsheet's ".0"."""
    text = "".join(c for c in unicodedata.normalize("NFKC", text) if c.isprintable() or c.isspace())
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", " ".join(text.split())).casefold()


def natural_order(text: str) -> list[Any]:
    """Sorts "2" before "10"."""
    return [(int(part), part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", text.casefold()))]


def unify_spellings(texts: Iterable[str]) -> list[str]:
    """Gives texts with the same `text_key` their commonest spelling."""
    cleaned = [" ".join(text.split()) for text in texts]
    counts = collections.Counter(cleaned)
    spelling = {text_key(text): text for text in sorted(counts, key=lambda text: (counts[text], -len(text), text))}
    replacement = {text: spelling[text_key(text)] for text in counts}
    return [replacement[text] for text in cleaned]
