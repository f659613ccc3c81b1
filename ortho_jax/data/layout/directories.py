"""Decides how a folder is read: by a stated layout, by the tables in it, or by the names of its folders."""

import dataclasses
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from ortho_jax.data.ambiguity import Ambiguous, flag
from ortho_jax.data.formats import registry
from ortho_jax.data.layout import joining, patterns
from ortho_jax.data.layout.finder import Finder
from ortho_jax.data.layout.folders import cases_of_scans, list_folder
from ortho_jax.data.layout.inventory import Inventory, ScanFiles
from ortho_jax.data.layout.request import Request
from ortho_jax.data.layout.sequences import with_sequences_joined
from ortho_jax.data.layout.sheets import Sheet
from ortho_jax.data.layout.table_choice import refuse_rival_folders, sheets_about
from ortho_jax.data.layout.tables import list_table
from ortho_jax.data.manifest import WHOLE, Account, Cases
from ortho_jax.data.options import is_none
from ortho_jax.errors import InputError, listing

log = logging.getLogger(__name__)


def list_directory(finder: Finder, request: Request) -> Cases:
    """Returns the cases under the finder's root."""
    inventory = finder.inventory
    if request.options.layout:
        has_labels = "label" in patterns.compile_layout(request.options.layout).groupindex
        sheets = [] if has_labels or request.labelled is False else sheets_about(finder, request)
        return list_by_layout(finder, sheets, request)
    sheets = sheets_about(finder, request)
    if not sheets:
        return with_sequences_joined(_list_without_table(inventory, request), request)
    log.info("Reading %s.", listing(sheet.path for sheet in sheets))
    table_finder = Finder(Path(request.options.image_root).expanduser()) if request.options.image_root else finder
    cases = list_table(joining.combine(sheets), table_finder, request, images_meant=bool(inventory.scans))
    used_tables = {sheet.path for sheet in sheets}
    if cases.features:
        return cases
    if request.labelled:
        refuse_rival_folders(cases, sheets[0], request)
    used = {path for scan in _all_files(cases) for path in scan.paths}
    unlisted = [scan for scan in inventory.scans.values() if not used.intersection(scan.paths)]
    account_for_others(inventory, request.account, used | used_tables)
    cases = with_sequences_joined(cases, request)
    if request.labelled or len(cases.scans) > 1 or any(region.is_cut for region in cases.regions):
        request.account.leave_out("images that the table does not list", (scan.name for scan in unlisted))
        return cases
    return _with_unlisted(cases, unlisted)


def list_by_layout(finder: Finder, sheets: Sequence[Sheet], request: Request) -> Cases:
    """Returns the cases that `--layout` finds, with what these tables add to them."""
    sheet, paths = patterns.layout_sheet(finder.inventory, request)
    patients = set(sheet.columns.get("patient", ()))
    if request.labelled and len(patients) == 1:
        raise InputError(
            f"By the layout, every image is of the patient {patients.pop()!r}, as a field ends as early as it can. "
            "Write out the text that all ids open with, as in '{label}/P_{patient}_*'."
        )
    if sheets:
        sheet = joining.join(sheet, joining.combine(sheets))
    cases = list_table(sheet, finder, request.with_options(path_column=",".join(paths)))
    if "label" in patterns.compile_layout(request.options.layout).groupindex and list(cases.label_cells) == ["label"]:
        cases = dataclasses.replace(cases, label_cells={"": cases.label_cells["label"]})
    used = {path for scan in _all_files(cases) for path in scan.paths}
    account_for_others(finder.inventory, request.account, used | {sheet.path for sheet in sheets})
    if request.options.path_column:
        skipped = set(request.account.left_out.get("images that do not fit the layout", []))
        others = [name for name, scan in finder.inventory.scans.items() if scan.paths[0] not in used]
        request.account.leave_out("images of other sequences", (name for name in others if name not in skipped))
    return cases


def _all_files(cases: Cases) -> list[ScanFiles]:
    sources = [
        *(scan for scans in cases.scans.values() for scan in scans),
        *(mask for region in cases.regions for mask in region.masks),
    ]
    return [source for source in sources if isinstance(source, ScanFiles)]


def account_for_others(inventory: Inventory, account: Account, used: set[Path]) -> None:
    """Records the masks, tables and other files that the reading does not use."""
    groups = {
        "masks, which only a table's mask column would use": list(inventory.masks),
        "tables that are not read": inventory.tables,
    }
    for reason, names in (groups | inventory.others).items():
        account.leave_out(reason, (name for name in names if inventory.root / name.partition("#series")[0] not in used))


def account_for_neighbours(cases: Cases, account: Account) -> None:
    """Records the images that lie in the same folders as a table's own, and that it does not list."""
    used = {str(path) for scan in _all_files(cases) for path in scan.paths}
    for folder in sorted({path.rpartition(os.sep)[0] for path in used}):
        names = (f"{folder}{os.sep}{name}" if folder else name for name in os.listdir(folder or "."))  # noqa: PTH208
        unlisted = [name for name in names if name not in used and name.lower().endswith(registry.SUFFIXES)]
        account.leave_out("images beside the table's own that it does not list", sorted(unlisted))


def _list_without_table(inventory: Inventory, request: Request) -> Cases:
    options = request.options
    if not inventory.scans:
        formats = listing(known.name for known in registry.FORMATS if known.name != "picture")
        kinds = f" It holds only {listing(inventory.others, 3)}." if inventory.others else ""
        raise InputError(f"{inventory.root} holds no images: PNG, JPEG, BMP, {formats}.{kinds}")
    named = [
        name
        for name in (options.path_column, options.label_column, options.patient_column, options.region_column)
        if name and not is_none(name)
    ]
    if named and request.labelled:
        raise InputError(
            f"No table in {inventory.root} lists its images in the columns {listing(named)}. Pass one as the data."
        )
    account_for_others(inventory, request.account, set())
    try:
        cases = list_folder(inventory, request)
    except Ambiguous as error:
        tables = {
            flag("data", inventory.root / name): "if this table holds the labels" for name in inventory.tables[:4]
        }
        beside = f" No column of {listing(inventory.tables, 4)} matches the images." if tables else ""
        raise Ambiguous(error.cause + beside, error.readings | tables) from error
    return cases


def _with_unlisted(cases: Cases, scans: Sequence[ScanFiles]) -> Cases:
    """Adds the images that the table does not list, for prediction."""
    if not scans:
        return cases
    extra = cases_of_scans(scans, ["train"] * len(scans))
    blanks = [""] * len(scans)

    def padded(columns: Mapping[str, list[str]]) -> dict[str, list[str]]:
        return {name: cells + blanks for name, cells in columns.items()}

    return Cases(
        names=cases.names + extra.names,
        scans={"": cases.scans[""] + extra.scans[""]},
        splits=cases.splits + extra.splits,
        paths=cases.paths + extra.paths,
        regions=cases.regions + [WHOLE] * len(scans),
        stated_ids=cases.stated_ids + blanks if cases.stated_ids else [],
        header_ids=(cases.header_ids or [""] * len(cases)) + (extra.header_ids or blanks),
        label_cells=padded(cases.label_cells),
        likely_ids=padded(cases.likely_ids),
        columns=padded(cases.columns),
    )
