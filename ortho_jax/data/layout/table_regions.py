"""A table's masks, boxes, slices and points."""

import dataclasses
import re
from collections.abc import Sequence

from ortho_jax.data.ambiguity import Ambiguous, flag
from ortho_jax.data.layout import headings
from ortho_jax.data.layout.coordinates import NUMBER, numbers_in_cell, read_boxes, read_points, read_slices
from ortho_jax.data.layout.finder import Finder, Found, Unfound, sample
from ortho_jax.data.layout.headings import Heading
from ortho_jax.data.layout.inventory import MASK_WORD
from ortho_jax.data.layout.request import Request
from ortho_jax.data.layout.sheets import Sheet
from ortho_jax.data.manifest import Region
from ortho_jax.data.options import is_none
from ortho_jax.data.spelling import column_key, is_missing
from ortho_jax.errors import InputError, listing

_CORNERS = ["xmin ymin xmax ymax", "minx miny maxx maxy", "left top right bottom", "x1 y1 x2 y2", "x0 y0 x1 y1"]
_EXTENTS = [
    f"{corner} {extent}"
    for corner in ("x y", "x0 y0", "x1 y1", "xmin ymin", "left top")
    for extent in ("width height", "w h")
]
_POINTS = [f"{word}x {word}y {word}z" for word in ("coord", "pos", "world", "point")] + ["xmm ymm zmm"]
_NEARLY_ALL = 0.9


@dataclasses.dataclass(frozen=True)
class RegionColumns:
    """The columns that give regions. A box or a point has one column in all, or one for each number."""

    masks: Sequence[str] = ()
    box: Sequence[str] = ()
    point: Sequence[str] = ()
    slice: Sequence[str] = ()

    @property
    def names(self) -> list[str]:
        """All of them."""
        return [*self.masks, *self.box, *self.point, *self.slice]


def names_masks(name: str) -> bool:
    """Tells whether a column of files has a word for masks in its name."""
    return bool(re.search(rf"(?<![a-z])(roi|{MASK_WORD})(?![a-z])", name.lower())) or headings.is_headed(
        name, Heading.MASK
    )


def may_give_region(name: str) -> bool:
    """Tells whether a column's name is one that a box, a point or a slice has."""
    places = {word for form in (*_CORNERS, *_EXTENTS, *_POINTS, "z") for word in form.split()} - {"width", "height"}
    return _coordinate(name) in places or headings.is_headed(name, Heading.BOX, Heading.POINT, Heading.SLICE)


def _coordinate(name: str) -> str:
    return re.sub("^(b?box|roi)", "", column_key(name))


def find_region_columns(sheet: Sheet, finder: Finder, paths: Sequence[str], request: Request) -> RegionColumns:
    """Returns the columns of regions: those that the user names, or else those with usual names."""
    typed = request.options.region_column
    if is_none(typed):
        return RegionColumns()
    slices = headings.headed(sheet, Heading.SLICE, but=paths)[:1]
    if request.preparation and not (request.preparation.regions or request.as_released):
        return RegionColumns(slice=slices)  # The classifier learnt from whole images.
    if typed:
        names = headings.named(sheet, typed)
        count = sum(numbers_in_cell(sheet.columns[name]) for name in names)
        kind = {3: "point", 4: "box"}.get(count, "masks")
        return RegionColumns(**{kind: names}, slice=slices)

    def of_form(forms: Sequence[str]) -> list[str]:
        keys = {_coordinate(name): name for name in sheet.columns}
        return next(([keys[key] for key in form.split()] for form in forms if set(form.split()) <= set(keys)), [])

    def in_one_cell(heading: Heading, count: int) -> list[str]:
        return [name for name in headings.headed(sheet, heading) if numbers_in_cell(sheet.columns[name]) == count][:1]

    masks = [name for name in sheet.columns if name not in paths and _holds_masks(name, sheet.columns[name], finder)]
    box = of_form(_CORNERS + _EXTENTS) or in_one_cell(Heading.BOX, 4)
    point = of_form(_POINTS) or in_one_cell(Heading.POINT, 3)
    if not (masks or box or point):
        _refuse_unclear_regions(sheet, of_form(["x y z"]))
    return RegionColumns(_by_sequence(sheet, masks, paths), box, point, slices)


def _holds_masks(name: str, cells: Sequence[str], finder: Finder) -> bool:
    if not names_masks(name) or not any(cells):
        return False
    if finder.holds_paths(cells):
        return True
    is_usual = re.fullmatch("(mask|roi|seg|segmentation)(path|file|filename|name)?", column_key(name))
    has_many = len(set(cells)) > 2 or len(cells) <= 2
    return (
        bool(is_usual)
        and has_many
        and any(not isinstance(own[0], Unfound) for own in finder.find(sample(cells), masks=True))
    )


