"""Prepares one case: decodes its scans, cuts out its region, scales it and measures it."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from ortho_jax.data import intensity, measurements, pixels, regions
from ortho_jax.data.dataset import Stack, digest
from ortho_jax.data.formats.scan import Scan
from ortho_jax.data.manifest import Region, Source
from ortho_jax.data.options import ReadOptions, comma_list
from ortho_jax.errors import InputError

_MOST_CHANNELS = 8  # More are the time points of a film, of which the first is taken.
_FEW_VALUES = 8  # At most so many, and an image looks like a mask.
_NOISE = 32  # Grey levels by which JPEG may move a mask's black and white.

Reader = Callable[..., Any]  # From a source to its scan or outlines.


@dataclasses.dataclass(frozen=True)
class Rules:
    """What is done alike to every case of a data set.

    Attributes:
      options: the user's.
      modalities: by sequence, for files that do not say; as a saved classifier found them.
      measure_boxes: whether a box marks a finding, whose size counts, and is no mere tile.
      held_bytes: the most that a case's slices may take in memory. Larger ones are decoded again on use.
    """

    options: ReadOptions
    modalities: Mapping[str, str] = dataclasses.field(default_factory=dict)
    measure_boxes: bool = False
    held_bytes: int = 2**22


@dataclasses.dataclass(frozen=True)
class Signs:
    """What one sequence of one case looked like, for the checks of the whole set.

    Attributes:
      scale: the rule that it got.
      distinct_values: of the whole scan, counted up to a few.
      flattened: whether scaling left one value, where there were several.
      too_bright: the share of the region above the window, if no value of the scan is negative; else 0.
      lowest: the region's lowest value, if it is `too_bright`.
      whole: whether the region is the whole plane.
    """

    scale: intensity.Scale
    distinct_values: int = _FEW_VALUES + 1
    flattened: bool = False
    too_bright: float = 0.0
    lowest: float = 0.0
    whole: bool = True

    @property
    def blank(self) -> bool:
        """Whether the scan has one value only."""
        return self.distinct_values == 1

    @property
    def like_a_mask(self) -> bool:
        """Whether the scan has the few values of a label map."""
        return self.distinct_values <= _FEW_VALUES


@dataclasses.dataclass(frozen=True)
class PreparedCase:
    """One case's share of a `Dataset`. `stacks` and `signs` are by sequence; `voxels` counts all that was decoded."""

    image: np.ndarray
    digest: str
    stacks: dict[str, Stack]
    signs: dict[str, Signs]
    measurements: dict[str, float] = dataclasses.field(default_factory=dict)
    cues: dict[str, float | str] = dataclasses.field(default_factory=dict)
    notes: tuple[str, ...] = ()
    voxels: int = 0

    @property
    def is_one_picture(self) -> bool:
        """Whether `image` is all there is."""
        return [stack.count for stack in self.stacks.values()] == [1]

    def without_image(self) -> PreparedCase:
        """Returns the case with an empty `image`, to free its memory."""
        return dataclasses.replace(self, image=np.empty(0))


@dataclasses.dataclass(frozen=True)
class _View:
    """The region in one sequence: a scan, or one channel of it."""

    name: str
    scan: Scan
    cut: regions.Cut
    scale: intensity.Scale
    owns_region: bool

    def scaled(self, window: Any) -> np.ndarray:
        """Returns part of the region as the network gets it."""
        return _scaled(self.cut, self.scale, self.scan.inverted, self.scan.bare_array, window)


def _scaled(cut: regions.Cut, scale: intensity.Scale, inverted: bool, bare_array: bool, window: Any) -> np.ndarray:
    slices = scale.apply(cut.values[window], inverted)
    if not bare_array:
        slices = pixels.without_false_colour(slices)
    if cut.voxel_size is not None:
        slices = pixels.in_true_proportions(slices, *cut.voxel_size[1:])
    return np.array(slices, order="C")


def decode(source: Source) -> Any:
    """Returns a source's scan or outlines."""
    return source.read()


