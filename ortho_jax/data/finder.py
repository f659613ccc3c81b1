"""Finds the files that the rows of a table mean."""

import collections
import dataclasses
import functools
import unicodedata
from pathlib import Path

from ortho_jax.data import decoding, folders
from ortho_jax.data.spreadsheet import Sheet
from ortho_jax.errors import InputError, listing

_ROWS_SAMPLED = 20


class FileFinder:
    """Finds a table's files despite letter case, a missing extension or another machine's folders."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @staticmethod
    def _parts(name: str) -> list[str]:
        parts = unicodedata.normalize("NFC", folders.stem(name)).split("/")
        return [part.strip().lstrip("0") if part.isdigit() else part.strip() for part in parts]  # Excel drops zeros.

    @functools.cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        index = collections.defaultdict(list)
        for name in folders.walk(self.root):
            if decoding.is_image(self.root / name):
                index[self._parts(name)[-1]].append(name)
        return index

    @functools.cached_property
    def _by_folder(self) -> list[dict[str, list[str]]]:
        """For each depth, the images under the folders of each name."""
        index: dict[int, dict[str, list[str]]] = collections.defaultdict(lambda: collections.defaultdict(list))
        for name in folders.image_files(self.root)[0]:
            for depth, folder in enumerate(self._parts(name)[:-1]):
                index[depth][folder].append(name)
        return list(index.values())

    def inside(self, names: list[str]) -> list[list[str]]:
        """The images in each of these folders, at the one depth where most of them are found."""
        keys = [self._parts(name.replace("\\", "/").rstrip("/"))[-1] for name in names]
        level = max(self._by_folder, key=lambda level: len(level.keys() & keys), default={})
        return [level.get(key, []) for key in keys]

    def finds_any(self, names: list[str]) -> bool:
        return any(map(self.matches, names[:_ROWS_SAMPLED]))

    def matches(self, name: str) -> list[str]:
        name = name.replace("\\", "/")
        if not name or (self.root / name).is_file():
            return [name] if name else []
        wanted = [part for part in self._parts(name) if part != "."]
        # One path must end the other: class_a/1.png is no stand-in for a missing class_b/1.png.
        found = [
            candidate
            for candidate in self._by_stem.get(wanted[-1] if wanted else "", [])
            if all(a == b for a, b in zip(self._parts(candidate)[::-1], wanted[::-1], strict=False))
        ]
        return [c for c in found if c.casefold().endswith(name.casefold().rsplit("/")[-1])] or found

    def name(self, name: str) -> str:
        found = self.matches(name)
        return found[0] if len(found) == 1 else name.replace("\\", "/")

    def path(self, name: str, subject: str = "") -> Path:
        found = self.matches(name)
        if len(found) != 1:
            raise InputError(subject + (f"ambiguous: {listing(found, 3)}" if found else "missing"))
        return self.root / found[0]


def with_files(sheet: Sheet, finder: FileFinder, columns: list[int]) -> Sheet:
    """Looks among `columns` for one that names each row's file or folder, and gives every image a row."""
    for column in columns:
        cells = [row[column] for row in sheet.rows]
        if len(set(cells)) < len(cells):
            continue
        # Folders come first, because numbered patients would also match numbered files.
        contents, sample = finder.inside(cells), cells[:_ROWS_SAMPLED]
        if 2 * sum(map(bool, contents)) > len(cells):
            width = len(sheet.header)
            # A row without images keeps its cell, to be reported as missing.
            files = [(row, name) for row, cell in enumerate(cells) for name in contents[row] or [f"{cell}/"]]
            return Sheet(
                [*sheet.header, ""],
                [[*sheet.rows[row][:width], name] for row, name in files],
                [sheet.lines[row] for row, _ in files],
                {"patient": column} | sheet.roles | {"path": width},
            )
        if 2 * sum(bool(finder.matches(cell)) for cell in sample) > len(sample):
            return dataclasses.replace(sheet, roles=sheet.roles | {"path": column})
    return sheet
