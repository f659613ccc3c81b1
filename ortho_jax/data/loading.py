"""Turns a `Manifest` into a checked `Dataset`."""

import collections
import dataclasses
import functools
import itertools
import logging
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from ortho_jax.data import checks, copies, intensity, measurements, preparing, released
from ortho_jax.data.ambiguity import Ambiguous, flag
from ortho_jax.data.dataset import Dataset, Images, LazyImages, Stack, digest
from ortho_jax.data.layout.request import Request
from ortho_jax.data.manifest import WHOLE, Cases, Labels, Manifest, Region, Source
from ortho_jax.data.masks import EmptyMask
from ortho_jax.data.options import is_none
from ortho_jax.data.preparation import Preparation
from ortho_jax.data.preparing import PreparedCase, Rules
from ortho_jax.data.splits import link
from ortho_jax.errors import InputError, listing

log = logging.getLogger(__name__)

_HELD_BYTES = 2**28  # Larger sets of pictures are decoded again on use, so memory stays flat.
_HELD_STACK_BYTES = 2**30
_VOXELS_AT_ONCE = 2**27  # Over all threads. Each takes about ten bytes while it is prepared.
_VOXELS_WORTH_A_THREAD = 2**14  # Smaller images keep Python busy, and not their decoder.


@dataclasses.dataclass(frozen=True)
class _Pixels:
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


def load(manifest: Manifest, request: Request) -> Dataset:
    """Decodes every case once, so that all faults are reported before any long work."""
    cases, account = manifest.cases, manifest.account
    if request.preparation and request.preparation.regions and not manifest.cut:
        raise InputError("This classifier learnt from cut-out regions. Give a table with masks or boxes as the data.")
    features = np.zeros((len(cases), 0))
    if cases.features:
        features = np.stack(list(cases.features.values()), axis=1).astype(np.float32)
        if request.as_released and np.isnan(features).any():
            blank = [name for name, values in cases.features.items() if np.isnan(values).any()]
            raise InputError(f"This classifier takes no blank features, and {listing(blank)} have some.")
        note = f"No image is used. The features are the table's columns {listing(cases.features)}."
        pixels = _Pixels(range(len(cases)), [], list(map(digest, features)), notes=(note,))
    else:
        pixels = _whole_array(manifest, request) or _decoded(manifest, request)
    kept = np.array(pixels.kept)
    labels = _labels_of(manifest.labels, kept, request)
    names = np.array(cases.names)[kept]
    groups = _groups(manifest, request, pixels, names, labels)
    preparation = _preparation(manifest, request, pixels)
    left_out = [f"Left out ({len(own)}): {reason}." for reason, own in account.left_out.items()]
    notes = (*account.notes, *left_out, *preparation.notes)
    for note in (*account.notes, *preparation.notes):
        log.info(note)
    for reason, own in account.left_out.items():
        log.info("Left out (%d): %s. They are %s.", len(own), reason, listing(own, 3))
    return Dataset(
        images=pixels.images,
        names=names,
        labels=labels.indices,
        classes=labels.classes,
        outcome=labels.outcome,
        findings=labels.findings,
        splits=np.array(cases.splits)[kept],
        digests=np.array(pixels.digests),
        preparation=preparation,
        features=features[kept],
        feature_names=tuple(cases.features),
        stacks=pixels.stacks,
        measurements=pixels.measurements,
        columns={name: np.array(cells)[kept] for name, cells in cases.columns.items()},
        cues=pixels.cues,
        rows=kept,
        notes=notes,
        left_out=account.left_out,
        **groups,
    )


def _whole_array(manifest: Manifest, request: Request) -> _Pixels | None:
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
    return _Pixels(
        kept.tolist(),
        images,
        list(map(digest, images)),
        sketches=list(map(copies.sketch, images)) if searched else [],
        measurements={f"intensity//{name}": values[kept].astype(float) for name, values in measured.items()},
    )


