"""Reads classes, patients and splits off folder and file names."""

import collections
import functools
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from PIL import Image

from ortho_jax.data import decoding
from ortho_jax.data.entries import Entry, Listing, check_count, load_file
from ortho_jax.data.options import ReadOptions
from ortho_jax.data.spelling import SPLIT_NAMES, natural_order, text_key
from ortho_jax.errors import InputError, listing

_LITTER = ("__macosx", "@eadir", "$recycle.bin", "system volume information", "thumbs.db", "desktop.ini")
_BREAKHIS = re.compile(r"SOB_([BM])_[A-Z]+[-_]((\d+-\d+)[A-Z]*)-(\d+)-\d+\.\w+", re.IGNORECASE)
_BREAKHIS_PATCH = 228
MIN_PATIENT_FOLDERS = 5
_PATIENT_NAME = re.compile(r"(p|pat|patient|case|sub|subj|subject|mrn)[\W_]*\d+")
_KIND_OF_IMAGE = re.compile(r"t[12]\w{0,3}|flair|dwi|adc|ct|mri?|pet|axial|coronal|sagittal|left|right|cc|mlo|\d+x")
_SPLIT_FOLDER = re.compile(f"({'|'.join(SPLIT_NAMES)})[ _-]?(set|data|images|split)?", re.IGNORECASE | re.ASCII)
_MASK_FILE = re.compile(r"(.*[ _-])?(mask|seg|segmentation)(_\d+)?")
_MASKS_PER_IMAGE = 4  # At most. More files named so are the images themselves.
_UNREAD = (".nrrd", ".mha", ".mhd", ".hdr", ".jp2", ".pgm", ".ppm", ".svs", ".ndpi", ".czi", ".heic", ".npy", ".mat")


def walk(root: Path) -> list[str]:
    """The files under `root`, relative to it, without hidden files and system litter."""

    def kept(name: str) -> bool:
        return not name.startswith((".", "~$")) and name.lower() not in _LITTER

    def fail(error: OSError) -> None:
        raise error

    files: list[str] = []
    for folder, subfolders, names in os.walk(root, onerror=fail, followlinks=True):
        here = Path(folder)
        ancestors = {here.resolve(), *here.resolve().parents}  # A link back up would never end.
        subfolders[:] = [name for name in subfolders if kept(name) and (here / name).resolve() not in ancestors]
        prefix = here.relative_to(root)
        files += [(prefix / name).as_posix() for name in names if kept(name)]
        check_count(len(files))
    return sorted(files, key=natural_order)


def image_files(root: Path) -> tuple[list[str], tuple[str, ...]]:
    """The images under `root`, and notes on those left out."""
    files = walk(root)
    readable = [name for name in files if decoding.is_image(root / name)]
    images = [name for name in readable if not decoding.is_dicom_document(root / name)]
    masks, suffixes = _masks(images), collections.Counter(PurePosixPath(name).suffix.lower() for name in files)
    left_out = {
        "mask files are left out; a table's mask column would cut out their regions.": len(masks),
        "DICOM files without pixels, such as reports, are left out.": len(readable) - len(images),
        **{
            f"{suffix} files are left out, because that format is not read.": count
            for suffix, count in suffixes.items()
            if suffix in _UNREAD
        },
    }
    notes = tuple(f"{count} {text}" for text, count in left_out.items() if count)
    return [name for name in images if name not in masks], notes


def _masks(images: Sequence[str]) -> set[str]:
    """Files named as masks that lie beside other images, and those in `masks/` beside `images/`."""
    places = {name: stem(name).rpartition("/")[::2] for name in images}
    named = {name for name, (_, file) in places.items() if _MASK_FILE.fullmatch(file)}
    plain, masked = (collections.Counter(places[name][0] for name in group) for group in (set(images) - named, named))
    twins = {re.sub(r"images?$", "masks", folder) for folder in plain if folder.endswith(("image", "images"))}
    beside = {folder for folder, count in masked.items() if count <= _MASKS_PER_IMAGE * plain[folder]}
    return {name for name, (folder, _) in places.items() if folder in twins or (name in named and folder in beside)}


def stem(name: str) -> str:
    """A path in lower case, without its image extension."""
    name = name.casefold()
    return next((name.removesuffix(suffix) for suffix in decoding.SUFFIXES if name.endswith(suffix)), name)