def _refuse_unclear_regions(sheet: Sheet, coordinates: Sequence[str]) -> None:
    whole = {flag("region_column", "none"): "to classify the whole images"}
    if coordinates:
        readings = {flag("region_column", ",".join(coordinates)): "if they are scanner coordinates in millimetres"}
        raise Ambiguous(
            f"{sheet.path}: the columns {listing(coordinates)} may be a point, in unknown units.", readings | whole
        )
    for name in headings.headed(sheet, Heading.BOX):
        if len(NUMBER.findall("".join(sample(sheet.columns[name])[:1]))) >= 4:
            raise Ambiguous(f"{sheet.path}: the box column {name!r} does not hold four plain numbers in a cell.", whole)


def _by_sequence(sheet: Sheet, masks: list[str], paths: Sequence[str]) -> list[str]:
    """Returns one column of masks for all sequences, or one for each in their order."""
    if len(masks) <= 1:
        return masks

    def core(name: str) -> str:
        return re.sub(f"{MASK_WORD}|roi|path|file(name)?|image|img", "", column_key(name))

    by_core = {core(name): name for name in masks}
    if len(paths) > 1 and all(core(name) in by_core for name in paths):
        return [by_core[core(name)] for name in paths]
    readings = {flag("region_column", name): f"holds {headings.examples(sheet.columns[name])}" for name in masks}
    if len(masks) == len(paths):
        readings[flag("region_column", ",".join(masks))] = f"for {listing(paths)} in turn"
    raise Ambiguous(f"{sheet.path}: the mask could be any of {listing(masks)}.", readings)


def read_regions(
    sheet: Sheet, columns: RegionColumns, scans: Sequence[Sequence[Found]], finder: Finder, request: Request
) -> list[Region]:
    """Returns each row's region. `scans` has a list for each sequence, of each row's scan."""
    if len(columns.masks) not in (0, 1, len(scans)):
        raise InputError(f"Give one column of masks, or one for each of the {len(scans)} sequences.")
    cells = [["" if is_missing(cell) else cell for cell in sheet.columns[name]] for name in columns.masks]
    found = [finder.find(column, masks=True) for column in cells]
    masks = [tuple(_one_mask(column[row]) for column in found) for row in range(len(sheet))]
    masks = [own if any(mask.name for mask in own) else () for own in masks]
    boxes = read_boxes(sheet, columns.box, scans[0], request) if columns.box else [None] * len(sheet)
    points = read_points(sheet, columns.point) if columns.point else [None] * len(sheet)
    slices = read_slices(sheet, columns.slice[0]) if columns.slice else [None] * len(sheet)
    regions = [Region(*row) for row in zip(masks, boxes, slices, points, strict=True)]
    if request.labelled is False or request.as_released:
        return regions
    return _alike_for_all(regions, [scan.name for scan in scans[0]], request)


def _one_mask(found: Sequence[Found]) -> Found:
    if len(found) == 1:
        return found[0]
    names = listing((mask.name for mask in found), 3)
    return Unfound(names, f"ambiguous: {names}" if found else "missing")


def _alike_for_all(regions: list[Region], names: Sequence[str], request: Request) -> list[Region]:
    """Drops masks, boxes, points or slices that only some cases have, because cutting them would show the label."""
    for field, word, nothing in (
        ("masks", "mask", ()),
        ("box", "box", None),
        ("point", "point", None),
        ("slice", "slice", None),
    ):
        lacking = [name for name, region in zip(names, regions, strict=True) if getattr(region, field) == nothing]
        if not 0 < len(lacking) < len(regions):
            continue
        has_other = field != "slice" and all(region.masks or region.box or region.point for region in regions)
        needed = request.preparation is not None and request.preparation.regions and field != "slice"
        if needed or (len(lacking) <= (1 - _NEARLY_ALL) * len(regions) and not has_other):
            readings = {} if needed else {flag("region_column", "none"): "to classify every image whole"}
            cause = (
                f"{len(lacking)} of {len(regions)} cases have no {word}: {listing(lacking, 5)}. Give every case one."
            )
            raise Ambiguous(cause, readings) if readings else InputError(cause)
        request.account.note(
            f"Only {len(regions) - len(lacking)} of {len(regions)} cases have a {word}, so none is cut to it. "
            "Treating only some cases so could give their labels away."
        )
        regions = [dataclasses.replace(region, **{field: nothing}) for region in regions]  # type: ignore[arg-type]
    return regions
