"""Images held in arrays: .npz archives, scikit-learn's digits, and arrays passed to the library."""

import dataclasses
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ortho_jax.data.formats import npy
from ortho_jax.data.formats.scan import Scan, without_alpha
from ortho_jax.data.layout import identifiers
from ortho_jax.data.layout.request import Request
from ortho_jax.data.manifest import Cases, Region, Source
from ortho_jax.data.options import MAX_ARCHIVE_BYTES, check_count, comma_list, is_none
from ortho_jax.data.spelling import SPLIT_NAMES
from ortho_jax.errors import InputError, listing

_PREFIXES = {"": "train"} | {f"{name}_": split for name, split in SPLIT_NAMES.items()}
_CONTENTS = ("images", "volumes", "features", "imgs", "image", "x")
_LABELS = ("labels", "label", "targets", "y")
_PATIENTS = ("groups", "patients", "patient_ids", "patient", "patient_id")


@dataclasses.dataclass(frozen=True, slots=True, eq=False)
class ArrayItem:
    """One image or volume of a batch that `npy.arranged` has arranged."""

    address: str
    batch: np.ndarray
    index: int

    def read(self) -> Scan:
        """Returns a view of it."""
        return Scan(without_alpha(self.batch[self.index]), bare_array=True)


def list_archive(path: Path, request: Request) -> Cases:
    """Lists an .npz without running any code in it."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_ARCHIVE_BYTES:
                limit = MAX_ARCHIVE_BYTES >> 30
                raise InputError(f"it unpacks to over {limit} GiB, the limit; image folders stream at any size")
        with np.load(path, allow_pickle=False) as arrays:
            return list_arrays(arrays, request, origin=str(path.absolute()))
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError) as error:
        advice = ". Save text as array.astype(str)." if "allow_pickle" in str(error) else ""
        raise InputError(f"Cannot read {path}: {error}{advice}") from error


def list_digits(selection: str, request: Request) -> Cases:
    """Lists scikit-learn's 8x8 digits: all, or those in a selection such as "01234"."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    kept = np.isin(digits.target.astype(str), list(selection or "0123456789"))
    arrays = {"images": digits.images[kept] / 16, "labels": digits.target[kept]}
    return list_arrays(arrays, request, origin=f"digits:{selection}")


def without_prefix(key: str) -> str:
    """Returns an array's name in lower case, without its split."""
    return min((_split_first(key).removeprefix(prefix) for prefix in _PREFIXES), key=len)


def _split_first(key: str) -> str:
    """Returns a name in lower case, with x_train turned into train_x."""
    name, _, last = key.lower().rpartition("_")
    return f"{last}_{name}" if name and last in SPLIT_NAMES else key.lower()


