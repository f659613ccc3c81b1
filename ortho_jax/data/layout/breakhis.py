"""BreaKHis, whose file names give the class, the patient and the magnification."""

import dataclasses
import re
from collections.abc import Iterable
from pathlib import Path

from PIL import Image

from ortho_jax.data.layout.inventory import Inventory
from ortho_jax.data.layout.request import Request
from ortho_jax.data.manifest import Box, Cases, Region
from ortho_jax.data.spelling import text_key
from ortho_jax.errors import InputError, listing

_NAME = re.compile(
    r"(.*/)?SOB_(?P<label>[BM])_[A-Z]+[-_](?P<slide>(?P<case>\d+-\d+)[A-Z]*)-(?P<magnification>\d+)-\d+\.\w+",
    re.IGNORECASE,
)
_PATCH = 228


def is_breakhis(names: Iterable[str]) -> bool:
    """Tells whether there are files, and all have BreaKHis names."""
    names = list(names)
    return bool(names) and all(map(_NAME.fullmatch, names))


def list_breakhis(inventory: Inventory, request: Request) -> Cases:
    """Returns the patches of the images at one magnification."""
    wanted = request.options.magnification
    matches = {name: match for name in inventory.scans if (match := _NAME.fullmatch(name))}
    chosen = [name for name, match in matches.items() if int(match["magnification"]) == wanted]
    if not chosen:
        found = listing(sorted({int(match["magnification"]) for match in matches.values()}))
        raise InputError(f"{inventory.root} has no BreaKHis images at {wanted}x, only at {found}.")
    request.account.leave_out("images at other magnifications", sorted(matches.keys() - set(chosen)))
    request.account.note(f"BreaKHis at {wanted}x is cut into {_PATCH} px patches.")
    patches = [(name, index, box) for name in chosen for index, box in enumerate(_patches(inventory.root / name))]
    own = [matches[name] for name, _, _ in patches]
    return Cases(
        names=[f"{name}#{index}" for name, index, _ in patches],
        scans={"": [inventory.scans[name] for name, _, _ in patches]},
        splits=["train"] * len(patches),
        label_cells={"": ["benign" if match["label"].upper() == "B" else "malignant" for match in own]},
        regions=[Region(box=box) for _, _, box in patches],
        stated_ids=[match["slide"] for match in own],
        links={"case": [match["case"] for match in own]},
    )


def with_patients(cases: Cases) -> Cases:
    """Adds the patients in their names to BreaKHis images that a table lists. Slides 22549AB and CD are one case."""
    own = [match for name in cases.names if (match := _NAME.fullmatch(name))]
    has_ids = len(set(map(text_key, cases.stated_ids))) > 1 and "their folders" not in cases.likely_ids
    stated = cases.stated_ids if has_ids else [match["slide"] for match in own]
    return dataclasses.replace(cases, stated_ids=stated, links={"case": [match["case"] for match in own]})


def _patches(path: Path) -> list[Box]:
    try:
        with Image.open(path) as image:
            columns, rows = (max(1, side // _PATCH) for side in image.size)
    except OSError:  # Listed all the same, to be reported with every other unreadable file.
        columns = rows = 1
    corners = [(column * _PATCH, row * _PATCH) for row in range(rows) for column in range(columns)]
    return [(left, top, left + _PATCH, top + _PATCH) for left, top in corners]
