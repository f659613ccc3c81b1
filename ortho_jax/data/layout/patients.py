"""Decides who each case's patient is. When in doubt, cases are kept together."""

import re
from collections.abc import Sequence

from ortho_jax.data.ambiguity import Ambiguous, flag
from ortho_jax.data.layout import identifiers
from ortho_jax.data.layout.request import Request
from ortho_jax.data.manifest import Cases, Patients
from ortho_jax.data.options import is_none
from ortho_jax.data.spelling import id_key, text_key, unify_spellings
from ortho_jax.data.splits import link
from ortho_jax.errors import InputError, listing

_PLACEHOLDER = re.compile(r"(anon[a-z]*|unknown|none|null|removed|de-?identified|patient|name|id|[\W_0])*")
_HOW = "Give them in a table's patient column, as class/patient/image folders, or with --layout."


def decide_patients(cases: Cases, labels: Sequence[str], request: Request, *, benchmark: bool = False) -> Patients:
    """Returns the patients, from the ids that are stated and from those that values suggest."""
    if is_none(request.options.patient_column):
        request.account.note("Each image counts as its own patient, as requested.")
        return Patients()
    stated = _stated_ids(cases)
    ids = [next(filter(None, own), "") for own in zip(*stated, strict=True)]
    unknown = [name for name, patient in zip(cases.names, ids, strict=False) if not patient]
    if unknown and request.labelled:
        raise InputError(f"{len(unknown)} images have no patient, while others do: {listing(unknown)}. {_HOW}")
    judged = _judged_ids(cases, stated, ids, labels, request)
    for origin, candidate in judged.items():
        request.account.note(f"Cases count as one patient's if they share an id in {origin}.")
        if not ids or (all(candidate) and _count(candidate) < _count(ids)):
            ids = candidate
    has_labels = bool(request.labelled or any(map(any, cases.label_cells.values())))  # Or there is no score to warn of.
    if not ids and not benchmark and has_labels:
        any_id = any(cases.stated_ids) or any(cases.header_ids)
        cause = "All images carry the same patient id" if any_id else "No patient ids were found"
        request.account.note(
            f"{cause}, so each image counts as its own patient. If patients repeat, scores run high. {_HOW}"
        )
    return Patients(
        ids=[patient or name for patient, name in zip(ids, cases.names, strict=False)],
        stated_links=[*map(_keys, stated), *filter(None, [cases.paths, *cases.links.values()])],
        judged_links=list(map(_keys, judged.values())),
    )


def _keys(ids: Sequence[str]) -> list[str]:
    keys = {text: id_key(text) for text in set(ids)}
    return [keys[text] for text in ids]


def _count(ids: Sequence[str]) -> int:
    """Counts the groups. A case without an id is one on its own."""
    return len(set(_keys(ids)) - {""}) + list(ids).count("")


def _stated_ids(cases: Cases) -> list[list[str]]:
    """Returns the ids of the table or folders, and those of the headers, if they tell any patients apart."""
    headers = cases.header_ids
    placeholders = {text for text in set(headers) if _PLACEHOLDER.fullmatch(text_key(text))}
    # Where nothing else tells their patients apart, images under a placeholder stay together.
    if (cases.stated_ids and all(cases.stated_ids)) or not set(headers) - placeholders:
        headers = ["" if text in placeholders else text for text in headers]
    return [unify_spellings(ids) for ids in (cases.stated_ids, headers) if len(set(map(text_key, set(ids))) - {""}) > 1]


def _judged_ids(
    cases: Cases, stated: list[list[str]], ids: list[str], labels: Sequence[str], request: Request
) -> dict[str, list[str]]:
    """Returns the ids that values suggest and that put more cases together, by where they were found."""
    chosen_by_user = bool(request.options.patient_column) or "{patient}" in request.options.layout
    judged = {}
    for position, own in enumerate(stated):
        if shortened := identifiers.without_visits(own, numbered_too=not chosen_by_user):
            # Such ids name images, so what opens them may vary too: Mass-Test_P_00012 and Calc-Training_P_00012.
            worded = identifiers.worded_ids([text.lower() for text in shortened])
            origin = "their headers' ids" if position else "their ids, without the view or visit"
            judged[origin] = worded if all(worded) and not chosen_by_user else shortened
    if chosen_by_user:
        return judged
    candidates = dict(cases.likely_ids)
    if cases.paths:
        candidates["their names"] = _ids_in_names(cases.paths, labels, any_field=not ids or _count(ids) == len(ids))
    for origin, candidate in candidates.items():
        candidate = identifiers.without_visits(candidate, numbered_too=False) or candidate
        if any(candidate) and (not ids or _is_coarser(candidate, ids)):
            judged[origin] = candidate
    _refuse_crossing(judged)
    return judged


def _ids_in_names(paths: Sequence[str], labels: Sequence[str], *, any_field: bool) -> list[str]:
    """Reads ids that a word introduces, and if `any_field`, those that only their repetition shows."""
    ids = identifiers.worded_ids(paths)
    rest = [index for index, patient in enumerate(ids) if not patient]
    if any_field and rest:
        found = identifiers.field_ids([paths[index] for index in rest], [labels[index] for index in rest])
        for index, patient in zip(rest, found or [], strict=False):
            ids[index] = patient
    return ids


def _is_coarser(candidate: Sequence[str], ids: Sequence[str]) -> bool:
    """Tells whether a candidate joins some of the stated groups, and cuts through hardly any."""
    pairs = {(own, other) for own, other in zip(_keys(ids), _keys(candidate), strict=True) if other}
    stated_groups, own_groups = len({own for own, _ in pairs}), len({other for _, other in pairs})
    return own_groups < stated_groups and len(pairs) <= 1.05 * stated_groups


def _refuse_crossing(judged: dict[str, list[str]]) -> None:
    """Stops if two kinds of id cut across each other, so that together they would chain most cases."""
    if len(judged) < 2:
        return
    together = link([_keys(ids) for ids in judged.values()]).max() + 1
    if 2 * together < min(map(_count, judged.values())):
        readings = {
            flag("patient_column", origin.removeprefix("the column ")): f"for {_count(ids)} patients"
            for origin, ids in judged.items()
            if origin.startswith("the column ")
        }
        readings[flag("patient_column", "none")] = "if each image is its own patient"
        raise Ambiguous(f"The patient's id could be in {listing(judged)}, and they disagree. {_HOW}", readings)