def _decoded(manifest: Manifest, request: Request) -> _Pixels:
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
        checks.check_even_treatment(prepared, _labels_of(manifest.labels, np.array(kept), request))
    if all(case.image.size for case in prepared):
        images = _stacked([case.image for case in prepared])
    else:
        images = LazyImages([functools.partial(_image_again, prepare, *_row(cases, index)) for index in kept])
    return _Pixels(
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
    with warnings.catch_warnings(action="ignore"):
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
    most_threads, threads, largest = min(8, os.cpu_count() or 1), 1, 1
    # Decoders warn about header flaws that they then handle, which would bury real messages.
    with ThreadPoolExecutor(most_threads) as pool, warnings.catch_warnings(action="ignore"):
        while batch := list(
            itertools.islice(runs, threads if largest * threads > _VOXELS_AT_ONCE / 8 else 8 * threads)
        ):
            for result in itertools.chain.from_iterable((pool.map if threads > 1 else map)(prepare_run, batch)):
                largest = max(largest, getattr(result, "voxels", 0))
                yield result
            threads = 1 if largest < _VOXELS_WORTH_A_THREAD else max(1, min(most_threads, _VOXELS_AT_ONCE // largest))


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


def _labels_of(labels: Labels, kept: np.ndarray, request: Request) -> Labels:
    """Returns the labels of the kept cases, without the classes that none of them has."""
    if labels.findings is not None:
        return dataclasses.replace(labels, indices=labels.indices[kept], findings=labels.findings[kept])
    if not request.labelled:
        return dataclasses.replace(labels, indices=labels.indices[kept])
    present, indices = np.unique(labels.indices[kept], return_inverse=True)
    return dataclasses.replace(labels, indices=indices, classes=tuple(labels.classes[index] for index in present))


def _groups(manifest: Manifest, request: Request, pixels: _Pixels, names: np.ndarray, labels: Labels) -> dict[str, Any]:
    """Returns the fields of a `Dataset` that say which cases belong together."""
    patients, count = manifest.patients, len(names)
    exact_units = units = np.arange(count)
    copy_groups = np.full(count, -1)
    if request.labelled is not False:
        stated, judged = (
            [[ids[i] for i in pixels.kept] for ids in own] for own in (patients.stated_links, patients.judged_links)
        )
        # Equal rows of features are different people of the same age, and no copies.
        identical = [""] * count if manifest.cases.features else pixels.digests
        near = [copies.near_copy_groups(pixels.sketches).astype(str).tolist()] if pixels.sketches else []
        exact_units = link([identical, *stated])
        units = link([identical, *stated, *judged, *near]) if judged or near else exact_units
        copy_groups = copies.numbered_if_repeated(link([identical, *near]))
        _note_copies(copy_groups, pixels.digests, names, labels, manifest)
    first_of_unit = np.unique(units, return_index=True)[1]
    return {
        "patients": np.array(patients.ids)[list(pixels.kept)] if patients.ids else names[first_of_unit[units]],
        "patients_known": bool(patients.ids),
        "lacks_patients": not (patients.ids or manifest.benchmark or is_none(request.options.patient_column)),
        "units": units,
        "exact_units": exact_units,
        "copies": copy_groups,
    }


def _note_copies(groups: np.ndarray, digests: list[str], names: np.ndarray, labels: Labels, manifest: Manifest) -> None:
    members = collections.defaultdict(list)
    for index in np.flatnonzero(groups >= 0).tolist():
        members[groups[index]].append(index)
    if not members:
        return
    conflicts = [own for own in members.values() if len(set(labels.indices[own].tolist()) - {-1}) > 1]
    if conflicts:
        shown = listing((" = ".join(names[own[:4]]) for own in conflicts), 20)
        log.warning("Copies of one image have different labels: %s", shown)
    all_identical = all(len({digests[index] for index in own}) == 1 for own in members.values())
    kind = "identical images" if all_identical else "identical or nearly identical images"
    clash = f" In {len(conflicts)} of them the labels conflict." if conflicts else ""
    manifest.account.note(f"{len(members)} sets of {kind} are each kept in one fold.{clash}")


def _preparation(manifest: Manifest, request: Request, pixels: _Pixels) -> Preparation:
    cases, options = manifest.cases, request.options
    notes = pixels.notes
    if cut := sum(region.is_cut for region in cases.regions) * (manifest.cut or request.labelled is not True):
        around_points = all(region.point and not region.masks for region in cases.regions)
        how = (
            f"a cube of {options.region_size:g} mm around their point"
            if around_points
            else "their box, or to the box around their mask"
        )
        notes = (f"{cut} of {len(cases)} images are cut to {how}.", *notes)
    modalities = tuple(pixels.modalities.values())
    path_column = ",".join(cases.scans) if len(cases.scans) > 1 else options.path_column
    options = dataclasses.replace(
        options,
        image_root="",
        path_column="none" if cases.features else path_column,
        outcome=manifest.labels.outcome,
        modality=modalities[0] if len(modalities) == 1 and modalities[0] else options.modality,
    )
    version = request.preparation.version if request.preparation else Preparation().version
    return Preparation(options, tuple(pixels.modalities), modalities, manifest.cut, notes, version)
