"""What a table's columns are usually called, and how a flag names one."""

import enum
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from ortho_jax.data.ambiguity import Ambiguous, flag
from ortho_jax.data.layout.inventory import MASK_WORD
from ortho_jax.data.layout.request import Request
from ortho_jax.data.layout.sheets import Sheet, read_sheet
from ortho_jax.data.options import comma_list
from ortho_jax.data.spelling import column_key, text_key
from ortho_jax.errors import InputError, listing

_ID = "(id|no|nr|num|number|code)"
_WIDE = 100  # Columns. In such a table the numbers are not searched for names.


class Heading(enum.Enum):
    """A kind of column, with its usual names in lower case and without punctuation."""

    PATH = "path|(file|image|img|scan)(path|file|filename|filepath)|filename|file"
    IMAGE = "(image|img|scan)(name|id|index)?"
    NAME = "name|id|sample(id)?"
    LABEL = "labels?"
    CLASS = "class(name|label|id)?|diagnosis|dx|category|target|pathology|finding|outcome"
    TRUTH = "y|findinglabels?|findings|diagnoses|diagnostic|classes|targets|tags|(ground)?truth|gt"
    PATIENT = f"(patient|pat|pt|subject|subj|participant|person){_ID}?|pid|mrn"
    CASE = "(case|group)(s|id|no|number)?|patientname"
    EXAM = "(study|exam|slide|lesion)(id|no|number)?"
    SPLIT = "split|subset|partition|set"
    MASK = f"(roi|{MASK_WORD})(path|file|filename|name)?"
    SLICE = "(slice|frame)(index|no|number)?"
    BOX = "(box|.*bbox|.*boundingbox|roi)(es)?(xyxy|xywh)?"
    POINT = "pos|position|point|(world|scanner)?coord(inate)?s?"
    # Facts about a person, a file or a protocol, which are neither labels nor ids unless the user says so.
    BACKGROUND = (
        "(patient|subject)?s?(age|sex|gender|(fe)?male|height|weight|bmi|race|ethnicity|smok(er|ing)|birth.*)(years?)?"
        "|age(at|in|approx|group).*|(.*(study|clinical|data|imaging|anatom|body|cv|k))?(site|cent(er|re)|hospital|institution|scanner|manufacturer"
        "|vendor|device|modality|protocol|reader|rater|annotator|rad|radiologist|doctor|batch|fold|zip|icd[0-9]*)"
        "(id|name|code|model.*|type|general)?|.*(date|time|description)|(date|time).*"
        "|view.*|projection|frontallateral|appa|side|laterality|year|width|notes?|comments?|source|unnamed.*|index|is(train|test|val|valid)"
    )


IMAGE_HEADINGS = (Heading.PATH, Heading.IMAGE)
LABEL_HEADINGS = (Heading.LABEL, Heading.CLASS, Heading.TRUTH)
PATIENT_HEADINGS = (Heading.PATIENT, Heading.CASE, Heading.EXAM)


def is_headed(name: str, *headings: Heading) -> bool:
    """Tells whether a column has a usual name of one of these kinds."""
    key = column_key(name)
    return any(re.fullmatch(heading.value, key) for heading in headings)


def headed(sheet: Sheet, *headings: Heading, but: Collection[str] = ()) -> list[str]:
    """Returns the columns of the first of these kinds that the sheet has."""
    for heading in headings:
        if names := [name for name in sheet.columns if name not in but and is_headed(name, heading)]:
            return names
    return []


def named(sheet: Sheet, typed: str) -> list[str]:
    """Returns the columns that a flag lists. An exact spelling wins over one that differs in case or punctuation."""
    whole = [name for name in sheet.columns if name == typed.strip()]
    return whole or [_one_named(sheet, name) for name in comma_list(typed)]


def has_all(sheet: Sheet, typed: str) -> bool:
    """Tells whether the sheet has every column that a flag lists."""
    keys = set(map(column_key, sheet.columns))
    return typed in sheet.columns or all(column_key(name) in keys for name in comma_list(typed))


def _one_named(sheet: Sheet, typed: str) -> str:
    for spelling in (str, str.casefold, column_key):
        matches = [name for name in sheet.columns if spelling(name) == spelling(typed)]
        if len(matches) == 1:
            return matches[0]
    if matches:
        raise InputError(f"{sheet.path}: {typed!r} could be any of {listing(map(repr, matches))}. Spell one exactly.")
    raise InputError(f"{sheet.path} has no column {typed!r}. It has {listing(sheet.columns, 40)}.")


def the_only(sheet: Sheet, candidates: Sequence[str], role: str) -> str:
    """Returns the one column for a role. Several are one if they divide the rows in the same way."""
    if not all(same_grouping(sheet.columns[candidates[0]], sheet.columns[other]) for other in candidates[1:]):
        readings = {flag(f"{role}_column", name): f"holds {examples(sheet.columns[name])}" for name in candidates}
        raise Ambiguous(f"{sheet.path}: the {role} could be any of {listing(candidates)}.", readings)
    return max(candidates, key=lambda name: not sheet.columns[name][0].isdigit())  # Names say more than codes.


def same_grouping(first: Sequence[str], second: Sequence[str]) -> bool:
    """Tells whether two columns hold the same thing under other names."""
    pairs = {(text_key(a), text_key(b)) for a, b in set(zip(first, second, strict=True))}
    return len(pairs) == len({a for a, _ in pairs}) == len({b for _, b in pairs})


def examples(cells: Sequence[str]) -> str:
    """Returns a column's first few distinct values, for a message."""
    return listing((cell for cell in dict.fromkeys(cells) if cell), 4)


def open_sheet(path: Path, request: Request) -> Sheet:
    """Reads a table, finding its header by the usual names and those that the user gave."""
    options = request.options
    flags = (options.path_column, options.label_column, options.patient_column, options.region_column)
    typed = {column_key(name) for value in flags for name in comma_list(value)} - {"none"}

    def recognised(row: Sequence[str]) -> int:
        keys = [column_key(cell) for cell in row if not cell[-1:].isdigit() or len(row) < _WIDE]
        kinds = [kind for kind in Heading if kind is not Heading.BACKGROUND]
        return len(typed.intersection(keys)) + sum(any(re.fullmatch(kind.value, key) for key in keys) for kind in kinds)

    return read_sheet(path, recognised, request.limit)
