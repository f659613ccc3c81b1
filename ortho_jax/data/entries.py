"""Turns the entries that a source lists into a checked `Dataset`."""

import collections
import dataclasses
import functools
import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import UnidentifiedImageError

from ortho_jax.data import decoding, pixels
from ortho_jax.data.dataset import Dataset, Images, LazyImages, digest
from ortho_jax.data.options import MAX_IMAGES, ReadOptions
from ortho_jax.data.pixels import Box, Picture
from ortho_jax.data.preparation import Preparation
from ortho_jax.data.spelling import natural_order, text_key, unify_spellings
from ortho_jax.data.splits import link
from ortho_jax.errors import InputError, listing

log = logging.getLogger(__name__)

_HELD_BYTES = 2**28  # Larger sets are decoded again on use, so memory stays flat.
_PLACEHOLDER = re.compile(r"(anon[a-z]*|unknown|none|null|removed|de-?identified|patient|name|id|[\W_0])*")


@dataclasses.dataclass(frozen=True, slots=True)
class Entry:
    """One example, not yet decoded. Examples that share a `relative` or a `file` share a fold."""

    name: str
    load: Callable[[], Picture] | None
    label: str = ""
    patient: str = ""
    split: str = "train"
    relative: str = ""
    file: str = ""


@dataclasses.dataclass(frozen=True)
class Listing:
    """A source's entries. Where it holds `arrays` already, they need no `load`."""

    entries: list[Entry]
    notes: tuple[str, ...] = ()
    arrays: np.ndarray | None = None
    feature_names: tuple[str, ...] = ()
    masks: frozenset[str] = frozenset()
    regions: bool = False
    preparation: tuple[str, ...] = ()


def load_file(
    path: Path, options: ReadOptions, mask: Path | None = None, box: Box | None = None, frame: int | None = None
) -> Picture:
    return pixels.render(decoding.decode(path), options, decoding.decode(mask) if mask else None, box, frame)


def check_count(count: int, limit: int = MAX_IMAGES) -> None:
    if count > limit:
        raise InputError(f"The data has more than {limit:,} images, which is the limit for this command.")


def assemble(source: Listing, options: ReadOptions, labelled: bool) -> Dataset:
    """Decodes everything once, so that all faults are reported before any long work."""
    entries, notes, preparation = source.entries, list(source.notes), list(source.preparation)
    if not entries:
        raise InputError("The data holds no images.")
    images: Images
    if source.arrays is None:
        images, digests, header_ids, options = _inspect(entries, options, preparation)
    else:
        images, digests, header_ids = source.arrays, [digest(array) for array in source.arrays], [""] * len(entries)
    notes += preparation
    names = np.array([entry.name for entry in entries])
    classes: tuple[str, ...] = ()
    labels = np.full(len(entries), -1)
    patients, units = None, np.arange(len(entries))
    if labelled:
        classes, labels = _classes(entries)
        patients, links = _patients(entries, header_ids, options, notes)
        units = link([digests, *links])
        notes += _duplicates(names, digests, labels)
    for note in notes:
        log.info(note)
    return Dataset(
        images=[] if source.feature_names else images,
        features=np.asarray(images) if source.feature_names else np.zeros((len(entries), 0)),
        names=names,
        labels=labels,
        patients=names if patients is None else np.array(patients),
        units=units,
        splits=np.array([entry.split for entry in entries]),
        digests=np.array(digests),
        classes=classes,
        patients_known=patients is not None,
        exact_units=units,
        copies=np.full(len(entries), -1),
        preparation=Preparation(
            options, modalities=(options.modality,), regions=source.regions, notes=tuple(preparation)
        ),
        feature_names=source.feature_names,
        notes=tuple(notes),
    )


def _image(entry: Entry) -> np.ndarray:
    assert entry.load is not None
    return entry.load().image


def _try_load(entry: Entry) -> Picture | str:
    try:
        assert entry.load is not None
        return entry.load()
    except UnidentifiedImageError:
        return "not an image in a known format"
    except Exception as error:  # Decoders raise anything at all on a damaged file.
        return " ".join(str(error).split())[:200] or type(error).__name__


def _load_all(entries: Sequence[Entry]) -> Iterator[Picture | str]:
    """In order, on threads, and never far ahead of the consumer."""
    threads = min(8, os.cpu_count() or 1)
    with ThreadPoolExecutor(threads) as pool, decoding.quietly():
        for start in range(0, len(entries), 8 * threads):
            yield from pool.map(_try_load, entries[start : start + 8 * threads])