def prepare_case(sources: Mapping[str, Source], region: Region, rules: Rules, read: Reader = decode) -> PreparedCase:
    """Prepares a case from its scans by sequence. `read` decodes a source, and may remember the last few."""
    pictures, cues, stacks, signs = [], [], {}, {}
    notes: list[str] = []
    measured: dict[str, float] = {}
    voxels = 0
    for position in range(len(sources)):
        views_of = functools.partial(_views, sources, position, region, rules)
        views = views_of(read)
        for view in views:
            pictures.append(view.scaled(view.cut.shown_window())[0])
            reload = functools.partial(_load_again, views_of, view.name)
            stacks[view.name] = _stack(view, pictures[-1], reload, rules.held_bytes // (len(sources) * len(views)))
            signs[view.name] = _signs(view, pictures[-1])
            measured |= _measure(view, region, rules)
            cues.append(_cues(view.scan))
            notes += filter(None, [view.scale.note, *view.scan.notes, *_notes(view)])
            voxels += view.scan.pixels.size
    first = next(iter(stacks.values()))
    image_digest = first.digest if first.count == 1 else digest(pictures[0])
    return PreparedCase(pictures[0], image_digest, stacks, signs, measured, cues[0], tuple(notes), voxels)


def _views(sources: Mapping[str, Source], position: int, region: Region, rules: Rules, read: Reader) -> list[_View]:
    """Returns the views of the source at this position: one, or one for each of its channels."""
    name, source = list(sources.items())[position]
    scan = _named(read, source, name)
    if not isinstance(scan, Scan):
        raise InputError("it holds outlines, and no image")
    own_mask = position < len(region.masks)
    shares_region = not own_mask and (region.masks or region.box or region.slice is not None)
    first = read(next(iter(sources.values()))) if shares_region else scan
    mask = _named(read, region.masks[position if own_mask else 0], "its mask") if region.masks else None
    cut = regions.cut_out(scan, region, mask, first, rules.options)
    stated = comma_list(rules.options.modality) or [""]
    views = []
    for index, (suffix, part, part_cut) in enumerate(_by_channel(scan, cut, rules.options)):
        sequence = f"{name} {suffix}".strip()
        modality = scan.modality or rules.modalities.get(sequence) or stated[min(position, len(stated) - 1)]
        scale = intensity.choose_scale(part.pixels, rules.options, modality, bare_array=scan.bare_array)
        if region.is_cut and scale.rule is intensity.Rule.PERCENTILES:
            scale = intensity.widened_for(scale, part_cut.values)
        views.append(_View(sequence, part, part_cut, scale, owns_region=index == 0 and (own_mask or position == 0)))
    return views


def _named(read: Reader, source: Source, name: str) -> Any:
    """Decodes one of a case's several files. An error says which."""
    try:
        return read(source)
    except Exception as error:  # Decoders raise anything at all on a damaged file.
        if not name:
            raise
        raise InputError(f"{name}: {error}") from error


def _by_channel(scan: Scan, cut: regions.Cut, options: ReadOptions) -> Iterator[tuple[str, Scan, regions.Cut]]:
    """Yields a grey or colour scan as it is, and any other channel by channel, with a name for each."""
    count = scan.pixels.shape[-1]
    chosen = [int(channel) for channel in comma_list(options.channels)]
    if count == 1 or (scan.colour and count == 3 and not chosen):
        yield "", scan, cut
        return
    note = f"Of the channels or time points in each file, these are used: {options.channels}."
    if not chosen and count <= _MOST_CHANNELS:
        chosen, note = list(range(count)), "Each channel or time point of a file is a sequence of its own."
    elif not chosen:
        chosen, note = [0], "Of each time series, the first time point is used. --channels chooses others."
    if max(chosen) >= count:
        raise InputError(f"channel {max(chosen)} is not among its {count}, counted from 0")
    for index in chosen:
        part = dataclasses.replace(scan, pixels=scan.pixels[..., index, None], notes=(*scan.notes, note))
        part_cut = dataclasses.replace(cut, values=cut.values[..., index, None])
        yield f"channel {index}" if len(chosen) > 1 else "", part, part_cut


def _stack(view: _View, shown: np.ndarray, reload: Callable[[np.ndarray], np.ndarray], held_bytes: int) -> Stack:
    values = view.cut.values
    if len(values) == 1:
        return Stack(1, digest(shown), shown[None].__getitem__ if shown.nbytes <= held_bytes else reload)
    values = np.array(values, order="C")  # A copy, so that the rest of the scan is freed.
    treatment = f"{digest(values)}{view.scale.low, view.scale.high, view.scan.inverted}{view.cut.voxel_size}"
    held = regions.Cut(values, view.cut.voxel_size)
    load = functools.partial(_scaled, held, view.scale, view.scan.inverted, view.scan.bare_array)
    content = hashlib.sha256(treatment.encode()).hexdigest()[:32]
    return Stack(len(values), content, load if values.nbytes <= held_bytes else reload)


def _load_again(views_of: Callable[[Reader], list[_View]], name: str, positions: np.ndarray) -> np.ndarray:
    return next(view for view in views_of(decode) if view.name == name).scaled(positions)


def _signs(view: _View, shown: np.ndarray) -> Signs:
    values, scale = view.cut.values, view.scale
    too_bright = lowest = 0.0
    flattened = False
    if scale.rule is intensity.Rule.WINDOW:
        raw = values[view.cut.shown_window()]
        flattened = np.ptp(shown) == 0 and np.nanmax(raw) > np.nanmin(raw)
        if np.nanmin(raw) >= 0 and np.nanmin(view.scan.pixels) >= 0:
            too_bright, lowest = float(np.mean(raw > scale.high)), float(np.nanmin(raw))
    whole = values[0].size >= view.scan.pixels[0].size
    return Signs(scale, _count_values(view.scan.pixels), bool(flattened), too_bright, lowest, whole)


def _count_values(values: np.ndarray) -> int:
    """Counts a scan's distinct values, but no further than is needed to tell it from a mask."""
    middle_row = values[len(values) // 2, values.shape[1] // 2, :, 0]
    if values.dtype == np.uint8 and _is_black_and_white(values, middle_row):
        return 2
    if len(set(middle_row[:: 1 + len(middle_row) // 64].tolist())) > _FEW_VALUES and not np.isnan(middle_row).any():
        return _FEW_VALUES + 1
    if (values == values[0, 0, 0]).all():  # One colour is blank too.
        return 1
    seen = np.unique(values[len(values) // 2])
    for plane in values:
        if len(seen) > _FEW_VALUES:
            break
        seen = np.union1d(seen, plane)
    return len(seen)


def _is_black_and_white(values: np.ndarray, middle_row: np.ndarray) -> bool:
    """Tells whether 8-bit values are two tones but for a little noise at the edges, as in a mask saved as JPEG."""
    if 4 * np.count_nonzero((middle_row > _NOISE) & (middle_row < 255 - _NOISE)) > len(middle_row):
        return False  # Most scans end here.
    black, white = np.count_nonzero(values <= _NOISE), np.count_nonzero(values >= 255 - _NOISE)
    return bool(4 * (values.size - black - white) < min(black, white))


def _measure(view: _View, region: Region, rules: Rules) -> dict[str, float]:
    found: dict[str, float] = {}
    seen_as_stored = view.scale.rule is intensity.Rule.EIGHT_BIT and view.cut.numbers is None
    if not seen_as_stored and rules.options.scaling != "percentiles":
        found |= {f"intensity/{view.name}/{name}": value for name, value in measurements.intensities(view.cut).items()}
    is_finding = view.cut.names or (rules.measure_boxes and region.box and not region.point)
    if is_finding and view.owns_region:
        found |= {f"size/{view.name}/{name}": value for name, value in measurements.sizes(view.cut).items()}
    return found


def _notes(view: _View) -> Iterator[str]:
    if view.cut.by_voxels:
        yield "Masks without their scans' geometry are laid on them voxel by voxel."
    if len(view.cut.values) > 1:
        shown = "the one with the largest mask area" if view.cut.names else "the middle one"
        yield f"Volumes are sliced in the plane in which they were acquired. Where one slice is needed, it is {shown}."


def _cues(scan: Scan) -> dict[str, float | str]:
    count, height, width, channels = scan.pixels.shape
    cues: dict[str, float | str] = {"width": width, "height": height, "slices": count, "channels": channels}
    cues["bit depth"] = 8 * scan.pixels.itemsize
    if (voxel_size := scan.voxel_size) is not None:
        cues["pixel spacing"], cues["slice spacing"] = voxel_size[1:].mean().round(4), voxel_size[0].round(4)
    return cues | dict(scan.facts)
