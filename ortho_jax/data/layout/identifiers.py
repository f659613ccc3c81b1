"""Recognises patient ids by their values: in columns with unknown names, in file names, and inside other ids."""

import collections
import re
from collections.abc import Collection, Sequence

from ortho_jax.data.layout.headings import LABEL_HEADINGS, Heading, is_headed
from ortho_jax.data.layout.levels import BODY_PART, KIND_OF_IMAGE
from ortho_jax.data.spelling import column_key, id_key, is_missing, text_key

MIN_GROUPS = 5  # Fewer distinct values are sites, views or classes.

_PERSON = "patient|pat|pt|subject|subj|sub|participant|person|donor|individual|volunteer|mouse|rat|animal|case"
_ID_WORD = "id|uid|uuid|guid|key|code|no|nr|num|number|hash|ref|identifier|barcode|pseudonym"
_PERSON_COLUMN = re.compile(
    f"[a-z]*({_PERSON}|anon[a-z]*|accession|mrn|studyinstance|specimen)({_ID_WORD}|name)|({_PERSON}|accession|pseudonym)s?"
)
_ID_COLUMN = re.compile(rf"(?i:(.*[\W_])?({_ID_WORD})|.*[a-z]{{3}}(id|uid))|.*[a-z](ID|Id|UID|Key|Code|No|Number)")
_NOT_PEOPLE = re.compile("class|label|categ|diagnos|target|slice|frame|instancen|seriesn|stage|grade|type")
_MEASURED = re.compile(r"-?\d*[.,]\d+(e-?\d+)?|\d{1,4}[/.-]\d\d?[/.-]\d{2,4}([ t].*)?")  # A decimal or a date.
_CODE = re.compile(r"(?=.*[a-z]).*\d\d.*|[\da-f-]{8,}|0\d+|\d{5,}|\d+([._-]\d+){1,}")

_WORDED_ID = re.compile(rf"(?<![a-z0-9])(({_PERSON}|p)[ _-]?(id|no)?[ _-]?[a-z]{{0,3}}\d+(?!\d)|tcga-\w\w-\w{{4}})")
_FIELD = re.compile(r"[^\W_]+")
_NUMBER_AND_REST = re.compile(r"([a-z]*\d+)([a-z]+\d*)")
_COUNTER = re.compile(r"(x|y|z|s|slice|frame|tile|patch|view|rot|aug|idx|class|label|grade)\d+")
_DATE = re.compile(r"(?<=\w)[ _-](19|20)\d\d-?[01]\d-?[0-3]\d$")


def is_id_column(name: str, cells: Sequence[str], labels: Sequence[str], *, may_be_feature: bool = False) -> bool:
    """Tells whether a column with no usual name holds ids that cases of one patient share."""
    if not may_be_feature and not any(map(_MEASURED.fullmatch, cells[:1])):
        cells = without_visits(cells, numbered_too=False) or cells
    keys = ["" if is_missing(cell) else id_key(cell) for cell in cells]
    sizes = collections.Counter(filter(None, keys))
    distinct = {text_key(cell) for cell in cells if not is_missing(cell)}
    if len(sizes) < MIN_GROUPS or 2 * sizes.total() < len(cells) or any(map(_MEASURED.fullmatch, distinct)):
        return False
    if _PERSON_COLUMN.fullmatch(column_key(name)):
        return True
    # A hospital_id with a few cases to each value numbers the hospital's patients.
    small_groups = _ID_COLUMN.fullmatch(name) and len(sizes) >= max(3 * MIN_GROUPS, len(cells) / 6)
    if (is_headed(name, Heading.BACKGROUND) and not small_groups) or is_headed(name, *LABEL_HEADINGS):
        return False
    if _NOT_PEOPLE.search(name.lower()):
        return False
    repeated = sum(size for size in sizes.values() if size > 1) / sizes.total()
    if not repeated or max(sizes.values()) > 0.3 * len(cells):
        return False
    if _ID_COLUMN.fullmatch(name):
        return True
    if len(sizes) < 2 * MIN_GROUPS:
        return False
    if all(map(_CODE.fullmatch, distinct)) and (repeated > 0.5 or not may_be_feature):
        return True
    if repeated < 0.5 or len(cells) > 50 * len(sizes):
        return False
    numbered = all(key.isdigit() for key in sizes)
    if not numbered and len(sizes) < min(4 * MIN_GROUPS, len(cells) / 8):  # Such as the subtypes of a diagnosis.
        return False
    in_runs = sum(before != after for before, after in zip(keys, keys[1:], strict=False)) < len(sizes)  # noqa: RUF007
    if may_be_feature:
        return in_runs and _follows_labels(keys, labels)
    return in_runs or _follows_labels(keys, labels)


def _follows_labels(ids: Sequence[str], labels: Sequence[str]) -> bool:
    """Tells whether cases that share an id share a label far more often than chance would have it."""
    first_label: dict[str, str] = {}
    differs = []
    for key, label in zip(ids, labels, strict=True):
        if key and key in first_label:
            differs.append(label != first_label[key])
        first_label.setdefault(key, label)
    by_chance = len(differs) * (1 - sum((count / len(labels)) ** 2 for count in collections.Counter(labels).values()))
    return by_chance >= 5 and sum(differs) <= 0.1 * by_chance


