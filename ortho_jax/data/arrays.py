"""Images held in arrays: .npz archives, scikit-learn's digits, and arrays passed to the library."""

import functools
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ortho_jax.data import pixels
from ortho_jax.data.decoding import Scan
from ortho_jax.data.entries import Entry, Listing, check_count
from ortho_jax.data.options import MAX_ARCHIVE_BYTES, ReadOptions
from ortho_jax.data.spelling import SPLIT_NAMES
from ortho_jax.errors import InputError, listing


def list_archive(path: Path, options: ReadOptions) -> Listing:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_ARCHIVE_BYTES:
                limit = MAX_ARCHIVE_BYTES >> 30
                raise InputError(f"it unpacks to over {limit} GiB, the limit; image folders stream at any size")
        with np.load(path, allow_pickle=False) as arrays:
            return list_arrays(arrays, options)
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError) as error:
        advice = ". Save text as array.astype(str)." if "allow_pickle" in str(error) else ""
        raise InputError(f"Cannot read {path}: {error}{advice}") from error


def list_digits(selection: str, options: ReadOptions) -> Listing:
    """scikit-learn's 8x8 digits: all, or those in a selection such as "01234"."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    kept = np.isin(digits.target.astype(str), list(selection or "0123456789"))
    return list_arrays({"images": digits.images[kept] / 16, "labels": digits.target[kept]}, options)


def list_arrays(arrays: Mapping[str, np.ndarray], options: ReadOptions) -> Listing:
    """Reads `images` or `features`, `labels` and `groups`, each also with a prefix such as `train_`."""
    keys = {key.lower(): key for key in arrays}
    kind = "images" if any(key.endswith("images") for key in keys) else "features"
    prefixes = {"": "train"} | {f"{name}_": split for name, split in SPLIT_NAMES.items()}
    rows, parts = [], []
    for prefix, split in prefixes.items():
        if prefix + kind not in keys:
            continue
        parts.append(np.asarray(arrays[keys[prefix + kind]]))
        count = len(parts[-1])
        check_count(count)
        columns = []
        for names in ([options.label_column, "labels"], [options.patient_column, "groups", "patients", "patient_ids"]):
            key = next((keys[prefix + name] for name in map(str.lower, names) if prefix + name in keys), None)
            columns.append([""] * count if key is None else _texts(np.asarray(arrays[key]), count, key))
        rows += [(f"{prefix}{kind}[{i}]", *cells, split) for i, cells in enumerate(zip(*columns, strict=True))]
    if not parts:
        raise InputError(f"expected arrays named images and labels, or train_images and so on; got {listing(arrays)}")
    content = parts[0] if len(parts) == 1 else np.concatenate(parts)
    entries = [Entry(name, None, *facts) for name, *facts in rows]
    if kind == "features":
        if content.ndim != 2 or not np.isfinite(content).all():
            raise InputError("features must be a finite array of shape (examples, features)")
        names = [f"feature_{index}" for index in range(content.shape[1])]
        return Listing(entries, arrays=content.astype(np.float32), feature_names=tuple(names))
    scans = _as_scans(content)
    if scans.shape[1] == 1 and (ready := _ready_pixels(scans[:, 0])) is not None:
        return Listing(entries, arrays=ready)
    loaders = [functools.partial(pixels.render, Scan(scan), options) for scan in scans]
    return Listing([Entry(name, load, *facts) for load, (name, *facts) in zip(loaders, rows, strict=True)])


def load_array(image: np.ndarray, options: ReadOptions) -> pixels.Picture:
    """One image by the rules for an array of them."""
    (frames,) = _as_scans(np.asarray(image)[None])
    ready = _ready_pixels(frames) if len(frames) == 1 else None
    return pixels.render(Scan(frames), options) if ready is None else pixels.Picture(ready[0])


def _texts(values: np.ndarray, count: int, key: str) -> list[str]:
    if values.ndim == 2 and values.shape[1] > 1:
        if not (np.isin(values, (0, 1)).all() and (values.sum(1) == 1).all()):
            raise InputError(f"{key} gives an image several values; only one class per image is supported")
        values = values.argmax(1)
    if values.size != count:
        raise InputError(f"{key} has {values.size} entries for {count} images")
    return values.ravel().astype(str).tolist()


def _as_scans(images: np.ndarray) -> np.ndarray:
    """To `(examples, frames, height, width, channels)`."""
    if images.ndim not in (3, 4, 5) or images.dtype.kind not in "buif":
        raise InputError(f"images are numbers of shape (n, height, width[, channels]); got {images.shape}")
    if images.ndim > 3 and images.shape[-1] > 4 and images.shape[1] in (1, 3):
        images = np.moveaxis(images, 1, -1)
    elif images.ndim == 4 and images.shape[1] == images.shape[2] != images.shape[3] > 4:  # Square slices, stacked last.
        images = np.moveaxis(images, 3, 1)[..., None]
    elif images.ndim == 3 or images.shape[-1] > 4:
        images = images[..., None]
    images = images[..., :3] if images.shape[-1] > 2 else images[..., :1]
    return images if images.ndim == 5 else images[:, None]


def _ready_pixels(images: np.ndarray) -> np.ndarray | None:
    """Arrays that hold display values, in [0, 1] or 0 to 255, need no intensity rule."""
    if images.dtype == np.uint8:
        return images
    if images.dtype in (np.uint16, np.int16) or not images.min() >= 0 or images.max() > 255:
        return None
    if images.max() <= 1:
        return images.astype(np.float32)
    return images.astype(np.uint8) if (images % 1 == 0).all() else (images / 255).astype(np.float32)
