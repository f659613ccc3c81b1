"""Writes a `Manifest` as a table that can be edited and read back."""

import dataclasses

import numpy as np

from ortho_jax import storage
from ortho_jax.data.ambiguity import flag
from ortho_jax.data.dataset import Dataset
from ortho_jax.data.formats.registry import SUFFIXES
from ortho_jax.data.layout.headings import Heading, is_headed
from ortho_jax.data.layout.table_labels import FINDING_PREFIX
from ortho_jax.data.layout.table_regions import may_give_region
from ortho_jax.data.manifest import Cases, Manifest
from ortho_jax.data.options import PIXEL_OPTIONS, ReadOptions, is_none
from ortho_jax.data.splits import link

_ROLES = (Heading.PATH, Heading.IMAGE, Heading.LABEL, Heading.PATIENT, Heading.SPLIT)
_MASK_OPTIONS = ("structure", "mask_alignment")


def manifest_text(manifest: Manifest, data: Dataset) -> str:
    """Returns a CSV with a row for each case of `data`, and absolute paths."""
    cases = manifest.cases.take(data.rows.tolist())
    columns: dict[str, list[str]] = {
        name or "path": [scan.address for scan in scans] for name, scans in cases.scans.items()
    }
    columns = (columns or {"name": cases.names}) | _region_columns(cases) | _label_columns(data)
    columns |= {"patient": _patients(manifest, data), "split": cases.splits}
    for name, cells in cases.columns.items():
        # A column that was set aside must not take a role when the table is read back.
        if not any(cell.lower().endswith(SUFFIXES) for cell in cells):
            takes_role = name in columns or is_headed(name, *_ROLES) or (cases.scans and may_give_region(name))
            columns[f"unused_{name}" if takes_role else name] = cells
    columns |= {name: list(map(repr, values.tolist())) for name, values in cases.features.items()}
    text = storage.csv_text(list(columns), zip(*columns.values(), strict=True))
    return text if text.isascii() else f"\ufeff{text}"  # Without this mark, Excel garbles UTF-8.


def flags_to_read_back(data: Dataset) -> list[str]:
    """Returns the flags that the table does not replace."""
    defaults = dataclasses.asdict(ReadOptions(outcome="classes"))
    kept = {name: getattr(data.options, name) for name in (*PIXEL_OPTIONS, *_MASK_OPTIONS, "outcome")}
    kept = {name: value for name, value in kept.items() if value != defaults[name]}
    if "window" in kept:
        kept["window"] = ",".join(f"{value:g}" for value in kept["window"])
    if "," in data.options.path_column or data.feature_names:
        kept["path_column"] = data.options.path_column
    if data.outcome == "grades":
        kept["classes"] = ",".join(data.classes)
    if data.options.patient_column:
        kept["patient_column"] = "none" if is_none(data.options.patient_column) else "patient"
    return [flag(name, value) for name, value in kept.items()]


def _region_columns(cases: Cases) -> dict[str, list[str]]:
    if not cases.regions:
        return {}
    first, columns = cases.regions[0], {}
    for position, sequence in enumerate(list(cases.scans)[: len(first.masks)]):
        name = f"{sequence}_mask" if len(first.masks) > 1 else "mask"
        columns[name] = [region.masks[position].address for region in cases.regions]
    if first.box:
        for position, name in enumerate(("xmin", "ymin", "xmax", "ymax")):
            columns[name] = [str(region.box[position]) if region.box else "" for region in cases.regions]
    if first.point:
        columns["point"] = [" ".join(map(repr, region.point or ())) for region in cases.regions]
    if first.slice is not None:
        columns["slice"] = [str(region.slice) for region in cases.regions]
    return columns


def _label_columns(data: Dataset) -> dict[str, list[str]]:
    if data.findings is None:
        return {"label": np.array([*data.classes, ""])[data.labels].tolist()}
    cells = np.array(["0", "1", ""])[data.findings]
    return {FINDING_PREFIX + name: cells[:, position].tolist() for position, name in enumerate(data.classes)}


def _patients(manifest: Manifest, data: Dataset) -> list[str]:
    """Returns one id for all the cases that any of their ids link, or blanks if no patient is known."""
    patients = manifest.patients
    if not patients.ids:
        return [""] * len(data)
    groups = link([patients.ids, *patients.stated_links, *patients.judged_links])
    first_of_group = np.unique(groups, return_index=True)[1]
    return [patients.ids[first_of_group[group]] for group in groups[data.rows]]
