"""Reads paths by a pattern that the user states, such as '{label}/{patient}_*'."""

import re
from collections.abc import Sequence

from ortho_jax.data.ambiguity import flag
from ortho_jax.data.formats.registry import SUFFIXES
from ortho_jax.data.layout.inventory import SERIES, Inventory
from ortho_jax.data.layout.levels import split_of
from ortho_jax.data.layout.request import Request
from ortho_jax.data.layout.sheets import Sheet
from ortho_jax.data.layout.table_regions import names_masks
from ortho_jax.data.options import comma_list
from ortho_jax.data.spelling import natural_order, text_key
from ortho_jax.errors import InputError, listing

_TOKEN = re.compile(r"(\{[^{}]*\}|\*\*/|\*\*|\*|\?)")
_MOST_LABELS = 10
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def compile_layout(layout: str) -> re.Pattern[str]:
    """Returns the expression for a layout. It may stop short of a path's extension, or of its last folders.

    >>> compile_layout("{label}/{patient}_*").fullmatch("benign/P01_left_2.png").groupdict()
    {'label': 'benign', 'patient': 'P01'}
    """
    parts, fields = [], set()
    for position, token in enumerate(_TOKEN.split(layout.replace("\\", "/").removeprefix("./").strip("/"))):
        name = token[1:-1].strip().lower()
        if position % 2 == 0 and not re.search("[{}]", token):
            parts.append(re.escape(token))
        elif token in _WILDCARDS:
            parts.append(_WILDCARDS[token])
        elif position % 2 and name.isidentifier():
            parts.append(f"(?P={name})" if name in fields else f"(?P<{name}>[^/]+?)")
            fields.add(name)
        else:
            raise InputError(
                f"A layout holds text, * and names in braces, as '{{label}}/{{patient}}_*' does; got {layout!r}."
            )
    suffix = "|".join(map(re.escape, SUFFIXES))
    return re.compile(f"{''.join(parts)}(?:{suffix})?(?:/.*)?", re.IGNORECASE)


def layouts_with_label_in_name(paths: Sequence[str]) -> dict[str, list[str]]:
    """Returns the layouts that find a few labels at the start or the end of all files' names, with those labels."""
    found = {}
    for layout in (*(f"**/{{label}}{mark}*" for mark in "_-. "), *(f"**/*{mark}{{label}}" for mark in "_-")):
        matches = list(map(compile_layout(layout).fullmatch, paths))
        labels = sorted({match["label"] for match in matches if match})
        if all(matches) and 1 < len(labels) <= min(_MOST_LABELS, len(paths) / 2):
            found[layout] = labels
    return found


def layout_sheet(inventory: Inventory, request: Request) -> tuple[Sheet, list[str]]:
    """Returns a table with a column for each field of the layout, and the names of its columns of scans."""
    layout = request.options.layout
    pattern = compile_layout(layout)
    has_sequences = "sequence" in pattern.groupindex
    names = [*inventory.scans, *(inventory.masks if has_sequences else ())]
    matches = {name: match.groupdict() for name in names if (match := pattern.fullmatch(name.removesuffix(SERIES)))}
    if not matches:
        raise InputError(f"No image fits {flag('layout', layout)}. Their paths are like {listing(names, 3)}.")
    request.account.leave_out(
        "images that do not fit the layout", (name for name in inventory.scans if name not in matches)
    )
    if "split" not in pattern.groupindex:
        splits = {name: split_of(name) for name in matches}
        stated = {text_key(value) for fields in matches.values() for value in fields.values()}
        if len(set(splits.values())) > 1 and "train" in splits.values() and not stated & set(splits.values()):
            matches = {name: fields | {"split": splits[name]} for name, fields in matches.items()}
    if has_sequences:
        rows, paths = _rows_of_sequences(matches, inventory, request)
    else:
        rows, paths = [{"path": name} | fields for name, fields in matches.items()], ["path"]
    columns = dict.fromkeys(name for row in rows for name in row)
    cells = {name: [row.get(name, "") for row in rows] for name in columns}
    return Sheet(inventory.root, cells, list(range(1, len(rows) + 1))), paths


def _rows_of_sequences(
    matches: dict[str, dict[str, str]], inventory: Inventory, request: Request
) -> tuple[list[dict[str, str]], list[str]]:
    """Makes one row of the files whose fields are the same but for the sequence."""
    wanted = [text_key(name) for name in comma_list(request.options.path_column)]
    rows: dict[tuple[str, ...], dict[str, str]] = {}
    sequences: set[str] = set()
    for name, fields in matches.items():
        sequence = text_key(fields.pop("sequence"))
        is_mask = name in inventory.masks or names_masks(sequence)
        if wanted and sequence not in wanted and not is_mask:
            continue
        column = f"{sequence}_mask" if is_mask else sequence
        row = rows.setdefault(tuple(map(text_key, fields.values())), fields)
        if column in row:
            raise InputError(
                f"By the layout, {row[column]} and {name} are the same sequence of the same case. "
                "Add a field such as {id} that tells them apart, or choose sequences with --path_column."
            )
        row[column] = name
        sequences |= set() if is_mask else {sequence}
    paths = wanted or sorted(sequences, key=natural_order)
    _require_all(list(rows.values()), paths)
    return list(rows.values()), paths


def _require_all(rows: Sequence[dict[str, str]], sequences: Sequence[str]) -> None:
    shared = [name for name in sequences if all(name in row for row in rows)]
    if not sequences or len(shared) < len(sequences):
        lacking = [f"{name} in {sum(name not in row for row in rows)}" for name in sequences if name not in shared]
        way_out = f" Those that all have are {flag('path_column', ','.join(shared))}." if shared else ""
        raise InputError(f"Of {len(rows)} cases, some lack a sequence: {listing(lacking) or 'all'}.{way_out}")
