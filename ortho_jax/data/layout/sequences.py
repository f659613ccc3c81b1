"""Joins the volumes in a folder that are the sequences of one case, as P01/t2.nii and P01/adc.nii are."""

import collections
import dataclasses
import re

from ortho_jax.data.formats.registry import without_suffix
from ortho_jax.data.layout.inventory import SERIES
from ortho_jax.data.layout.request import Request
from ortho_jax.data.manifest import Cases
from ortho_jax.data.options import comma_list
from ortho_jax.data.spelling import natural_order
from ortho_jax.errors import listing

_VOLUMES = (".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd", SERIES)
_SEQUENCE = re.compile(
    r"(?<![a-z0-9])(t[12](w|c|n|f|ce|gd|wce|star|map)?|flair|dwi|adc|hbv|dce|swi|stir|ktrans|ct|pet|suv"
    r"|axial|coronal|sagittal|cor|sag)(?![a-z0-9])"
    r"|(?<=\d_)000\d$"  # As nnU-Net numbers them.
)


def with_sequences_joined(cases: Cases, request: Request) -> Cases:
    """Returns one case for the volumes whose paths differ only in a sequence's name, if every case has them all."""
    stored = comma_list(request.preparation.options.path_column) if request.preparation else None
    if (stored is not None and len(stored) < 2) or not cases.gathered or any(own.is_cut for own in cases.regions):
        return cases
    if not all(name.lower().endswith(_VOLUMES) for name in cases.names):
        return cases
    groups = _by_case(cases)
    sequences = sorted({sequence for group in groups for sequence in group}, key=natural_order)
    numbered_otherwise = all(map(str.isdigit, sequences)) and "0000" not in sequences
    if len(sequences) < 2 or numbered_otherwise or len(groups) == len(cases):
        return cases
    if not len(groups) * len(sequences) == sum(map(len, groups)) == len(cases):
        request.account.note("Each scan is a case of its own, because not all patients have the same sequences.")
        return cases
    request.account.note(f"Each case has the sequences {listing(sequences)}.")
    scans = {sequence: [cases.scans[""][group[sequence]] for group in groups] for sequence in sequences}
    return dataclasses.replace(cases.take([group[sequences[0]] for group in groups]), scans=scans)


def _by_case(cases: Cases) -> list[dict[str, int]]:
    """Groups the scans that are alike but for the sequence. Each group gives their positions by sequence."""
    paths = [name.rpartition("/")[0] if name.endswith(SERIES) else without_suffix(name) for name in cases.names]
    groups: dict[tuple[str, ...], dict[str, int]] = collections.defaultdict(dict)
    for index, path in enumerate(map(str.lower, paths)):
        named = [match[0] for match in _SEQUENCE.finditer(path)]
        if not named:
            return []
        labels = [cells[index] for cells in cases.label_cells.values()]
        rest = re.sub(rf"(?<![a-z0-9]){named[-1]}(?![a-z0-9])" if not named[-1].isdigit() else r"\d{4}$", "", path)
        groups[rest, *labels][named[-1]] = index
    return list(groups.values())
