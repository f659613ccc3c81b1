"""Tells which level of folders holds the classes, and which the patients."""

import collections
import dataclasses
import functools
import os
import re
from collections.abc import Sequence

from ortho_jax.data.ambiguity import Ambiguous, flag
from ortho_jax.data.layout.headings import examples, same_grouping
from ortho_jax.data.spelling import SPLIT_NAMES, text_key

_MIN_PATIENTS = 5
_MANY_WORDS = 20  # So many folders with words for names are people, if there is another level for the classes.

_SPLIT = re.compile(rf"(.*[ _-])?({'|'.join(SPLIT_NAMES)})[ _-]?(set|data|images|split)?")
_PACKAGING = re.compile(
    r"(images?|imgs?|data(set)?|scans|dicoms?|dcm|png|jpe?g|nifti|files|volumes)(tr|ts)?"
    r"|(.*[ _-])?(images|k?fold|cv|split|subset|batch|part|set|chunk)[ _-]?\d+|fold[ _-]?[a-j]|\d+[a-z]{0,2}[ _-]?fold"
)
_PATIENT = re.compile(
    r"(p|pt|pat|patient|case|sub|subj|subject|mrn|person|donor|mouse|rat|animal)[\W_]*\d+([\W_a-z].*)?"
    r"|(patient|subject|case|person|donor)[\W_]*[a-z]{1,2}"
)
_BODY_PARTS = (
    "head|neck|brain|chest|abdomen|pelvis|spine|shoulder|humerus|elbow|forearm|wrist|hand|finger|hip|knee|ankle|foot"
)
BODY_PART = re.compile(rf"(xr[ _-])?({_BODY_PARTS})([ _-].*)?")
KIND_OF_IMAGE = re.compile(
    r"(xr[ _-])?("
    r"t[12](w|c|ce|gd|wce|star|map)?|flair|dwi|adc|dce|swi|stir|pd|bval|b\d+|ktrans|ct|mri?|pet|pt|us|xray|anat|func"
    r"|axial|coronal|sagittal|ax|cor|sag|tra|left|right|l|r|[lr]?(cc|mlo)|ap|pa|frontal|lateral|\d+x|x\d+|ed|es"
    r"|pre|post|arterial|venous|portal|delayed|native|(non)?contrast|baseline|follow[ _-]?up|dapi|gfp|he"
    r"|(series|se|seq|sequence|study|st|visit|ses|session|view|phase|channel|ch|timepoint|tp|week|day)[ _-]?\d{1,2}"
    rf"|{_BODY_PARTS}|original|augmented|aug|raw|resized|cropped|processed"
    r")([ _-].*)?"
)
_SITE = re.compile(r"(site|hospital|cent(er|re)|clinic|institution|scanner)[ _-]?\w{0,3}")
_DIAGNOSIS = re.compile(
    r"(?<![a-z])(benign|malignant|(ab)?normal|healthy|controls?|pos(itive)?|neg(ative)?|tumou?r|cancer(ous)?|yes|no"
    r"|diseased?|sick|infected|covid|pneumonia|fractured?|mild|severe|hgg|lgg|glioma|melanoma|(non)?responders?"
    r"|class|label|grade|stage)(?![a-z])"
)


@dataclasses.dataclass(frozen=True)
class Level:
    """Each path's folder at one depth, or "" where the path is shorter. Splits and mere packaging do not count."""

    depth: int
    names: list[str]

    @functools.cached_property
    def distinct(self) -> set[str]:
        """The names without their differences of spelling."""
        return set(map(text_key, set(self.names))) - {""}

    def __len__(self) -> int:
        return len(self.distinct)

    def mostly(self, pattern: re.Pattern[str] | str) -> bool:
        """Tells whether most names fit a pattern, so that one stray folder changes nothing."""
        return 3 * sum(bool(re.fullmatch(pattern, name)) for name in self.distinct) >= 2 * len(self)

    @property
    def names_diagnoses(self) -> bool:
        """Whether it has a usual word for a class, and is no list of ids such as benign_001."""
        numbered_ids = len(self) > 10 and self.mostly(r".*\d.*")
        return not numbered_ids and any(map(_DIAGNOSIS.search, self.distinct))

    @property
    def names_kinds(self) -> bool:
        """Whether it names sequences, views, visits, body parts or sites."""
        if self.mostly(_SITE):
            return True
        plain_diagnoses = any(_DIAGNOSIS.search(name) and not re.match(r"\w+\d_", name) for name in self.distinct)
        return self.mostly(KIND_OF_IMAGE) and not plain_diagnoses and not (len(self) > 10 and self.mostly(r"\w+\d\d"))

    @property
    def is_coded(self) -> bool:
        """Whether its names have digits, as ids do."""
        return self.mostly(r".*\d.*") and not self.names_diagnoses

    def pairs_with(self, other: Level) -> int:
        """Counts the combinations of its names with another level's."""
        return len({(text_key(a), text_key(b)) for a, b in set(zip(self.names, other.names, strict=True)) if a and b})


