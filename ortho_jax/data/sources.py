"""The reader's entry points, and the choice of how to list a source."""

import dataclasses
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from ortho_jax.data import loading
from ortho_jax.data.dataset import Dataset
from ortho_jax.data.formats import npy, registry
from ortho_jax.data.formats.dicom_headers import read_header
from ortho_jax.data.layout import archives, breakhis, directories, headings, joining, patterns, tables
from ortho_jax.data.layout.finder import Finder
from ortho_jax.data.layout.folders import cases_of_scans
from ortho_jax.data.layout.inventory import SERIES, ScanFiles
from ortho_jax.data.layout.labels import decide_labels
from ortho_jax.data.layout.patients import decide_patients
from ortho_jax.data.layout.request import Request
from ortho_jax.data.layout.sheets import TABLE_SUFFIXES
from ortho_jax.data.layout.tfds import list_tfds
from ortho_jax.data.manifest import Cases, Manifest, Patients, Source
from ortho_jax.data.options import MAX_IMAGES, ReadOptions, check_count, comma_list
from ortho_jax.data.preparation import Preparation
from ortho_jax.data.spelling import column_key
from ortho_jax.errors import InputError, listing
from ortho_jax.storage import PathLike

_NAMED_SOURCES = {"tfds": list_tfds, "digits": archives.list_digits}
_ITEM = re.compile(r"(?P<origin>.+)#(?P<array>\w+)\[\d+\]")
_BENCHMARK_SIZE = 20_000  # A larger set in one array, with a test split and no ids, is a published benchmark.


def read(
    source: PathLike,
    options: ReadOptions | None = None,
    *,
    labelled: bool | None = True,
    limit: int = MAX_IMAGES,
    preparation: Preparation | None = None,
) -> Dataset:
    """Reads and checks cases with their labels, patients and splits.

    Args:
      source: a folder; a CSV or Excel table, or several with commas between; an .npz; one image; "tfds:NAME"; or
        "digits:" followed by the digits to take from scikit-learn's set.
      options: column names, a layout, and rules for the pixels.
      labelled: whether labels and patients are needed. None takes them if they are there, and leaves no case out.
      limit: more cases than this are refused before any is decoded.
      preparation: that of a classifier's training set, to prepare these cases alike.

    Raises:
      InputError: naming every file that is missing or unreadable, or each reading of an ambiguous source.

    >>> read("digits:01").classes
    ('0', '1')
    """
    return loading.load(*read_manifest(source, options, labelled=labelled, limit=limit, preparation=preparation))


def read_manifest(
    source: PathLike,
    options: ReadOptions | None = None,
    *,
    labelled: bool | None = True,
    limit: int = MAX_IMAGES,
    preparation: Preparation | None = None,
) -> tuple[Manifest, Request]:
    """Lists a source's cases without decoding them. The arguments are those of `read`, and come back as a request."""
    options = options or ReadOptions()
    request = Request(preparation.applied_to(options) if preparation else options, labelled, limit, preparation)
    scheme, _, name = str(source).partition(":")
    if scheme in _NAMED_SOURCES and str(source) != scheme:
        cases = _NAMED_SOURCES[scheme](name, request)
        return _manifest(cases, request, benchmark=scheme == "digits" or _is_benchmark(cases)), request
    return _manifest_of_files(_existing_paths(str(source)), request), request


def read_as_released(source: PathLike, options: ReadOptions) -> Dataset:
    """Reads a source with the pixels and the groups of release 0.1, so that its training runs resume."""
    options = dataclasses.replace(options, outcome="classes")
    preparation = Preparation(options, sequences=(), modalities=(), version=1)
    return read(source, options, labelled=None, preparation=preparation).with_exact_units()


def read_images(images: Any) -> Dataset:
    """Returns unlabelled images from a source for `read`, an array, or a list of arrays or of files."""
    if isinstance(images, str | os.PathLike):
        return read(images, labelled=False)
    request = Request(ReadOptions(), labelled=False)
    if np.ndim(images[:1]) > 2 and hasattr(images, "shape"):
        return loading.load(_manifest(archives.list_arrays({"images": images}, request), request), request)
    names, sources = [], list[Source]()
    for index, image in enumerate(images):
        if isinstance(image, str | os.PathLike):
            names.append(str(image))
            sources.append(ScanFiles(str(image), (Path(image),)))
        else:
            names.append(f"images[{index}]")
            sources.append(archives.ArrayItem(names[-1], npy.arranged(np.asarray(image)[None]), 0))
    return loading.load(_manifest(Cases(names, {"": sources}, ["train"] * len(names)), request), request)


def _existing_paths(source: str) -> list[Path]:
    whole = Path(source).expanduser()
    paths = [whole] if os.path.exists(whole) else [Path(part).expanduser() for part in comma_list(source)]  # noqa: PTH110
    missing = [path for path in paths if not path.exists()]
    if missing or not source:
        raise InputError(f"The data {str(missing[0]) if missing else source!r} does not exist.")
    return paths


