"""Numbers that scaling and resizing would discard: a region's raw values, and its structures' sizes."""

import numpy as np

from ortho_jax.data.regions import Cut

_PERCENTILES = (2, 10, 25, 50, 75, 90, 98)
_MOST_VALUES = 2**20  # More are sampled evenly.


def intensities(cut: Cut) -> dict[str, float]:
    """Returns statistics of the raw values in a region, and the mean of each of a mask's several structures."""
    if cut.numbers is None:
        return {name: float(values[0]) for name, values in whole_intensities(cut.values[None]).items()}
    grey = _grey(cut.values[cut.numbers > 0])
    found = {name: float(values[0]) for name, values in _statistics(grey[None]).items()}
    for number, name in cut.names.items():
        if (inside := cut.numbers == number).any():
            found[f"mean of {name}"] = float(_statistics(_grey(cut.values[inside])[None])["mean"][0])
    return found


def whole_intensities(batch: np.ndarray) -> dict[str, np.ndarray]:
    """Returns statistics of each `(slices, rows, columns, channels)` image in a batch, and of its central half.

    An image that was cut around a finding beforehand has the finding in its centre.
    """
    step = int(np.ceil(np.sqrt(np.prod(batch.shape[1:4]) / _MOST_VALUES)))
    grey = _grey(batch[:, :, ::step, ::step])
    centre = grey[(slice(None), *(slice(size // 4, size - size // 4) for size in grey.shape[1:]))]
    central = _statistics(centre.reshape(len(batch), -1))
    return _statistics(grey.reshape(len(batch), -1)) | {f"central {name}": values for name, values in central.items()}


def _grey(values: np.ndarray) -> np.ndarray:
    return values[..., 0].astype(np.float32) if values.shape[-1] == 1 else values.mean(-1, dtype=np.float32)


def _statistics(rows: np.ndarray) -> dict[str, np.ndarray]:
    """Summarises each row. Padding, which is NaN, occurs only where there is a single row."""
    finite = np.isfinite(rows).all(axis=0)
    if not finite.all():
        rows = rows[:, finite] if finite.any() else np.full((len(rows), 1), np.nan)
    rising = np.sort(rows, axis=1)
    last = rows.shape[1] - 1
    percentiles = {f"percentile {rank}": rising[:, round(last * rank / 100)] for rank in _PERCENTILES}
    return {"mean": rising.mean(axis=1), "deviation": rising.std(axis=1), **percentiles}


def sizes(cut: Cut) -> dict[str, float]:
    """Returns each structure's volume, largest area, outline and length, in millimetres or else in pixels.

    A cut without a mask is one structure, named "box". The outline is the area of the walls of all its slices.
    """
    thickness, height, width = (1.0, 1.0, 1.0) if cut.voxel_size is None else cut.voxel_size.tolist()
    numbers = np.ones(cut.values.shape[:3], np.uint8) if cut.numbers is None else cut.numbers
    found = {}
    for number, name in (cut.names or {1: "box"}).items():
        inside = np.pad(numbers == number, ((0, 0), (1, 1), (1, 1)))
        areas = np.count_nonzero(inside, axis=(1, 2)) * height * width
        edges = np.count_nonzero(np.diff(inside, axis=1)) * width + np.count_nonzero(np.diff(inside, axis=2)) * height
        rows, columns = inside.any(axis=(0, 2)).sum(), inside.any(axis=(0, 1)).sum()
        found[f"{name}/volume"] = float(areas.sum() * thickness)
        found[f"{name}/largest area"] = float(areas.max())
        found[f"{name}/outline"] = float(edges * thickness)
        found[f"{name}/length"] = float(max(rows * height, columns * width))
    return found