def without_visits(ids: Sequence[str], *, numbered_too: bool) -> list[str] | None:
    """Returns ids without the view, visit or date that is appended to them, or None if they have none.

    What is appended has few values, which recur after many ids. `numbered_too` allows for a bare number there.
    """
    undated = {text: _DATE.sub("", text) for text in set(ids) if text}
    best = undated
    for count in (1, 2, 3):
        pattern = re.compile(rf"((?:\D*\d+){{{count}}})(\D.*)?")
        parts = {
            text: match.groups("") if (match := pattern.fullmatch(kept)) else (kept, "")
            for text, kept in undated.items()
        }
        heads = {text_key(head) for head, _ in parts.values()}
        tails = {text_key(tail) for _, tail in parts.values()}
        worded = any(re.search("[a-z]", tail) for tail in tails)
        few_tails = len(tails) <= max(4, len(heads) / 2)
        if len(heads) >= MIN_GROUPS and few_tails and (worded or numbered_too) and not _cuts_off_ids(parts.values()):
            best = {text: head for text, (head, _) in parts.items()}
            break
    if len(set(map(text_key, best.values()))) == len(set(map(text_key, best))):
        return None
    return [best.get(text, "") for text in ids]


def _cuts_off_ids(parts: Collection[Sequence[str]]) -> bool:
    """Tells whether one head has many long numbers of its own after it, as site2 has in site2-0045."""
    heads_per_tail = collections.Counter(tail for _, tail in parts)
    own = collections.Counter(head for head, tail in parts if heads_per_tail[tail] == 1 and re.search(r"\d{3}", tail))
    return max(own.values(), default=0) >= MIN_GROUPS


def worded_ids(paths: Sequence[str]) -> list[str]:
    """Returns the id that each file's name introduces by a word, as in patient012_img3, or else ""."""
    matches = [_WORDED_ID.search(path.rpartition("/")[2]) for path in paths]
    found = {match[0] for match in matches if match}
    lettered = all(re.match(r"p\W?\d", text) for text in found)  # As are stains, such as p53.
    if len(found) < (MIN_GROUPS if lettered else 2) or 4 * sum(map(bool, matches)) < len(paths):
        return [""] * len(paths)
    return [match[0] if match else "" for match in matches]


def field_ids(paths: Sequence[str], labels: Sequence[str]) -> list[str] | None:
    """Returns the part of each file's name that several files in a folder share, as in 10253_x801, if there is one."""
    fields = [_FIELD.findall(path.rpartition("/")[2]) for path in paths]
    if all(len(own) == 1 and _NUMBER_AND_REST.fullmatch(own[0]) for own in fields):  # Such as 12a, or m01s3.
        fields = [list(_NUMBER_AND_REST.findall(own[0])[0]) for own in fields]
    numbered = [[position for position, field in enumerate(own) if not field.isalpha()] for own in fields]
    num_classes = len(set(labels))
    enough = max(MIN_GROUPS, 2 * num_classes + 1)
    words = ["_".join(own[: places[0]] if places else own) for own, places in zip(fields, numbered, strict=True)]
    openings = [words] if _groups_files(words, paths, MIN_GROUPS * max(2, num_classes)) else []
    later = []
    for rank in range(min(3, max(map(len, numbered)))):
        ends = [
            places[min(rank, len(places) - 1)] if places else len(own) - 1
            for own, places in zip(fields, numbered, strict=True)
        ]
        last = [own[end] if own else "" for own, end in zip(fields, ends, strict=True)]
        counts = 2 * sum(bool(_COUNTER.fullmatch(field)) for field in last) > len(last)
        may_be_subjects = not rank or all(re.fullmatch(r"s\d+", field) for field in last)  # Or else slices.
        if counts and not (may_be_subjects and len(set(last)) >= enough):
            continue
        opening = [_opening(own[: end + 1]) for own, end in zip(fields, ends, strict=True)]
        openings += [opening] if _groups_files(opening, paths, enough) else []
        later += [last] if rank and not counts and _groups_files(last, paths, 2 * enough) else []
    # The first field is the patient's unless only a later one keeps to one label, as in view3_0045.
    following = [ids for ids in (*openings[:1], *later) if _follows_labels(ids, labels)]
    return next(iter(following + openings), None)


def _opening(fields: list[str]) -> str:
    """Joins a name's first fields. A view is no part of an id, and a long number is an id without its class."""
    if fields and re.fullmatch(r"\d{6,}", fields[-1]) and all(field.isalpha() for field in fields[:-1]):
        return fields[-1]
    return "_".join([*(field for field in fields[:-1] if not KIND_OF_IMAGE.fullmatch(field)), *fields[-1:]])


def _groups_files(ids: Sequence[str], paths: Sequence[str], enough: int) -> bool:
    """Tells whether ids divide the files into many groups. Numbering that restarts in each folder does not."""
    by_path = dict(zip(paths, ids, strict=True))
    sizes = collections.Counter(by_path.values())
    if len(sizes) < enough or len(sizes) == len(by_path) or max(sizes.values()) > 0.4 * len(by_path):
        return False
    parents = {path.rpartition("/")[0] for path in by_path}
    views = {part for parent in parents for part in parent.split("/") if KIND_OF_IMAGE.fullmatch(part)}
    views = {part for part in views if not BODY_PART.fullmatch(part)}
    scopes = {parent: tuple(part for part in parent.split("/") if part not in views) for parent in parents}
    in_scope = collections.Counter((scopes[path.rpartition("/")[0]], key) for path, key in by_path.items())
    return sum(size for size in in_scope.values() if size > 1) >= 0.1 * len(by_path)
