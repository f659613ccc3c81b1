"""Picks the reader for a source."""

import dataclasses
import functools
import logging
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from ortho_jax.data import arrays, decoding, folders, spreadsheet, tables
from ortho_jax.data.dataset import Dataset
from ortho_jax.data.entries import Entry, Listing, assemble, check_count, load_file
from ortho_jax.data.options import MAX_IMAGES, ReadOptions
from ortho_jax.data.preparation import Preparation
from ortho_jax.data.tfds import list_tfds
from ortho_jax.errors import InputError, listing
from ortho_jax.storage import PathLike

log = logging.getLogger(__name__)


def read(
    source: PathLike,
    options: ReadOptions | None = None,
    *,
    labelled: bool | None = True,
    limit: int = MAX_IMAGES,
    preparation: Preparation | None = None,
) -> Dataset:
    """Reads and checks images with their labels, patients and splits.

    Args:
      source: a folder, a CSV or Excel table, an .npz, one image, "tfds:NAME", or "digits:"
        followed by the digits to take from scikit-learn's set.
      options: column names and intensity rules.
      labelled: whether labels and patients are needed.
      limit: more images than this are refused before any is decoded.

    Raises:
      InputError: naming every file that is missing or unreadable.

    >>> read("digits:01").classes
    ('0', '1')
    """
    options = options or ReadOptions()
    if preparation:
        rules = {name: getattr(preparation.options, name) for name in ("modality", "window", "magnification")}
        options = dataclasses.replace(options, **rules)
    if labelled is None:
        try:
            return read(source, options, limit=limit, preparation=preparation)
        except InputError:
            labelled = False
    listed = _list(str(source), options, labelled)
    if preparation and preparation.regions and not listed.regions:
        raise InputError("This classifier learnt from cut-out regions. Give a table with masks or boxes as the data.")
    check_count(len(listed.entries), limit)
    return assemble(listed, options, labelled)


def _list(source: str, options: ReadOptions, labelled: bool) -> Listing:
    scheme, _, name = source.partition(":")
    if scheme == "tfds":
        return list_tfds(name, options)
    if source.startswith("digits:"):
        return arrays.list_digits(name, options)
    path = Path(source).expanduser()
    if not source or not path.exists():
        raise InputError(f"The data {source!r} does not exist.")
    if path.is_dir():
        return _list_directory(path, options, labelled)
    if path.suffix.lower() == ".npz":
        return arrays.list_archive(path, options)
    if path.suffix.lower() in spreadsheet.SUFFIXES:
        return tables.list_table(path, options, labelled)
    if decoding.is_image(path):
        return Listing([Entry(path.name, functools.partial(load_file, path, options))])
    raise InputError(f"{path} is not a folder, a CSV or Excel table, an .npz archive or an image.")


def _list_directory(root: Path, options: ReadOptions, labelled: bool) -> Listing:
    sheets = sorted(path for path in root.iterdir() if path.suffix.lower() in spreadsheet.SUFFIXES and path.is_file())
    sheets = [path for path in sheets if not path.name.startswith((".", "~$"))]
    sheets = [path for path in sheets if path.suffix.lower() != ".txt" or path.stem.lower() == "labels"]
    # A labels.txt often lists only the names of the classes.
    chosen = [path for path in sheets if path.stem.lower() == "labels" and path.suffix.lower() != ".txt"]
    if not chosen:
        fits = {path: _fit(path, options, labelled) for path in sheets}
        chosen = [path for path, fit in fits.items() if 0 < fit == max(fits.values())]
        if unused := [path.name for path in sheets if path not in chosen]:
            log.info("Not taken for label tables: %s.", listing(unused))
    if len(chosen) > 1:
        raise InputError(f"{root} holds several label tables: {listing(p.name for p in chosen)}. Pass one as the data.")
    if not chosen:
        if sheets and labelled and options.named_columns:
            raise InputError(
                f"No table in {root} lists its images in the columns that you named. Pass one as the data."
            )
        return folders.list_folder(root, options)
    log.info("Reading the table %s.", chosen[0])
    table = tables.list_table(chosen[0], options, labelled, in_folder=True)
    if table.feature_names:
        return table
    listed = {entry.name.removeprefix("./") for entry in table.entries} | table.masks
    unlisted = [name for name in folders.image_files(root)[0] if name not in listed]
    if not (labelled or table.regions):
        extra = [Entry(name, functools.partial(load_file, root / name, options)) for name in unlisted]
        return dataclasses.replace(table, entries=table.entries + extra)
    note = f"{len(unlisted)} images in the folder are not in its label table and are left out."
    return dataclasses.replace(table, notes=(*table.notes, note)) if unlisted else table


def _fit(path: Path, options: ReadOptions, labelled: bool) -> int:
    try:
        return tables.describes_folder(path, options)
    except InputError as error:
        # Passing over a label table would lose its patients and its test split.
        if labelled and not isinstance(error, spreadsheet.EmptyTable) and _may_list_images(path):
            raise InputError(f"{error} If it is no label table, move it out of the folder.") from error
        return 0


def _may_list_images(path: Path) -> bool:
    """For a table that cannot be read. A workbook is compressed, so it always may."""
    if path.suffix.lower() in spreadsheet.WORKBOOKS:
        return True
    with path.open("rb") as file:
        opening = file.read(2**20).replace(b"\0", b"").decode("latin-1")  # Without its zeros, UTF-16 reads too.
    cells = {folders.stem(cell.strip()) for cell in re.split(r'[,;|"/\\\t\n]', opening)}
    stems = {Path(folders.stem(name)).name for name in folders.image_files(path.parent)[0]}
    return 2 * len(cells & stems) > min(len(stems), 20)


def read_images(images: Any) -> Dataset:
    """Unlabelled images from a source for `read`, an array, or a list of arrays or of files."""
    options = ReadOptions()
    if isinstance(images, str | os.PathLike):
        return read(images, labelled=False)
    if np.ndim(images[:1]) > 2 and hasattr(images, "shape"):
        return assemble(arrays.list_arrays({"images": images}, options), options, labelled=False)
    entries = [
        Entry(str(image), functools.partial(load_file, Path(image), options))
        if isinstance(image, str | os.PathLike)
        else Entry(f"images[{index}]", functools.partial(arrays.load_array, image, options))
        for index, image in enumerate(images)
    ]
    return assemble(Listing(entries), options, labelled=False)