def _inspect(
    entries: Sequence[Entry], options: ReadOptions, notes: list[str]
) -> tuple[Images, list[str], list[str], ReadOptions]:
    held: list[np.ndarray] = []
    digests, header_ids, faults, size = [], [], {}, 0
    rules: dict[str, None] = {}
    modalities, guessed = collections.defaultdict(list), False
    for entry, picture in zip(entries, _load_all(entries), strict=True):
        if isinstance(picture, str):
            faults[entry.name] = picture
            continue
        digests.append(digest(picture.image))
        header_ids.append(picture.patient)
        rules |= dict.fromkeys(picture.notes)
        guessed |= picture.guessed
        if picture.modality:
            modalities[picture.modality].append(entry.name)
        size += picture.image.nbytes
        if size <= _HELD_BYTES:
            held.append(picture.image)
    if faults:
        lines = "".join(f"\n  {name}: {why}" for name, why in faults.items())
        raise InputError(f"{len(faults)} of {len(entries)} images cannot be read:{lines}")
    if guessed and len(modalities) > 1:
        raise InputError(
            f"Some images look like CT ({listing(modalities['ct'], 3)}) and some do not "
            f"({listing(modalities['other'], 3)}). Set the modality to ct or other."
        )
    notes.extend(rules)
    if len(modalities) < 2:  # So that new files which do not say get the same rule.
        options = dataclasses.replace(options, modality=next(iter(modalities), ""))
    if size > _HELD_BYTES:
        return LazyImages([functools.partial(_image, entry) for entry in entries]), digests, header_ids, options
    uniform = len({(image.shape[:2], image.dtype) for image in held}) == 1
    if uniform:
        shape = max(image.shape for image in held)
        return np.stack(list(map(functools.partial(np.broadcast_to, shape=shape), held))), digests, header_ids, options
    return held, digests, header_ids, options


def _classes(entries: Sequence[Entry]) -> tuple[tuple[str, ...], np.ndarray]:
    texts = unify_spellings(entry.label for entry in entries)
    blank = {text for text in set(texts) if text_key(text) in ("", "na", "n/a", "#n/a", "nan", "null", "?")}
    if blank:
        missing = [entry.name for entry, text in zip(entries, texts, strict=True) if text in blank]
        raise InputError(
            f"{len(missing)} images have no label: {listing(missing)}. "
            "Put each class in a folder of its own, or give every image a label in a table."
        )
    classes = tuple(sorted(set(texts), key=natural_order))
    index = {name: position for position, name in enumerate(classes)}
    return classes, np.array([index[text] for text in texts])


def _patients(
    entries: Sequence[Entry], header_ids: list[str], options: ReadOptions, notes: list[str]
) -> tuple[list[str] | None, list[list[str]]]:
    """Each example's patient, if known, and every kind of id that must not straddle folds."""
    how = "Give them in a table's patient column, or as class/patient/image folders."
    if options.patient_column.lower() == "none":
        notes.append("Each image counts as its own patient, as requested.")
        return None, []
    listed = [entry.patient for entry in entries]
    links = [[entry.relative for entry in entries], [entry.file for entry in entries]]
    placeholders = {text for text in set(header_ids) if _PLACEHOLDER.fullmatch(text_key(text))}
    # Where nothing else tells their patients apart, images under a placeholder stay together.
    needed = not all(listed) and set(header_ids) - placeholders
    headers = header_ids if needed else ["" if text in placeholders else text for text in header_ids]
    usable = [unify_spellings(ids) for ids in (listed, headers) if len({text_key(i) for i in set(ids)} - {""}) > 1]
    if not usable:
        cause = "All images carry the same patient id" if any(listed + header_ids) else "No patient ids were found"
        notes.append(f"{cause}, so each image counts as its own patient. If patients repeat, scores run high. {how}")
        return None, links
    patients = [next(filter(None, ids), "") for ids in zip(*usable, strict=True)]
    unknown = [entry.name for entry, patient in zip(entries, patients, strict=True) if not patient]
    if unknown:
        raise InputError(f"{len(unknown)} images have no patient, while others do: {listing(unknown)}. {how}")
    # Excel turns some cells of 007 into 7.
    return patients, [*([re.sub("^0+(?=.)", "", text) for text in ids] for ids in usable), *links]


def _duplicates(names: np.ndarray, digests: list[str], labels: np.ndarray) -> list[str]:
    copies = collections.defaultdict(list)
    for index, content in enumerate(digests):
        copies[content].append(index)
    repeated = [indices for indices in copies.values() if len(indices) > 1]
    conflicts = [indices for indices in repeated if len(set(labels[indices])) > 1]
    if conflicts:
        log.warning("Identical images have different labels: %s", "; ".join(" = ".join(names[c]) for c in conflicts))
    clash = f" In {len(conflicts)} of them the labels conflict." if conflicts else ""
    return [f"{len(repeated)} sets of identical images are each kept in one fold.{clash}"] if repeated else []