def _manifest_of_files(paths: list[Path], request: Request) -> Manifest:
    first, image_root = paths[0], Path(request.options.image_root).expanduser()
    if not image_root.is_dir():
        raise InputError(f"The image_root {request.options.image_root!r} is not a folder.")
    if all(path.suffix.lower() in TABLE_SUFFIXES and path.is_file() for path in paths):
        root = image_root if request.options.image_root else first.parent
        return _manifest_of_tables(paths, Finder(root, whole_series=not request.as_released), request)
    if len(paths) > 1:
        raise InputError("Only tables can be given together. Give the folder of their images as --image_root.")
    if first.is_dir():
        return _manifest_of_folder(Finder(first, whole_series=not request.as_released), request)
    if first.suffix.lower() == ".npz":
        cases = archives.list_archive(first, request)
        return _manifest(cases, request, benchmark=_is_benchmark(cases))
    header = read_header(first)
    if header is None and not first.name.lower().endswith(registry.SUFFIXES):
        raise InputError(f"{first} is not a folder, a CSV or Excel table, an .npz archive or an image.")
    return _manifest(cases_of_scans([ScanFiles(first.name, (first,), header)], ["train"]), request)


def _manifest_of_tables(paths: list[Path], finder: Finder, request: Request) -> Manifest:
    sheets = [headings.open_sheet(path, request) for path in paths]
    if request.options.layout:
        return _manifest(directories.list_by_layout(finder, sheets, request), request)
    sheet = joining.combine(sheets)
    in_arrays = [name for name, cells in sheet.columns.items() if _ITEM.fullmatch(cells[0])]
    if in_arrays:
        finder.add(_array_items([cell for name in in_arrays for cell in sheet.columns[name]]))
    cases = tables.list_table(sheet, finder, request)
    directories.account_for_neighbours(cases, request.account)
    return _manifest(breakhis.with_patients(cases) if breakhis.is_breakhis(cases.names) else cases, request)


def _array_items(cells: list[str]) -> dict[str, Source]:
    """Finds the images of archives that a manifest from `preview` lists, as in data.npz#images[3]."""
    matches = filter(None, map(_ITEM.fullmatch, cells))
    arrays = {(match["origin"], archives.without_prefix(match["array"])) for match in matches}
    items: dict[str, Source] = {}
    for origin, array in arrays:
        options = ReadOptions(path_column=array if origin.lower().endswith(".npz") else "", region_column="none")
        manifest, _ = read_manifest(origin, options, labelled=False)
        items |= {source.address: source for source in manifest.cases.scans[""]}
    return items


def _manifest_of_folder(finder: Finder, request: Request) -> Manifest:
    inventory = finder.inventory
    stored_layout = request.preparation.options.layout if request.preparation else ""
    if stored_layout and not request.options.layout:
        pattern = patterns.compile_layout(stored_layout)
        fitting = sum(bool(pattern.fullmatch(name.removesuffix(SERIES))) for name in inventory.scans)
        if fitting and (fitting == len(inventory.scans) or "sequence" in pattern.groupindex):
            sequences = request.options.path_column or request.preparation.options.path_column  # type: ignore[union-attr]
            request = request.with_options(layout=stored_layout, path_column=sequences)
    is_breakhis = breakhis.is_breakhis(inventory.scans) and not request.options.layout
    if is_breakhis and not any(name.lower().startswith("labels.") for name in inventory.tables):
        directories.account_for_others(inventory, request.account, set())
        return dataclasses.replace(_manifest(breakhis.list_breakhis(inventory, request), request), cut=False)
    cases = directories.list_directory(finder, request)
    return _manifest(breakhis.with_patients(cases) if is_breakhis else cases, request)


def _is_benchmark(cases: Cases) -> bool:
    return len(cases) > _BENCHMARK_SIZE and "test" in cases.splits and not cases.stated_ids


def _manifest(cases: Cases, request: Request, *, benchmark: bool = False) -> Manifest:
    """Decides the labels and the patients of the cases that a source lists."""
    if not len(cases):
        raise InputError("The data holds no images.")
    _refuse_idle_options(cases, request)
    kept, labels = decide_labels(cases, request)
    if not kept:
        raise InputError("No case has a label.")
    check_count(len(kept), request.limit)
    cases = _in_stored_order(cases if len(kept) == len(cases) else cases.take(kept), request)
    patients = Patients()
    if request.labelled is not False:
        rows = labels.indices if labels.findings is None else labels.findings
        patients = decide_patients(cases, list(map(str, rows.tolist())), request, benchmark=benchmark)
    cut = bool(cases.regions) and all(region.is_cut for region in cases.regions)
    return Manifest(cases, labels, patients, request.account, cut, benchmark)


def _refuse_idle_options(cases: Cases, request: Request) -> None:
    """Stops if an option does not apply to this kind of source, which would otherwise ignore it."""
    if request.preparation:
        return
    has_masks = any(region.masks for region in cases.regions)
    applies = {"layout": bool(cases.gathered), "structure": has_masks, "mask_alignment": has_masks}
    for name, applied in applies.items():
        if getattr(request.options, name) and not applied:
            raise InputError(f"--{name} needs {'a folder of images' if name == 'layout' else 'a column of masks'}.")


def _in_stored_order(cases: Cases, request: Request) -> Cases:
    """Gives new cases' sequences the names and the order of the classifier's."""
    if request.preparation is None or not cases.scans:
        return cases
    stored = comma_list(request.preparation.options.path_column)
    stored = stored if len(stored) > 1 else [""]
    own = {column_key(name): scans for name, scans in cases.scans.items()}
    if all(column_key(name) in own for name in stored):
        return dataclasses.replace(cases, scans={name: own[column_key(name)] for name in stored})
    if len(own) == len(stored) and request.options.path_column:
        return dataclasses.replace(cases, scans=dict(zip(stored, own.values(), strict=True)))
    wanted = f"the sequences {listing(stored)}" if len(stored) > 1 else "one scan"
    raise InputError(f"This classifier takes {wanted} for each case. Name the table's columns with --path_column.")