@dataclasses.dataclass(frozen=True)
class Folders:
    """What the folders of some paths say."""

    paths: Sequence[str]
    splits: list[str]
    levels: list[Level]

    @classmethod
    def of(cls, paths: Sequence[str]) -> Folders:
        """Sorts the folders of these paths into splits and levels."""
        parents = [path.rpartition("/")[0] for path in paths]
        parsed = {parent: _parse(parent) for parent in set(parents)}
        shared = len(os.path.commonprefix([f"{parent}/" for parent in parsed]).rpartition("/")[0])  # noqa: RUF071
        split_in = {parent: _parse(parent[shared:])[0] for parent in parsed}  # A folder above all cases splits none.
        splits = [split_in[parent] for parent in parents]
        meaningful = _without_wrappers({parent: tuple(name for _, name in parsed[parent][1]) for parent in parsed})
        kept = [meaningful[parent] for parent in parents]
        depths = range(max(map(len, kept), default=0))
        levels = [Level(depth, [parts[depth] if depth < len(parts) else "" for parts in kept]) for depth in depths]
        return cls(paths, splits if "train" in splits else ["train"] * len(paths), levels)

    def class_level(self) -> Level | None:
        """Returns the one level that can be the classes, or None if none can. Raises `Ambiguous` if several can."""
        trained_on = [index for index, split in enumerate(self.splits) if split != "test"]
        filled = [level for level in self.levels if 2 * sum(bool(level.names[i]) for i in trained_on) > len(trained_on)]
        varied = [level for level in filled if len(level) > 1]
        if not varied:
            return filled[-1] if filled else None
        unnamed = [level for level in varied if not level.mostly(_PATIENT)]
        candidates = [level for level in unnamed if not level.names_kinds]
        if not candidates and len(varied) == len(unnamed) == 1 and not self._holds_twins(unnamed[0]):
            return unnamed[0]  # A plain folder of classes, although they are named like views or body parts.
        left = [level for level in candidates if not any(self._yields(level, other) for other in candidates)]
        if len(left) == 1 and not self._is_doubtful(left[0], varied):
            return left[0]
        plausible = [level for level in unnamed if level in left or not level.is_coded or len(level) <= 10]
        if not plausible:
            return None
        raise self.ambiguity("The folders do not show which level holds the classes.", plausible)

    def patient_level(self, labels: Sequence[str]) -> Level | None:
        """Returns the first level, other than the classes', whose names can be patients."""
        num_classes = len(set(map(text_key, set(labels))))
        levels = [level for level in self.levels if len(level) > 1 and not level.names_kinds]
        class_depths = [level.depth for level in levels if any(labels) and same_grouping(level.names, labels)]
        others = [level for level in levels if level.depth not in class_depths]
        if named := [level for level in others if level.mostly(_PATIENT)]:
            return named[0]
        for level in others:
            below_classes = bool(class_depths) and level.depth > class_depths[0]
            if level.is_coded:
                enough = 2 if below_classes else _MIN_PATIENTS
            else:  # Words may be subtypes of the classes, unless there are many or they cut across the classes.
                across = level.pairs_with(Level(0, list(labels))) > len(level)
                enough = _MIN_PATIENTS * (1 if across else num_classes)
            if len(level) >= enough and not level.names_diagnoses:
                return level
        return None

    def spare_levels(self, *used: Level | None) -> dict[str, list[str]]:
        """Returns the levels that are neither classes nor patients, as columns."""
        spare = [level for level in self.levels if len(level) > 1 and not any(level is other for other in used)]
        return {"site" if level.mostly(_SITE) else f"folder {level.depth + 1}": level.names for level in spare}

    def ambiguity(self, cause: str, levels: Sequence[Level]) -> Ambiguous:
        """Returns the error that offers each of these levels as the classes."""
        readings = {}
        for level in levels:
            patients = self.patient_level(level.names)
            meaning = f"the classes are {examples(level.names)}"
            meaning += f", and the patients {examples(patients.names)}" if patients else ""
            readings[flag("layout", self.pattern(level, patients))] = meaning
        return Ambiguous(f"{cause} Pass a layout, or a table of labels as the data.", readings)

    def pattern(self, classes: Level, patients: Level | None) -> str:
        """Returns the `--layout` that reads these levels as the classes and the patients."""
        labelled = (path for path, name in zip(self.paths, classes.names, strict=True) if name)
        example = min(labelled, key=lambda path: path.count("/"))
        positions = [position for position, _ in _parse(example.rpartition("/")[0])[1]]
        fields = {positions[classes.depth]: "{label}"}
        if patients and patients.depth < len(positions):
            fields[positions[patients.depth]] = "{patient}"
        return "/".join(fields.get(position, "*") for position in range(max(fields) + 2))

    def _yields(self, level: Level, other: Level) -> bool:
        """Tells whether `other` is so much likelier to be the classes that `level` is not."""
        if level is other or level.names_diagnoses:
            return False
        deeper = level.depth > other.depth
        nested = deeper and level.pairs_with(other) == len(level)
        between = self.levels[other.depth + 1 : level.depth]
        below_patients = any(middle.mostly(_PATIENT) or middle.is_coded for middle in between)
        if below_patients and (other.names_diagnoses or level.is_coded or len(level) > 10):
            return True
        if nested:  # Patients, or else subtypes of the classes.
            return len(level) > len(other) if level.is_coded else len(level) >= _MIN_PATIENTS * len(other)
        if other.names_diagnoses:
            return True
        if not level.is_coded:
            return not deeper and len(level) >= max(_MANY_WORDS, 2 * len(other))
        if deeper:
            return len(level) >= _MIN_PATIENTS and len(level) > len(other)
        counts_classes = len(level) <= 10 and level.mostly(r"\d")
        return len(level) >= max(_MIN_PATIENTS, 2 * len(other)) and not counts_classes

    def _is_doubtful(self, level: Level, varied: Sequence[Level]) -> bool:
        """Tells whether the only candidate looks like ids, or like the scans that every patient has."""
        if level.names_diagnoses or level.distinct == {"0", "1"}:
            return False
        if level.is_coded and len(level) > 10 and 2 * len(level) >= len(self.paths):
            return True
        above = [other for other in varied if other.depth < level.depth and not other.names_kinds]
        if not above:
            looks_like_ids = level.is_coded and (len(level) > 10 or level.mostly(r".*\d{3}.*"))
            return looks_like_ids and any(other.depth > level.depth and other.names_kinds for other in varied)
        everyone_has_all = level.pairs_with(above[-1]) >= 0.9 * len(level) * len(above[-1])
        return level.is_coded or (everyone_has_all and not level.mostly(r"."))

    def _holds_twins(self, level: Level) -> bool:
        """Tells whether the same file names recur in the folders of a level, as the sequences of one case do."""
        if level.mostly(BODY_PART):
            return False
        pairs = {(name, path.rpartition("/")[2].casefold()) for name, path in zip(level.names, self.paths, strict=True)}
        counts = collections.Counter(file.replace(name.casefold(), "") for name, file in pairs)
        return sum(count for count in counts.values() if count > 1) >= 0.9 * len(pairs)