class _Columns:
    """An archive's arrays by their names without a split's prefix, each joined over the splits."""

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._arrays = arrays
        self._keys: dict[str, dict[str, str]] = {}
        for key in arrays:
            name = without_prefix(key)
            self._keys.setdefault(name, {})[_split_first(key).removesuffix(name)] = key
        self.names = list(self._keys)

    def pick(self, typed: str, usual: tuple[str, ...]) -> list[str]:
        """Returns the arrays that a flag names, or else the first with a usual name."""
        names = [] if is_none(typed) else [name.lower() for name in comma_list(typed)]
        if absent := [name for name in names if name not in self._keys]:
            raise InputError(f"it has no array {listing(absent)}, only {listing(self._arrays, 20)}")
        return names or [name for name in usual if name in self._keys and not is_none(typed)][:1]

    def parts(self, name: str) -> dict[str, np.ndarray]:
        """Returns an array's part for each prefix, in the order of the splits."""
        keys = self._keys[name]
        return {prefix: np.asarray(self._arrays[keys[prefix]]) for prefix in _PREFIXES if prefix in keys}

    def whole(self, name: str) -> np.ndarray:
        """Returns an array's parts joined."""
        return _joined(list(self.parts(name).values()))

    def texts(self, name: str, counts: Mapping[str, int]) -> dict[str, list[str]]:
        """Returns an array as one column of text, or as one for each of its own columns."""
        parts = self.parts(name)
        for prefix, part in parts.items():
            if part.ndim == 0 or len(part) != counts.get(prefix) or part.ndim > 2:
                raise InputError(f"{prefix}{name} has shape {part.shape}, for {counts.get(prefix, 0)} images")
        width = max(part[:1].size for part in parts.values())
        blocks = [
            parts[prefix].astype(str).reshape(count, width) if prefix in parts else np.full((count, width), "")
            for prefix, count in counts.items()
        ]
        columns = np.concatenate(blocks).T.tolist()
        return {name: columns[0]} if width == 1 else {str(index): cells for index, cells in enumerate(columns)}


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def list_arrays(arrays: Mapping[str, np.ndarray], request: Request, origin: str = "") -> Cases:
    """Lists `images` or `features`, `labels`, `groups` and `masks`, each also with a prefix such as `train_`."""
    columns, options = _Columns(arrays), request.options
    stored = request.preparation.options.path_column if request.preparation else ""
    remembered = stored if set(comma_list(stored.lower())) <= set(columns.names) else ""
    contents = columns.pick(options.path_column or remembered, _CONTENTS) or columns.pick("", ("features", "x"))
    if not contents:
        raise InputError(
            f"expected arrays named images and labels, or train_images and so on; got {listing(arrays)}. "
            "Name others with --path_column and --label_column."
        )
    parts = columns.parts(contents[0])
    counts = {prefix: len(np.atleast_1d(part)) for prefix, part in parts.items()}
    check_count(sum(counts.values()), request.limit)
    labels = columns.pick(options.label_column, _LABELS)
    patients = columns.pick(options.patient_column, _PATIENTS)
    are_features = contents == ["features"] or (contents == ["x"] and all(part.ndim == 2 for part in parts.values()))
    uses_regions = not are_features and (request.preparation is None or request.preparation.regions)
    masks = columns.pick(options.region_column, ("masks",)) if uses_regions else []
    spare = _spare_columns(columns, {*contents, *labels, *patients, *masks}, counts, request)
    label_cells = {name: cells for own in labels for name, cells in columns.texts(own, counts).items()}
    no_labels = [""] * sum(counts.values())
    cases = Cases(
        names=[f"{prefix}{contents[0]}[{index}]" for prefix, count in counts.items() for index in range(count)],
        scans={},
        splits=[_PREFIXES[prefix] for prefix, count in counts.items() for _ in range(count)],
        label_cells=label_cells,
        stated_ids=next(iter(columns.texts(patients[0], counts).values())) if patients else [],
        likely_ids={
            f"the column {name}": cells
            for name, cells in spare.items()
            if identifiers.is_id_column(name, cells, no_labels)
        },
        columns=spare,
    )
    first = _joined(list(parts.values()))
    if are_features:
        if first.ndim != 2 or first.dtype.kind not in "buif" or not np.isfinite(first).all():
            raise InputError("features must be a finite array of shape (examples, features)")
        return dataclasses.replace(cases, features={f"feature_{index}": values for index, values in enumerate(first.T)})

    def items(name: str, batch: np.ndarray) -> list[Source]:
        if len(batch) != len(cases):
            raise InputError(f"{name} has {len(batch)} entries for {len(cases)} images")
        arranged = npy.arranged(batch)
        places = (place.replace(f"{contents[0]}[", f"{name}[") for place in cases.names)
        return [ArrayItem(f"{origin}#{place}", arranged, index) for index, place in enumerate(places)]

    scans = {name: items(name, first if name == contents[0] else columns.whole(name)) for name in contents}
    regions = [Region(masks=own) for own in zip(*(items(name, columns.whole(name)) for name in masks), strict=True)]
    if len(scans) > 1:
        return dataclasses.replace(cases, scans=scans, regions=regions)
    pixels = None if regions else npy.arranged(first)
    return dataclasses.replace(cases, scans={"": scans[contents[0]]}, regions=regions, pixels=pixels)


def _spare_columns(
    columns: _Columns, taken: set[str], counts: Mapping[str, int], request: Request
) -> dict[str, list[str]]:
    """Returns the other arrays that have one value for each case, and records the rest as unused."""
    spare, unused = {}, []
    for name in columns.names:
        try:
            texts = {} if name in taken else columns.texts(name, counts)
        except ValueError:  # Of another shape, or of objects that only pickle could load.
            texts = {"": []}
        if name in texts:
            spare[name] = texts[name]
        elif texts:
            unused.append(name)
    if spare or unused:
        request.account.note(f"Further arrays, used only if a flag names them: {listing([*spare, *unused], 40)}.")
    return spare
