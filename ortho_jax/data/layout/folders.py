"""Lists the cases of a folder that has no table."""

import dataclasses
from collections.abc import Sequence

from ortho_jax.data.ambiguity import Ambiguous
from ortho_jax.data.formats.registry import without_suffix
from ortho_jax.data.layout.finder import Found
from ortho_jax.data.layout.identifiers import MIN_GROUPS
from ortho_jax.data.layout.inventory import SERIES, Inventory
from ortho_jax.data.layout.levels import Folders
from ortho_jax.data.layout.request import Request
from ortho_jax.data.manifest import Cases


def cases_of_scans(scans: Sequence[Found], splits: list[str]) -> Cases:
    """Returns a case for each scan, with what its name and header say about its patient."""
    headers = [scan.header for scan in scans]
    studies = [header.study if header else "" for header in headers]
    return Cases(
        names=[scan.name for scan in scans],
        scans={"": list(scans)},
        splits=splits,
        paths=[without_suffix(scan.name.removesuffix(SERIES)) for scan in scans],
        header_ids=[header.patient if header else "" for header in headers] if any(headers) else [],
        likely_ids={"their DICOM studies": studies} if MIN_GROUPS <= len(set(studies)) < len(studies) else {},
    )


def list_folder(inventory: Inventory, request: Request) -> Cases:
    """Reads classes, patients and splits off the names of the folders."""
    folders = Folders.of(list(inventory.scans))
    cases = cases_of_scans(list(inventory.scans.values()), folders.splits)
    cases = dataclasses.replace(cases, gathered=[True] * len(cases))
    if request.labelled is False:
        return cases
    try:
        classes = folders.class_level()
    except Ambiguous as error:
        if request.labelled:
            raise
        request.account.note(f"No labels are read. {error.cause}")
        classes = None
    patients = folders.patient_level(classes.names if classes else [""] * len(cases))
    if classes and patients and patients.depth < classes.depth:
        request.account.note("Folders are read as patient/class/image.")
    spare = folders.spare_levels(classes, patients)
    if any(level.names_kinds and len(level) > 1 for level in folders.levels if level is not classes) and patients:
        request.account.note("Each scan is a case of its own. {sequence} in --layout would join a patient's scans.")
    return dataclasses.replace(
        cases,
        label_cells={"": classes.names} if classes else {},
        stated_ids=patients.names if patients else [],
        columns=spare,
    )
