"""Finds the scans that the cells of a table mean."""

import collections
import dataclasses
import difflib
import functools
import itertools
import os
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from ortho_jax.data.formats import registry
from ortho_jax.data.formats.dicom_headers import read_header
from ortho_jax.data.formats.outlines import Outlines
from ortho_jax.data.formats.scan import Scan
from ortho_jax.data.layout.inventory import MASK_WORD, SERIES, Inventory, ScanFiles, take_inventory, walk
from ortho_jax.data.manifest import Source
from ortho_jax.data.spelling import id_key
from ortho_jax.errors import InputError, listing

_CELLS_SAMPLED = 20
_FILES_GLANCED_AT = 2000
_NAMES_COMPARED = 5000

Index = Mapping[str, list[ScanFiles]]


@dataclasses.dataclass(frozen=True)
class Unfound:
    """Stands for a file that is missing or ambiguous, so that it is reported with all the unreadable ones."""

    name: str
    fault: str
    header = None

    @property
    def address(self) -> str:
        """The cell as it was written."""
        return self.name

    def read(self) -> NoReturn:
        """Raises the fault."""
        raise InputError(self.fault)


@dataclasses.dataclass(frozen=True)
class Supplied:
    """A scan that is no file, such as an image in an archive, under the name that a table gives it."""

    name: str
    source: Source
    header = None

    @property
    def address(self) -> str:
        """The source's own."""
        return self.source.address

    def read(self) -> Scan | Outlines:
        """Decodes the source."""
        return self.source.read()


Found = ScanFiles | Supplied | Unfound


def _parts(name: str) -> list[str]:
    """Splits a path into folders and a stem, without the differences that copying and Excel make."""
    path = unicodedata.normalize("NFC", registry.without_suffix(name.removesuffix(SERIES)))
    parts = [part.strip() for part in path.split("/")]
    return [id_key(part) if part[:1].isdigit() else part for part in parts if part not in ("", ".")] or [""]


def _only_number(text: str) -> str:
    numbers = re.findall(r"\d+", text)
    return id_key(numbers[0]) if len(numbers) == 1 else ""


