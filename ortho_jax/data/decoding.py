"""Decodes the cases of a `Manifest` to checked pixels, holding no more of them than memory allows."""

import dataclasses
import functools
import itertools
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np

from ortho_jax.data import checks, copies, intensity, measurements, preparing, released
from ortho_jax.data.alignment import EmptyMask
from ortho_jax.data.ambiguity import Ambiguous, flag
from ortho_jax.data.dataset import Images, LazyImages, Stack, digest
from ortho_jax.data.layout.request import Request
from ortho_jax.data.manifest import WHOLE, Cases, Manifest, Region, Source
from ortho_jax.data.preparing import PreparedCase, Rules
from ortho_jax.errors import InputError, listing

_HELD_BYTES = 2**28  # Larger sets of pictures are decoded again on use, so memory stays flat.
_HELD_STACK_BYTES = 2**30
_VOXELS_AT_ONCE = 2**27  # Over all threads. Each takes about ten bytes while it is prepared.
_VOXELS_WORTH_A_THREAD = 2**14  # Smaller images keep Python busy, and not their decoder.


@dataclasses.dataclass(frozen=True)
class Pixels:
    """The part of a `Dataset` that comes from decoding. `kept` are the manifest's cases that it holds."""

    kept: Sequence[int]
    images: Images
    digests: list[str]
    sketches: Sequence[copies.Sketch] = ()
    modalities: Mapping[str, str] = dataclasses.field(default_factory=lambda: {"": ""})
    stacks: Sequence[tuple[Stack, ...]] = ()
    measurements: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    cues: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    notes: tuple[str, ...] = ()


def take_whole_array(manifest: Manifest, request: Request) -> Pixels | None:
    """Takes an archive's pictures at once if all get the same rule, as preparing them one by one would."""
    batch, options = manifest.cases.pixels, request.options
    if batch is None:
        return None
    measured = {}
    if request.as_released:
        images = released.display_images(batch)
    elif batch.shape[1] > 1 or batch.shape[-1] not in (1, 3) or options.scaling or options.channels:
        images = None
    elif batch.dtype == np.uint8:
        images = batch[:, 0]
    else:
        is_ct = options.modality == "ct" or (options.window and not options.modality)
        scale = None if is_ct else intensity.common_display_scale(batch)
        images = scale.apply(batch[:, 0]) if scale else None
        measured = measurements.whole_intensities(batch) if scale else {}
    if images is None:
        return None
    kept = np.arange(len(images))
    if request.labelled and not manifest.benchmark:
        blank = (images == images[:, :1, :1]).all(axis=(1, 2, 3))
        kept = np.flatnonzero(~checks.blank_cases(blank, manifest))
        images = images if len(kept) == len(images) else images[kept]
    searched = request.labelled is not False and not manifest.benchmark
    return Pixels(
        kept.tolist(),
        images,
        list(map(digest, images)),
        sketches=list(map(copies.sketch, images)) if searched else [],
        measurements={f"intensity//{name}": values[kept].astype(float) for name, values in measured.items()},
    )


def decode_cases(manifest: Manifest, request: Request) -> Pixels:
    """Prepares the cases one by one, then checks them as a set."""
    cases, stored = manifest.cases, request.preparation
    rules = Rules(
        request.options,
        modalities=dict(zip(stored.sequences, stored.modalities, strict=True)) if stored else {},
        measure_boxes=manifest.cut,
        held_bytes=_HELD_STACK_BYTES // len(cases),
    )
    prepare = functools.partial(released.prepare_case if request.as_released else preparing.prepare_case, rules=rules)
    searched = request.labelled is not False and not manifest.benchmark
    prepared, sketches, faults = [], [], {}
    held_bytes = 0
    for name, case in zip(cases.names, _prepare_all(cases, prepare), strict=True):
        if isinstance(case, Exception):
            faults[name] = case
            continue
        if searched:
            sketches.append(copies.sketch(case.image))
        held_bytes += case.image.nbytes
        budget = _HELD_BYTES if case.is_one_picture else _HELD_STACK_BYTES
        prepared.append(case if held_bytes <= budget else case.without_image())
    _refuse_faults(faults, len(cases))
    kept = checks.usable_cases(prepared, manifest, request)
    prepared = [prepared[index] for index in kept]
    names = [cases.names[index] for index in kept]
    checks.check_channels(prepared, names, request)
    modalities = checks.modalities(prepared, names, request)
    checks.check_windows(prepared, names, request)
    if request.labelled:
        checks.check_even_treatment(prepared, manifest.labels.take(np.array(kept), only_present=True))
    if all(case.image.size for case in prepared):
        images = _stacked([case.image for case in prepared])
    else:
        images = LazyImages([functools.partial(_image_again, prepare, *_row(cases, index)) for index in kept])
    return Pixels(
        kept,
        images,
        [case.digest for case in prepared],
        sketches=[sketches[index] for index in kept] if searched else [],
        modalities=modalities,
        stacks=[]
        if all(case.is_one_picture for case in prepared)
        else [tuple(case.stacks.values()) for case in prepared],
        measurements=_measurements(prepared, request),
        cues=_cues(prepared),
        notes=tuple(dict.fromkeys(note for case in prepared for note in case.notes)),
    )


