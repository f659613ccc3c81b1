"""Checks of a whole set's prepared cases, for faults that no single file shows."""

import collections
import itertools
import logging
from collections.abc import Sequence

import numpy as np

from ortho_jax.data.ambiguity import Ambiguous, flag
from ortho_jax.data.intensity import Rule
from ortho_jax.data.layout.request import Request
from ortho_jax.data.manifest import Labels, Manifest
from ortho_jax.data.options import CT_WINDOW
from ortho_jax.data.preparing import PreparedCase
from ortho_jax.errors import InputError, listing

log = logging.getLogger(__name__)

_NEARLY_ALL = 0.9
_MOST_BLANK = 0.4
_GIVES_AWAY = 0.5  # The difference between two classes' shares of a treatment.
_FEWEST_CASES = 5  # Of a class, for its shares to mean something.
_MODALITY_WORDS = {"": "8-bit or mixed", "ct": "CT", "other": "deep, but not CT"}


def blank_cases(blank: np.ndarray, manifest: Manifest) -> np.ndarray:
    """Returns which cases to leave out as failed exports. If nearly all have one value, that value is the data."""
    if blank.mean() > _NEARLY_ALL:
        return np.zeros_like(blank)
    names = [manifest.cases.names[index] for index in np.flatnonzero(blank)]
    if blank.mean() > _MOST_BLANK:
        raise InputError(f"{len(names)} of {len(blank)} images are blank: {listing(names, 5)}. Export them again.")
    manifest.account.leave_out("blank images, which have one value only", names)
    return blank


def usable_cases(prepared: Sequence[PreparedCase], manifest: Manifest, request: Request) -> list[int]:
    """Returns the positions of the cases that are neither blank nor, in a folder, masks under other names."""
    if not request.labelled:
        return list(range(len(prepared)))
    blank = np.array([all(signs.blank for signs in case.signs.values()) for case in prepared])
    if len(manifest.cases.scans) > 1:
        _refuse_masks_as_sequences(prepared, manifest, request)
        blank = np.array(
            [any(case.signs[name].blank for name in manifest.cases.scans if name in case.signs) for case in prepared]
        )
    few_values = np.array([all(signs.like_a_mask for signs in case.signs.values()) for case in prepared])
    masks = np.zeros_like(blank)
    # If nearly all have few values, they are the data, unless each patient has a scan among many outlines.
    ids = manifest.patients.ids
    all_have_a_scan = bool(ids) and set(itertools.compress(ids, ~few_values)) == set(ids)
    beside_scans = few_values.mean() < _NEARLY_ALL or all_have_a_scan
    if any(manifest.cases.gathered) and beside_scans and (few_values & ~blank).any():
        # Beside many masks, the blank ones are the empty masks of healthy cases.
        masks = few_values if (few_values & ~blank).sum() > blank.sum() / 2 else few_values & ~blank
        names = [manifest.cases.names[index] for index in np.flatnonzero(masks)]
        manifest.account.leave_out("images with the few values of a mask", names)
    return np.flatnonzero(~(masks | blank_cases(blank & ~masks, manifest))).tolist()


def _refuse_masks_as_sequences(prepared: Sequence[PreparedCase], manifest: Manifest, request: Request) -> None:
    names = list(manifest.cases.scans)
    masks = [name for name in names if all(name in case.signs and case.signs[name].like_a_mask for case in prepared)]
    if masks and len(masks) < len(names) and not request.options.path_column:
        scans = flag("path_column", ",".join(name for name in names if name not in masks))
        readings = {
            f"{scans} {flag('region_column', ','.join(masks))}": "to cut out their regions",
            scans: "to leave them aside",
        }
        raise Ambiguous(f"The files of {listing(masks)} have the few values of masks.", readings)


def check_channels(prepared: Sequence[PreparedCase], names: Sequence[str], request: Request) -> None:
    """Stops unless every case has the same sequences, and those of the classifier if there is one."""
    examples = {tuple(case.stacks): name for case, name in zip(prepared, names, strict=True)}
    if len(examples) > 1:
        counts = listing(f"{len(sequences)} in {name}" for sequences, name in examples.items())
        readings = {flag("channels", 0): "to take the first of each file; or list others"}
        raise Ambiguous(f"The files differ in their number of channels or time points: {counts}.", readings)
    (sequences,) = examples
    if request.preparation and request.preparation.sequences and sequences != request.preparation.sequences:
        stored = len(request.preparation.sequences)
        raise InputError(
            f"This classifier takes {stored} channels or sequences, and these files have {len(sequences)}."
        )