def sample(cells: Sequence[str]) -> list[str]:
    """Returns a few distinct cells from all over a column, none of them blank."""
    distinct = [cell for cell in dict.fromkeys(cells) if cell]
    return distinct[:: 1 + len(distinct) // _CELLS_SAMPLED]


class Finder:
    """Finds files under one folder despite letter case, a missing extension or another machine's folders."""

    def __init__(self, root: Path, *, whole_series: bool = True) -> None:
        self.root = root
        header_of = self._header_of = functools.cache(read_header)
        self._inventory_of = functools.cache(
            functools.partial(take_inventory, whole_series=whole_series, header_of=header_of)
        )
        self._hints_left = 3  # Each takes a moment.
        self._supplied: dict[str, Source] = {}

    def add(self, sources: Mapping[str, Source]) -> None:
        """Lets these cells mean scans that are no files."""
        self._supplied |= sources

    @property
    def inventory(self) -> Inventory:
        """All that lies under the root. Only a table whose paths do not lead straight to its files needs it."""
        return self._inventory_of(self.root)

    def sees_images(self) -> bool:
        """Tells at a glance whether there are images under the root, which may be a whole home folder."""
        return any(
            name.lower().endswith(registry.SUFFIXES) or self._header_of(self.root / name) for name in self._first_files
        )

    def file_named_by(self, cells: Sequence[str]) -> str:
        """Returns a file of any format if most of these cells are such files' stems, and otherwise ""."""
        by_stem = {Path(name).name.partition(".")[0]: name for name in self._first_files}
        named = [by_stem[cell] for cell in dict.fromkeys(cells) if cell in by_stem]
        return named[0] if 2 * len(named) > min(len(set(cells)), _FILES_GLANCED_AT) else ""

    def holds_paths(self, cells: Sequence[str]) -> bool:
        """Tells whether most cells are written as image files, or as paths that exist."""
        some = [cell.replace("\\", "/") for cell in sample(cells)]
        paths = [
            cell
            for cell in some
            if cell in self._supplied
            or cell.lower().endswith((*registry.SUFFIXES, SERIES))
            or (re.search(r"\w/\w", cell) and os.path.exists(self.root / cell))  # noqa: PTH110 (takes overlong cells)
        ]
        return 2 * len(paths) > len(some)

    def leads_straight(self, cells: Sequence[str]) -> bool:
        """Tells whether most cells are the very paths of scans or of their folders."""
        some = sample(cells)
        return 2 * sum(bool(self._at_path(cell, masks=True)) for cell in some) > len(some)

    def share_found(self, cells: Sequence[str], *, by_number: bool = False) -> float:
        """Returns the share of a sample of cells that lead to a scan."""
        some = sample(cells)
        found = self._method(some, masks=False, by_number=by_number)
        return sum(bool(found(cell)) for cell in some) / max(1, len(some))

    def find(self, cells: Sequence[str], *, masks: bool = False, by_number: bool = False) -> list[list[Found]]:
        """Returns each cell's scans: one file or series, or all those in a folder. A blank cell has none.

        Args:
          cells: a column of paths, file names, folder names or ids.
          masks: whether masks are wanted, and not the images of the same names.
          by_number: whether the id 7 may also mean Case_0007.
        """
        method = self._method(sample(cells), masks, by_number)
        found = {cell: method(cell) or [self._unfound(cell, masks)] for cell in dict.fromkeys(cells) if cell}
        return [found.get(cell, []) for cell in cells]

    def nearest(self, cell: str) -> str:
        """Returns the file under the root whose path is most like a cell, or "" if there is no image."""
        names = list(self.inventory.scans)
        stem = _parts(cell)[-1]
        likely = [name for name in names if stem in name.casefold()][:_NAMES_COMPARED] or names[:_NAMES_COMPARED]
        return next(iter(difflib.get_close_matches(cell, likely, 1, cutoff=0)), "")

    def _unfound(self, cell: str, masks: bool) -> Unfound:
        name = cell.replace("\\", "/")
        if alike := self._with_stem(name, masks):
            return Unfound(name, f"ambiguous: {listing((scan.name for scan in alike), 3)}")
        self._hints_left -= 1
        nearest = self.nearest(name) if self._hints_left >= 0 and not masks else ""
        return Unfound(name, f"missing; the nearest file is {nearest}" if nearest else "missing")

    def _method(self, some: Sequence[str], masks: bool, by_number: bool) -> Callable[[str], list[Found]]:
        """Returns the way of matching that finds most of these cells, so that a whole column is read in one way."""

        def by_name(cell: str) -> list[Found]:
            found = self._at_path(cell, masks)
            if not found and len(alike := self._with_stem(cell.replace("\\", "/"), masks)) == 1:
                return [*alike]
            return [*found]

        def look_up(index: Index, key: Callable[[str], str]) -> Callable[[str], list[Found]]:
            return lambda cell: [*index.get(key(_parts(cell.replace("\\", "/"))[-1]), [])]

        if masks or self.leads_straight(some) or any(cell.lower().endswith(registry.SUFFIXES) for cell in some):
            return by_name
        # Folders come first, because numbered patients would also match numbered files.
        methods = [*(look_up(index, str) for index in self._by_folder), by_name, look_up(self._by_opening, str)]
        methods.append(look_up(self._by_patient_in_header, str))
        if by_number:
            methods += [look_up(index, _only_number) for index in self._by_number]
        return max(methods, key=lambda method: sum(bool(method(cell)) for cell in some))

    def _at_path(self, cell: str, masks: bool) -> list[Found]:
        """Returns the scans at a path as it is written, but for its separators and extension."""
        if cell in self._supplied:
            return [Supplied(cell, self._supplied[cell])]
        name = cell.replace("\\", "/").removeprefix("./")
        path = self.root / name.removesuffix(SERIES)
        if os.path.isfile(path):  # noqa: PTH113 (takes overlong cells)
            if not name.endswith(SERIES):
                return [ScanFiles(name, (path,), self._header_of(path))]
            inventory = self._inventory_of(path.parent)
            scans = [*inventory.scans.values(), *inventory.masks.values()]
            return [dataclasses.replace(scan, name=name) for scan in scans if path in scan.paths]
        if name.strip("./") and os.path.isdir(path):  # noqa: PTH112
            inventory = self._inventory_of(path)
            inside = inventory.masks if masks and inventory.masks else inventory.scans
            return [dataclasses.replace(scan, name=f"{name.rstrip('/')}/{scan.name}") for scan in inside.values()]
        if Path(name).is_absolute() or name.startswith("../"):  # Outside the inventory.
            suffixes = [suffix for suffix in registry.SUFFIXES if os.path.isfile(f"{path}{suffix}")]  # noqa: PTH113
            return self._at_path(name + suffixes[0], masks) if len(suffixes) == 1 else []
        return []

    def _with_stem(self, name: str, masks: bool) -> list[ScanFiles]:
        """Returns the files that a path may mean, whatever its letter case, extension and first folders."""
        wanted = _parts(name)
        candidates = self._by_folder_and_stem.get("/".join(wanted[-2:])) if len(wanted) > 1 else None
        candidates = candidates or self._by_stem.get(wanted[-1], [])
        # One path must end the other: class_a/1.png is no stand-in for a missing class_b/1.png.
        found = [
            scan
            for scan in candidates
            if all(own == other for own, other in zip(_parts(scan.name)[::-1], wanted[::-1], strict=False))
        ]
        from_another_machine = re.match("/|[A-Za-z]:/", name) and not self._folder_names.intersection(wanted[-2:-1])
        found = found or (candidates if from_another_machine else [])
        of_kind = [scan for scan in found if (scan.name in self.inventory.masks) == masks]
        # A mask is no stand-in for an image that is missing or has a longer name, unless the cell asks for it.
        found = (of_kind or found) if masks or re.search(MASK_WORD, "/".join(wanted[-2:])) else of_kind
        file_name = name.casefold().rpartition("/")[2]
        return [scan for scan in found if scan.name.casefold().endswith(file_name)] or found

    @functools.cached_property
    def _first_files(self) -> list[str]:
        try:
            return list(itertools.islice(walk(self.root), _FILES_GLANCED_AT))
        except OSError:
            return []

    @functools.cached_property
    def _folder_names(self) -> set[str]:
        return {folder for index in self._by_folder for folder in index}

    @functools.cached_property
    def _by_stem(self) -> Index:
        index = collections.defaultdict(list)
        for scan in (*self.inventory.scans.values(), *self.inventory.masks.values()):
            for path in scan.paths:  # A table may name the single slices of a series.
                name = scan.name if len(scan.paths) == 1 else path.relative_to(self.root).as_posix()
                index[_parts(name)[-1]].append(ScanFiles(name, (path,), scan.header))
        return index

    @functools.cached_property
    def _by_folder_and_stem(self) -> Index:
        """A quicker index where every patient's folder has a file of the same name."""
        index = collections.defaultdict(list)
        for scan in itertools.chain.from_iterable(self._by_stem.values()):
            index["/".join(_parts(scan.name)[-2:])].append(scan)
        return index

    @functools.cached_property
    def _by_folder(self) -> list[Index]:
        """For each depth, the scans under the folders of each name."""
        levels: dict[int, dict[str, list[ScanFiles]]] = collections.defaultdict(lambda: collections.defaultdict(list))
        for scan in self.inventory.scans.values():
            for depth, folder in enumerate(_parts(scan.name)[:-1]):
                levels[depth][folder].append(scan)
        return list(levels.values())

    @functools.cached_property
    def _by_opening(self) -> Index:
        """The scans whose names open with each id, as P01_left.png does with P01."""
        index = collections.defaultdict(list)
        for scan in self.inventory.scans.values():
            stem = _parts(scan.name)[-1]
            for separator in re.finditer(r"[ _.-]", stem):
                index[stem[: separator.start()]].append(scan)
        return index

    @functools.cached_property
    def _by_patient_in_header(self) -> Index:
        index = collections.defaultdict(list)
        for scan in self.inventory.scans.values():
            if scan.header and scan.header.patient:
                index[_parts(scan.header.patient)[-1]].append(scan)
        return index

    @functools.cached_property
    def _by_number(self) -> list[Index]:
        """For each depth of folders, and for files, the scans by the number in a name that no other name has."""
        indexes: list[Index] = []
        for by_name in (*self._by_folder, self._by_stem):
            by_name = {name: scans for name, scans in by_name.items() if scans[0].name not in self.inventory.masks}
            counts = collections.Counter(map(_only_number, by_name))
            numbered = {_only_number(name): scans for name, scans in by_name.items()}
            indexes.append({number: scans for number, scans in numbered.items() if number and counts[number] == 1})
        return indexes