def _row(cases: Cases, index: int) -> tuple[dict[str, Source], Region]:
    return {name: scans[index] for name, scans in cases.scans.items()}, cases.regions[index] if cases.regions else WHOLE


def _image_again(prepare: Callable[..., PreparedCase], sources: dict[str, Source], region: Region) -> np.ndarray:
    return prepare(sources, region).image


def _prepare_all(cases: Cases, prepare: Callable[..., PreparedCase]) -> Iterator[PreparedCase | Exception]:
    """Yields the cases in order. They are prepared on as many threads as memory allows, and never far ahead."""

    def prepare_run(indices: list[int]) -> list[PreparedCase | Exception]:
        read = functools.lru_cache(2 * len(cases.scans))(preparing.decode)
        results: list[PreparedCase | Exception] = []
        for index in indices:
            try:
                results.append(prepare(*_row(cases, index), read=read))
            except Exception as error:  # Decoders raise anything at all on a damaged file.
                results.append(error.with_traceback(None))  # The traceback would hold on to the scan.
        return results

    # Neighbouring cases of one scan, such as its several lesions, decode it once.
    first_scans = next(iter(cases.scans.values()))
    runs = (list(run) for _, run in itertools.groupby(range(len(cases)), key=first_scans.__getitem__))
    most_threads = min(8, joblib.cpu_count())
    threads, runs_at_once, largest = 1, 1, 1  # The first case shows how large they are.
    # Decoders warn about header flaws that they then handle, which would bury real messages.
    with ThreadPoolExecutor(most_threads) as pool, warnings.catch_warnings(action="ignore"):
        while batch := list(itertools.islice(runs, runs_at_once)):
            results = pool.map(prepare_run, batch) if threads > 1 else map(prepare_run, batch)
            for result in itertools.chain.from_iterable(results):
                largest = max(largest, 0 if isinstance(result, Exception) else result.voxels)
                yield result
            runs_at_once = int(np.clip(_VOXELS_AT_ONCE // largest, 1, 8 * most_threads))
            threads = min(most_threads, runs_at_once) if largest >= _VOXELS_WORTH_A_THREAD else 1


def _refuse_faults(faults: Mapping[str, Exception], count: int) -> None:
    unreadable = {name: error for name, error in faults.items() if not isinstance(error, Ambiguous | EmptyMask)}
    if unreadable:
        reasons = {name: " ".join(str(error).split())[:240] or type(error).__name__ for name, error in faults.items()}
        lines = "".join(f"\n  {name}: {reason}" for name, reason in reasons.items())
        raise InputError(f"{len(faults)} of {count} images cannot be read:{lines}")
    for name, error in faults.items():
        if isinstance(error, Ambiguous):
            raise Ambiguous(f"{error.cause} The first such case is {name}.", error.readings)
    if faults:
        cause = f"For {len(faults)} of {count} cases the mask is empty: {listing(faults, 5)}. Give every case a region."
        raise Ambiguous(cause, {flag("region_column", "none"): "to classify every image whole"})


def _stacked(pictures: list[np.ndarray]) -> Images:
    """Returns pictures of one size and type as one array, which trains faster."""
    if len({(picture.shape[:2], picture.dtype) for picture in pictures}) > 1:
        return pictures
    shape = max(picture.shape for picture in pictures)
    return np.stack([picture if picture.shape == shape else np.broadcast_to(picture, shape) for picture in pictures])


def _measurements(prepared: Sequence[PreparedCase], request: Request) -> dict[str, np.ndarray]:
    names = dict.fromkeys(name for case in prepared for name in case.measurements)
    columns = {
        name: np.array([case.measurements.get(name, 0.0 if name.startswith("size/") else np.nan) for case in prepared])
        for name in names
    }
    if request.labelled and not all(
        any(name.startswith("intensity/") for name in case.measurements) for case in prepared
    ):
        # Among 8-bit images, the deep ones' raw values would only show which files are deep.
        return {name: values for name, values in columns.items() if not name.startswith("intensity/")}
    return columns


def _cues(prepared: Sequence[PreparedCase]) -> dict[str, np.ndarray]:
    example = {name: value for case in prepared for name, value in case.cues.items()}
    blanks = {name: "" if isinstance(value, str) else np.nan for name, value in example.items()}
    return {
        name: np.array([case.cues.get(name, blank) for case in prepared], type(blank)) for name, blank in blanks.items()
    }
