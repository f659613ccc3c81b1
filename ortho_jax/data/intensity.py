"""From a scan's values to the values that a network gets. Each scan's rule depends on that scan alone."""

import dataclasses
import enum

import numpy as np

from ortho_jax.data.options import CT_WINDOW, ReadOptions
from ortho_jax.errors import InputError

_PERCENTILES = (0.5, 99.5)
_MOST_CLIPPED = 0.2  # Of a region.
_AIR = -500  # Hounsfield units. No other modality is this negative over much of a scan.


class Rule(enum.Enum):
    """How values are brought to uint8, or to float32 in [0, 1]."""

    EIGHT_BIT = "8-bit"
    DISPLAY = "display values"  # An array of another type in [0, 1] or in 0 to 255.
    WINDOW = "one window"
    PERCENTILES = "their own percentiles"


@dataclasses.dataclass(frozen=True)
class Scale:
    """One scan's rule.

    Attributes:
      low, high: the values that become black and white.
      whole: whether display values are whole numbers up to 255, which become uint8.
      modality: "ct" or "other" for a deep image.
      guessed: whether the values alone decided between those.
    """

    rule: Rule
    low: float = 0.0
    high: float = 255.0
    whole: bool = False
    modality: str = ""
    guessed: bool = False

    def apply(self, values: np.ndarray, inverted: bool = False) -> np.ndarray:
        """Returns the scaled values. Those that are missing become black."""
        if self.rule is Rule.EIGHT_BIT or self.whole:
            levels = values.astype(np.uint8, copy=False)
            return 255 - levels if inverted else levels
        if self.rule is Rule.DISPLAY:
            return (values / self.high).astype(np.float32, copy=False)
        scaled = np.clip((values.astype(np.float32) - self.low) / (self.high - self.low), 0, 1)
        return np.nan_to_num(1 - scaled if inverted else scaled, copy=False)

    @property
    def note(self) -> str:
        """The rule in a sentence, or "" where values are shown as they are."""
        if self.rule is Rule.WINDOW and self.modality == "ct":
            return f"CT values are windowed from {self.low:g} to {self.high:g} Hounsfield units."
        if self.rule is Rule.WINDOW:
            return f"Deep images are windowed from {self.low:g} to {self.high:g}."
        if self.rule is Rule.PERCENTILES:
            which = "Deep images other than CT" if self.modality else "All images"
            return f"{which} are scaled between each scan's own 0.5th and 99.5th percentiles."
        return ""


def choose_scale(values: np.ndarray, options: ReadOptions, modality: str, *, bare_array: bool = False) -> Scale:
    """Returns the rule for a whole scan's values.

    Args:
      values: `(slices, rows, columns, channels)`.
      options: the window and the scaling.
      modality: "ct" or "other" if the file or the user says so, or else "".
      bare_array: whether the values come without a header, and so may be display values of any type.
    """
    if options.scaling == "percentiles":
        low, high = _robust_range(values)
        return Scale(Rule.PERCENTILES, low, high)
    if values.dtype == np.uint8:
        return Scale(Rule.EIGHT_BIT)
    modality = modality or ("ct" if options.window and not options.scaling else "")
    may_be_display = bare_array and len(values) == 1 and modality != "ct" and not options.scaling
    if may_be_display and (scale := display_scale(values)):
        return scale
    guessed = not (modality or options.scaling)
    if guessed:
        modality = "ct" if np.mean(values < _AIR) > 0.01 else "other"
    if modality == "ct" or options.scaling == "window":
        low, high = options.window or CT_WINDOW
        return Scale(Rule.WINDOW, low, high, modality=modality, guessed=guessed)
    low, high = _robust_range(values)
    return Scale(Rule.PERCENTILES, low, high, modality=modality, guessed=guessed)


def widened_for(scale: Scale, region: np.ndarray) -> Scale:
    """Returns a percentile range that also holds a region, if much of that is brighter or darker than its scan."""
    low = float(np.nanmin(region)) if np.mean(region < scale.low) > _MOST_CLIPPED else scale.low
    high = float(np.nanmax(region)) if np.mean(region > scale.high) > _MOST_CLIPPED else scale.high
    return dataclasses.replace(scale, low=low, high=high)


def display_scale(values: np.ndarray) -> Scale | None:
    """Returns the rule for an array in [0, 1] or in 0 to 255, and None for any other. 16-bit integers are deep."""
    if values.dtype in (np.uint16, np.int16) or not values.min() >= 0 or values.max() > 255:
        return None
    if values.max() <= 1:
        return Scale(Rule.DISPLAY, high=1.0)
    return Scale(Rule.DISPLAY, whole=bool((values == np.floor(values)).all()))


def common_display_scale(batch: np.ndarray) -> Scale | None:
    """Returns the `display_scale` that each image of a batch has on its own, or None if they differ."""
    scale = display_scale(batch)
    if scale is None or scale.high == 1:
        return scale
    rows = batch.reshape(len(batch), -1)
    alike = (rows.max(axis=1) > 1).all() and (scale.whole or (rows != np.floor(rows)).any(axis=1).all())
    return scale if alike else None


def _robust_range(values: np.ndarray) -> tuple[float, float]:
    finite = values.astype(np.float32).ravel(order="K")
    if values.dtype.kind == "f" and not np.isfinite(finite).all():
        finite = finite[np.isfinite(finite)]
    if finite.size == 0:
        raise InputError("it has no finite pixel")
    low, high = np.percentile(finite, _PERCENTILES, overwrite_input=True).tolist()
    if low == high:  # Nearly all background.
        low, high = float(finite.min()), float(finite.max())
    return (low, high) if high > low else (low, low + 1)
