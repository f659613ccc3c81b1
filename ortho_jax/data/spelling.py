"""When two labels, ids or column names are the same, and the order in which they are listed."""

import collections
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

_MISSING = frozenset(["", "na", "n/a", "#n/a", "nan", "null", "?"])

SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "validation"),
    **dict.fromkeys(["test", "testing", "holdout"], "test"),
}


def text_key(text: str) -> str:
    """Returns a label or id without its case, width, stray or invisible characters, or a spreadsheet's ".0"."""
    if text.isascii() and text.isalnum():  # The usual case, and many times quicker.
        return text.lower()
    visible = "".join(c for c in unicodedata.normalize("NFKC", text) if c.isprintable() or c.isspace())
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", " ".join(visible.split())).casefold()


def column_key(name: str) -> str:
    """Returns a column's name in lower case, without spaces or punctuation."""
    return re.sub(r"[\W_]+", "", name).casefold()


def is_missing(text: str) -> bool:
    """Tells whether a cell is blank, or holds a usual word for no value, such as NA."""
    return text_key(text) in _MISSING


def natural_order(text: str) -> list[Any]:
    """Returns a sort key that puts "2" before "10"."""
    parts = re.split(r"(\d+)", text.casefold())
    return [(int(part), part) if position % 2 else part for position, part in enumerate(parts)]


def unify_spellings(texts: Iterable[str]) -> list[str]:
    """Gives texts with the same `text_key` their commonest spelling."""
    cleaned = [" ".join(text.split()) for text in texts]
    counts = collections.Counter(cleaned)
    rarest_first = sorted(counts, key=lambda text: (counts[text], -len(text), text))
    commonest = {text_key(text): text for text in rarest_first}
    replacement = {text: commonest[text_key(text)] for text in counts}
    return [replacement[text] for text in cleaned]


def id_key(text: str) -> str:
    """Returns an id's `text_key` without leading zeros, because Excel turns 007 into 7."""
    key = text_key(text)
    return key.lstrip("0") or key[:1]
