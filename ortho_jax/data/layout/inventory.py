"""Sorts every file under a folder into scans, masks, tables and the rest."""

import collections
import dataclasses
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from ortho_jax.data.formats import dicom, registry
from ortho_jax.data.formats.dicom_headers import Content, Header, read_header
from ortho_jax.data.formats.outlines import Outlines
from ortho_jax.data.formats.scan import Scan
from ortho_jax.data.layout.sheets import TABLE_SUFFIXES
from ortho_jax.data.options import check_count
from ortho_jax.data.spelling import natural_order

SERIES = "#series"  # After a DICOM file's name, it means the file's whole series.
MASK_WORD = (
    r"(mask|seg|segm|segmentation|gt|gtruth|ground[ _-]?truth|truth|label(map)?|annotation|anno|contour|outline"
    r"|delineation|rtstruct)s?"
)
_DERIVED_WORD = r"((rt)?dose([ _-]?map)?|overlay|heat[ _-]?map|thumb(nail)?|preview|superpixel)s?"
_LITTER = ("__macosx", "@eadir", "$recycle.bin", "system volume information", "thumbs.db", "desktop.ini")
_PIXEL_DATA = (".raw", ".zraw", ".raw.gz")  # They belong to an .mhd or .nhdr header.
_IMAGES_FOLDER = re.compile(r".*(ima?g|scan|dicom|volume)[^/]*")
_MASKS_PER_IMAGE = 8  # At most. More files named so are the images themselves.


@dataclasses.dataclass(frozen=True)
class ScanFiles:
    """One file, or the files of one DICOM series.

    Attributes:
      name: the first file's path as the user knows it, followed by "#series" for a series.
      header: the first file's, if it is DICOM.
    """

    name: str
    paths: tuple[Path, ...]
    header: Header | None = None

    @property
    def address(self) -> str:
        """The absolute form of `name`."""
        return f"{self.paths[0].absolute()}{SERIES if len(self.paths) > 1 else ''}"

    def read(self) -> Scan | Outlines:
        """Decodes the scan, or the outlines of an RTSTRUCT or a SEG."""
        if len(self.paths) > 1:
            return dicom.read_series(self.paths)
        if self.header and self.header.content is Content.OUTLINES:
            return Outlines(self.paths[0])
        return registry.read_scan(self.paths[0])


@dataclasses.dataclass(frozen=True)
class Inventory:
    """The files under `root`, by their paths relative to it and in natural order.

    Attributes:
      others: all that is no scan, mask or table, by what it is.
    """

    root: Path
    scans: dict[str, ScanFiles]
    masks: dict[str, ScanFiles]
    tables: list[str]
    others: dict[str, list[str]]


def walk(root: Path) -> Iterator[str]:
    """Yields the files under `root`, relative to it, without hidden files and system litter."""

    def fail(error: OSError) -> None:
        raise error

    for folder, subfolders, names in os.walk(root, onerror=fail, followlinks=True):
        here = Path(folder)
        ancestors = {here.resolve(), *here.resolve().parents}  # A link back up would never end.
        subfolders[:] = [name for name in subfolders if _is_kept(name) and (here / name).resolve() not in ancestors]
        prefix = "" if here == root else f"{here.relative_to(root).as_posix()}/"
        yield from (prefix + name for name in names if _is_kept(name))


def _is_kept(name: str) -> bool:
    return not name.startswith((".", "~$")) and name.lower() not in _LITTER


def take_inventory(
    root: Path, *, whole_series: bool = True, header_of: Callable[[Path], Header | None] = read_header
) -> Inventory:
    """Reads the names of all files under `root`, and the headers of those that are DICOM."""
    names = []
    for name in walk(root):
        names.append(name)
        check_count(len(names))
    images, masks, tables = [], {}, []
    others = collections.defaultdict(list)
    for name in sorted(names, key=natural_order):
        path, lower = root / name, name.lower()
        if lower.endswith(TABLE_SUFFIXES):
            tables.append(name)
            continue
        header = header_of(path)
        if header is None and not lower.endswith(registry.SUFFIXES):
            if not lower.endswith(_PIXEL_DATA):
                others[f"{path.suffix.lower() or 'other'} files, whose format is not read"].append(name)
        elif header is None or header.content is Content.IMAGE:
            images.append(ScanFiles(name, (path,), header))
        elif header.content is Content.OUTLINES:
            masks[name] = ScanFiles(name, (path,), header)
        else:
            others["DICOM files that are no scans, such as reports, localizers and dose maps"].append(name)
    scans = {scan.name: scan for scan in (_joined_series(images) if whole_series else images)}
    masks |= {name: scans.pop(name) for name in _named_as(MASK_WORD, list(scans))}
    for name in _named_as(_DERIVED_WORD, list(scans)):
        others["images named as dose maps, overlays or previews"].append(scans.pop(name).name)
    return Inventory(root, scans, masks, tables, dict(others))


def _joined_series(images: Sequence[ScanFiles]) -> Iterator[ScanFiles]:
    """Yields the slices of each DICOM series in a folder as one scan, and every other image as it is."""
    groups: dict[object, list[ScanFiles]] = collections.defaultdict(list)
    for image in images:
        series = image.header and image.header.series
        groups[(image.paths[0].parent, series) if series else image.name].append(image)
    for group in groups.values():
        if len({image.header.place for image in group if image.header}) > 1:
            yield ScanFiles(group[0].name + SERIES, tuple(image.paths[0] for image in group), group[0].header)
        else:
            yield from group


def _named_as(word: str, names: Sequence[str]) -> list[str]:
    """Returns the files that a word in their name or folder marks as companions of other images."""
    in_file = re.compile(rf"(.*[ _.\d-])?{word}([ _.-]?\d+)?|{word}[ _.-].*|.*[ _.\d-]{word}[ _.-][a-z]+")
    in_folder = re.compile(rf"(.*[ _-])?{word}(tr|ts|[ _-](train|val|test|images?))?")
    by_folder: dict[str, dict[str, str]] = collections.defaultdict(dict)
    for name in names:
        folder, _, stem = registry.without_suffix(name.removesuffix(SERIES)).rpartition("/")
        by_folder[folder][name] = stem
    marks = {folder: list(filter(in_folder.fullmatch, folder.split("/"))) for folder in by_folder}
    plain = {
        folder: [stem for stem in stems.values() if not in_file.fullmatch(stem)]
        for folder, stems in by_folder.items()
        if not marks[folder]
    }
    plain_stems = {stem for stems in plain.values() for stem in stems}
    beside_images = {folder.rpartition("/")[0] for folder in plain if _IMAGES_FOLDER.fullmatch(folder)}

    def has_twin(stem: str) -> bool:
        return stem in plain_stems or re.sub(rf"[ _.-]?{word}[ _.-]?", "", stem) in plain_stems

    companions: list[str] = []
    for folder, stems in by_folder.items():
        if marks[folder]:
            # A class may be called "mask" or "low_dose", so such a folder needs a sign that it goes with other images.
            may_be_class = (
                not marks[folder][0].endswith(("s", "tr", "truth")) and folder.rpartition("/")[0] not in beside_images
            )
            if plain_stems and (not may_be_class or any(map(has_twin, stems.values()))):
                companions += stems
        elif len(plain[folder]) < len(stems):
            few = len(stems) - len(plain[folder]) <= _MASKS_PER_IMAGE * len(plain[folder])
            companions += [name for name, stem in stems.items() if in_file.fullmatch(stem) and (few or has_twin(stem))]
    return companions
