"""What a classifier keeps of its training cases, so that it notices when it is tested on them."""

import dataclasses
import hashlib
import re
from collections.abc import Mapping
from typing import Self

import numpy as np

from ortho_jax.data import copies
from ortho_jax.data.dataset import Dataset
from ortho_jax.data.spelling import text_key


def _nothing() -> np.ndarray:
    return np.zeros(0, np.uint64)


@dataclasses.dataclass(frozen=True)
class Traces:
    """No image can be rebuilt from these. A short patient id could be found by trying every id.

    Attributes:
      cases: hashes of the cases' content.
      signatures: `copies.signatures` of their pictures.
      patients: hashes of their patient ids.
    """

    cases: np.ndarray = dataclasses.field(default_factory=_nothing)
    signatures: np.ndarray = dataclasses.field(default_factory=_nothing)
    patients: np.ndarray = dataclasses.field(default_factory=_nothing)

    @classmethod
    def of(cls, data: Dataset) -> Self:
        """Returns the traces of training cases."""
        cases = np.unique(data.image_codes())
        patients = np.unique(_patient_codes(data)) if data.patients_known else _nothing()
        if not data.feature_names:
            return cls(cases, copies.signatures(data.images), patients)
        rows_repeat = len(cases) < 0.99 * len(data)  # Such rows, as of a few ages, do not identify a case.
        return cls(_nothing() if rows_repeat else cases, _nothing(), patients)

    def same_case(self, data: Dataset) -> np.ndarray:
        """Returns whether each case is a training case, or a copy of one."""
        found = np.isin(data.image_codes(), self.cases)
        if len(self.signatures):
            found |= copies.matches(copies.signatures(data.images), self.signatures)
        return found

    def same_patient(self, data: Dataset) -> np.ndarray:
        """Returns whether each case has the id of a training patient."""
        return np.isin(_patient_codes(data), self.patients) & data.patients_known

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Returns its arrays by name."""
        return {f"traces/{name}": array for name, array in vars(self).items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """Undoes `to_arrays`. A classifier from release 0.1 has no traces."""
        return cls(**{name.removeprefix("traces/"): arrays[name] for name in arrays if name.startswith("traces/")})


def _patient_codes(data: Dataset) -> np.ndarray:
    """Returns a 64-bit hash of each case's patient id, whatever its letter case or leading zeros."""
    keys = [re.sub(r"^0+(?=\d+$)", "", text_key(patient)) for patient in data.patients.tolist()]
    return np.array([int(hashlib.sha256(key.encode()).hexdigest()[:16], 16) for key in keys], np.uint64)