def modalities(prepared: Sequence[PreparedCase], names: Sequence[str], request: Request) -> dict[str, str]:
    """Returns each sequence's modality, so that new files which do not say get the same rule."""
    found = {}
    for position, sequence in enumerate(prepared[0].signs):
        scales = [case.signs[sequence].scale for case in prepared]
        names_of = collections.defaultdict(list)
        for name, scale in zip(names, scales, strict=True):
            names_of["other" if scale.rule is Rule.DISPLAY else scale.modality].append(name)
        if names_of["ct"] and names_of["other"] and any(scale.guessed for scale in scales):
            raise Ambiguous(
                f"Some images look like CT ({listing(names_of['ct'], 3)}) "
                f"and some do not ({listing(names_of['other'], 3)}).",
                {flag("modality", "ct"): "if all are CT in Hounsfield units", flag("modality", "other"): "if none is"},
            )
        kinds = {scale.modality for scale in scales} - {""}
        found[sequence] = kinds.pop() if len(kinds) == 1 else ""
        stored = request.preparation.modalities if request.preparation else ()
        if stored and stored[position] != found[sequence]:
            old, new = _MODALITY_WORDS[stored[position]], _MODALITY_WORDS[found[sequence]]
            log.warning("The training images were %s, and these are %s. Predictions may not hold.", old, new)
    return found


def check_windows(prepared: Sequence[PreparedCase], names: Sequence[str], request: Request) -> None:
    """Stops if the CT window leaves nothing of the images, as when they are stored with an offset."""
    for sequence in prepared[0].signs:
        windowed = {name: case.signs[sequence] for name, case in zip(names, prepared, strict=True)}
        windowed = {name: signs for name, signs in windowed.items() if signs.scale.rule is Rule.WINDOW}
        flattened = [name for name, signs in windowed.items() if signs.flattened]
        most_bright = 0.98 if request.options.window else 0.25  # A window that the user chose may be meant to clip.
        offset = [name for name, signs in windowed.items() if signs.too_bright > most_bright]
        if not flattened and 2 * len(offset) <= len(windowed):
            continue
        spoilt = offset if len(offset) > len(flattened) else flattened
        cause = (
            f"The CT window leaves {len(spoilt)} of {len(names)} images blank or mostly white: {listing(spoilt, 3)}. "
            "Their values may be Hounsfield units plus an offset."
        )
        if request.preparation:
            raise InputError(f"{cause} Store them as the training images were stored.")
        shift = 32768 if windowed[spoilt[0]].lowest > 16384 else 1024
        low, high = request.options.window or CT_WINDOW
        readings = {
            f"--window={low + shift:g},{high + shift:g}": f"if {shift} was added to every value",
            flag("scaling", "percentiles"): "to scale each image by its own values",
        }
        raise Ambiguous(cause, readings)


def check_even_treatment(prepared: Sequence[PreparedCase], labels: Labels) -> None:
    """Stops if the files of one class are such that the reader would treat them differently from the others'."""
    for sequence in prepared[0].signs:
        signs = [case.signs[sequence] for case in prepared]
        rules = [
            "deep values" if own.scale.rule in (Rule.DISPLAY, Rule.PERCENTILES) else own.scale.rule.value
            for own in signs
        ]
        if name := _class_given_away(rules, labels):
            raise Ambiguous(
                f"The images of {name!r} differ from the others in format, bit depth or modality, so they would be "
                "scaled in another way, which gives the label away. Export all classes alike.",
                {flag("scaling", "percentiles"): "to scale every image by its own values"},
            )
        if name := _class_given_away([own.whole for own in signs], labels):
            raise Ambiguous(
                f"The box or mask covers the whole image in one class, such as {name!r}, and not in another. "
                "Cutting only some would give the label away.",
                {flag("region_column", "none"): "to classify every image whole"},
            )


def _class_given_away(treatments: Sequence[object], labels: Labels) -> str:
    """Returns a class or finding whose cases get a treatment far more often than others do, or ""."""
    if len(set(treatments)) == 1 or labels.outcome == "continuous":
        return ""
    for index, name in enumerate(labels.classes):
        marks = (labels.indices == index) if labels.findings is None else labels.findings[:, index]
        if min(np.sum(marks == 1), np.sum(marks == 0)) < _FEWEST_CASES:
            continue
        for treatment in set(treatments):
            treated = np.array([own == treatment for own in treatments])
            if treated[marks == 1].mean() - treated[marks == 0].mean() > _GIVES_AWAY:
                return name
    return ""