def split_of(path: str) -> str:
    """Returns the split that a path's folders name, or "train"."""
    return _parse(path.rpartition("/")[0])[0]


def _without_wrappers(parts_of: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
    """Drops a top folder that only repeats the folders beside it, as a second unpacked copy or an extra batch does."""
    known = set(parts_of.values())
    inside = collections.defaultdict(set)
    for parts in filter(None, known):
        inside[parts[0]].add(parts[1:])
    wrappers = {top for top, own in inside.items() if len(own) > 1 and own <= known - {()}}
    return {parent: parts[1:] if parts and parts[0] in wrappers else parts for parent, parts in parts_of.items()}


def _parse(parent: str) -> tuple[str, list[tuple[int, str]]]:
    """Returns a folder's split, and those of its parts that may mean something, with their positions."""
    splits, kept = [], []
    for position, name in enumerate(parent.split("/")):
        key = name.casefold()
        if (match := _SPLIT.fullmatch(key)) and not (match[1] and _DIAGNOSIS.search(match[1])):
            splits.append((bool(match[1]), position, SPLIT_NAMES[match[2]]))
        elif key not in ("", ".", "..") and not _PACKAGING.fullmatch(key):
            kept.append((position, name))
    # A folder named just "test" outranks one such as "kaggle_train" around it.
    return min(splits)[2] if splits else "train", kept