def list_folder(root: Path, options: ReadOptions) -> Listing:
    names, notes = image_files(root)
    if not names:
        raise InputError(" ".join([f"{root} holds no PNG, JPEG, TIFF, BMP, DICOM or NIfTI images.", *notes]))
    if all(_BREAKHIS.fullmatch(PurePosixPath(name).name) for name in names):
        return _list_breakhis(root, names, options)
    splits, folders = split_off(names)
    labels, level = folder_labels(folders)
    patients = folder_patients(folders, labels)
    if level:
        notes += ("Folders are read as patient/class/image.",)
    entries = [
        Entry(name, functools.partial(load_file, root / name, options), label, patient, split, file=stem(name))
        for name, label, patient, split in zip(names, labels, patients, splits, strict=True)
    ]
    return Listing(entries, notes)


def split_off(names: Sequence[str]) -> tuple[list[str], list[tuple[str, ...]]]:
    """Each path's split, and its other folders, less those that all paths share."""
    folders = [PurePosixPath(name).parent.parts for name in names]
    matches = {part: _SPLIT_FOLDER.fullmatch(part) for part in set().union(*folders)}
    split_of = {part: SPLIT_NAMES[match[1].lower()] for part, match in matches.items() if match}
    splits = [next((split_of[part] for part in parts if part in split_of), "train") for parts in folders]
    folders = [tuple(part for part in parts if part not in split_of) for parts in folders]
    shared = min(len(os.path.commonprefix(folders)), max(0, min(map(len, folders)) - 1))  # noqa: RUF071
    return splits if "train" in splits else ["train"] * len(names), [parts[shared:] for parts in folders]


def _level(folders: Sequence[tuple[str, ...]], depth: int) -> list[str]:
    return [parts[depth] if len(parts) > depth else "" for parts in folders]


def folder_labels(folders: Sequence[tuple[str, ...]]) -> tuple[list[str], int]:
    """Class names and their depth: the top folders, unless those are patients that repeat a few inner ones."""
    outer, inner = ({text_key(name) for name in _level(folders, depth)} for depth in (0, 1))
    many = len(outer) >= max(MIN_PATIENT_FOLDERS, 2 * len(inner))
    named = len(outer) >= len(inner) and _are_patients(outer) and not _are_patients(inner)
    depth = int("" not in inner and len(inner) > 1 and (many or named))
    return _level(folders, depth), depth


def _are_patients(names: Iterable[str]) -> bool:
    return all(_PATIENT_NAME.fullmatch(text_key(name)) for name in set(names))


def folder_patients(folders: Sequence[tuple[str, ...]], labels: Sequence[str]) -> list[str]:
    """The first level of folders that is not the classes or kinds of image, if it can be taken for patients."""
    keys = [text_key(label) for label in labels]
    below_class = False
    for depth in range(max(map(len, folders))):
        names = _level(folders, depth)
        distinct = {text_key(name) for name in names}
        if len(set(zip(map(text_key, names), keys, strict=True))) == len(distinct) == len(set(keys)):
            below_class = True
        elif not all(map(_KIND_OF_IMAGE.fullmatch, distinct)):
            likely = _are_patients(distinct) or (below_class and not _are_patients(_level(folders, depth + 1)))
            if len(distinct) >= (2 if likely else MIN_PATIENT_FOLDERS):
                return names
    return [""] * len(folders)


def breakhis_patient(name: str) -> tuple[str, str]:
    """The published patient id, and its case number, which slides such as 22549AB and 22549CD share."""
    match = _BREAKHIS.fullmatch(PurePosixPath(name).name)
    return (match[2], match[3]) if match else ("", "")


def _list_breakhis(root: Path, names: Sequence[str], options: ReadOptions) -> Listing:
    matches = {name: match for name in names if (match := _BREAKHIS.fullmatch(PurePosixPath(name).name))}
    entries = []
    for name, match in matches.items():
        if int(match[4]) != options.magnification:
            continue
        label = "benign" if match[1].upper() == "B" else "malignant"
        for index, box in enumerate(_patches(root / name)):
            load = functools.partial(load_file, root / name, options, box=box)
            entries.append(Entry(f"{name}#{index}", load, label, patient=match[2], relative=match[3]))
    if not entries:
        found = listing(sorted({int(match[4]) for match in matches.values()}))
        raise InputError(f"{root} has no BreaKHis images at {options.magnification}x, only at {found}.")
    return Listing(entries, (f"BreaKHis at {options.magnification}x is cut into {_BREAKHIS_PATCH} px patches.",))


def _patches(path: Path) -> list[tuple[int, int, int, int]]:
    size = _BREAKHIS_PATCH
    try:
        with Image.open(path) as image:
            columns, rows = (max(1, side // size) for side in image.size)
    except OSError:  # Listed all the same, to be reported with every other unreadable file.
        columns = rows = 1
    return [(x * size, y * size, (x + 1) * size, (y + 1) * size) for y in range(rows) for x in range(columns)]
