"""Turns a `Manifest` into a checked `Dataset`."""

import collections
import dataclasses
import logging
from typing import Any

import numpy as np

from ortho_jax.data import copies
from ortho_jax.data.dataset import Dataset, digest
from ortho_jax.data.decoding import Pixels, decode_cases, take_whole_array
from ortho_jax.data.layout.request import Request
from ortho_jax.data.manifest import Labels, Manifest
from ortho_jax.data.options import is_none
from ortho_jax.data.preparation import Preparation
from ortho_jax.data.splits import link
from ortho_jax.errors import InputError, listing

log = logging.getLogger(__name__)


def load(manifest: Manifest, request: Request) -> Dataset:
    """Decodes every case once, so that all faults are reported before any long work."""
    cases, account = manifest.cases, manifest.account
    if request.preparation and request.preparation.regions and not manifest.cut:
        raise InputError("This classifier learnt from cut-out regions. Give a table with masks or boxes as the data.")
    features = np.zeros((len(cases), 0))
    if cases.features:
        features = np.stack(list(cases.features.values()), axis=1).astype(np.float32)
        if request.as_released and np.isnan(features).any():
            blank = [name for name, values in cases.features.items() if np.isnan(values).any()]
            raise InputError(f"This classifier takes no blank features, and {listing(blank)} have some.")
        note = f"No image is used. The features are the table's columns {listing(cases.features)}."
        pixels = Pixels(range(len(cases)), [], list(map(digest, features)), notes=(note,))
    else:
        pixels = take_whole_array(manifest, request) or decode_cases(manifest, request)
    kept = np.array(pixels.kept)
    labels = manifest.labels.take(kept, only_present=bool(request.labelled))
    names = np.array(cases.names)[kept]
    groups = _groups(manifest, request, pixels, names, labels)
    preparation = _preparation(manifest, request, pixels)
    left_out = [f"Left out ({len(own)}): {reason}." for reason, own in account.left_out.items()]
    notes = (*account.notes, *left_out, *preparation.notes)
    for note in (*account.notes, *preparation.notes):
        log.info(note)
    for reason, own in account.left_out.items():
        log.info("Left out (%d): %s. They are %s.", len(own), reason, listing(own, 3))
    return Dataset(
        images=pixels.images,
        names=names,
        labels=labels.indices,
        classes=labels.classes,
        outcome=labels.outcome,
        findings=labels.findings,
        splits=np.array(cases.splits)[kept],
        digests=np.array(pixels.digests),
        preparation=preparation,
        features=features[kept],
        feature_names=tuple(cases.features),
        stacks=pixels.stacks,
        measurements=pixels.measurements,
        columns={name: np.array(cells)[kept] for name, cells in cases.columns.items()},
        cues=pixels.cues,
        rows=kept,
        notes=notes,
        left_out=account.left_out,
        **groups,
    )


def _groups(manifest: Manifest, request: Request, pixels: Pixels, names: np.ndarray, labels: Labels) -> dict[str, Any]:
    """Returns the fields of a `Dataset` that say which cases belong together."""
    patients, count = manifest.patients, len(names)
    exact_units = units = np.arange(count)
    copy_groups = np.full(count, -1)
    if request.labelled is not False:
        stated, judged = (
            [[ids[i] for i in pixels.kept] for ids in own] for own in (patients.stated_links, patients.judged_links)
        )
        # Equal rows of features are different people of the same age, and no copies.
        identical = [""] * count if manifest.cases.features else pixels.digests
        near = [copies.near_copy_groups(pixels.sketches).astype(str).tolist()] if pixels.sketches else []
        exact_units = link([identical, *stated])
        units = link([identical, *stated, *judged, *near]) if judged or near else exact_units
        copy_groups = copies.numbered_if_repeated(link([identical, *near]))
        _note_copies(copy_groups, pixels.digests, names, labels, manifest)
    first_of_unit = np.unique(units, return_index=True)[1]
    return {
        "patients": np.array(patients.ids)[list(pixels.kept)] if patients.ids else names[first_of_unit[units]],
        "patients_known": bool(patients.ids),
        "lacks_patients": not (patients.ids or manifest.benchmark or is_none(request.options.patient_column)),
        "units": units,
        "exact_units": exact_units,
        "copies": copy_groups,
    }


def _note_copies(groups: np.ndarray, digests: list[str], names: np.ndarray, labels: Labels, manifest: Manifest) -> None:
    members = collections.defaultdict(list)
    for index in np.flatnonzero(groups >= 0).tolist():
        members[groups[index]].append(index)
    if not members:
        return
    conflicts = [own for own in members.values() if len(set(labels.indices[own].tolist()) - {-1}) > 1]
    if conflicts:
        shown = listing((" = ".join(names[own[:4]]) for own in conflicts), 20)
        log.warning("Copies of one image have different labels: %s", shown)
    all_identical = all(len({digests[index] for index in own}) == 1 for own in members.values())
    kind = "identical images" if all_identical else "identical or nearly identical images"
    clash = f" In {len(conflicts)} of them the labels conflict." if conflicts else ""
    manifest.account.note(f"{len(members)} sets of {kind} are each kept in one fold.{clash}")


def _preparation(manifest: Manifest, request: Request, pixels: Pixels) -> Preparation:
    cases, options = manifest.cases, request.options
    notes = pixels.notes
    if cut := sum(region.is_cut for region in cases.regions) * (manifest.cut or request.labelled is not True):
        around_points = all(region.point and not region.masks for region in cases.regions)
        how = (
            f"a cube of {options.region_size:g} mm around their point"
            if around_points
            else "their box, or to the box around their mask"
        )
        notes = (f"{cut} of {len(cases)} images are cut to {how}.", *notes)
    modalities = tuple(pixels.modalities.values())
    path_column = ",".join(cases.scans) if len(cases.scans) > 1 else options.path_column
    options = dataclasses.replace(
        options,
        image_root="",
        path_column="none" if cases.features else path_column,
        outcome=manifest.labels.outcome,
        modality=modalities[0] if len(modalities) == 1 and modalities[0] else options.modality,
    )
    version = request.preparation.version if request.preparation else Preparation().version
    return Preparation(options, tuple(pixels.modalities), modalities, manifest.cut, notes, version)
