"""What a DICOM file is and whose it is, from its header alone."""

import dataclasses
import enum
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from ortho_jax.data.formats import dicom, registry

_KEYWORDS = [
    "SOPClassUID",
    "Modality",
    "ImageType",
    "PatientID",
    "PatientName",
    "StudyInstanceUID",
    "SeriesInstanceUID",
    "InstanceNumber",
    "ImagePositionPatient",
    "ImageOrientationPatient",
    "NumberOfFrames",
    "Rows",
    "Columns",
]
_STORAGE = r"1\.2\.840\.10008\.5\.1\.4\.1\.1\."
_OUTLINE_CLASSES = re.compile(_STORAGE + r"(66\.[47]|481\.3)")  # Segmentations and structure sets.
# Waveforms, presentation states, registrations, reports, documents, dose maps and treatment plans.
_OTHER_CLASSES = re.compile(_STORAGE + r"((9|11|66|88|104)(\.[\d.]+)?|481\.[2-9])|1\.2\.840\.10008\.1\.3\.10")
_SLICED_MODALITIES = ("CT", "MR", "PT")


class Content(enum.Enum):
    """What a DICOM file holds."""

    IMAGE = enum.auto()
    OUTLINES = enum.auto()
    LOCALIZER = enum.auto()
    OTHER = enum.auto()


@dataclasses.dataclass(frozen=True)
class Header:
    """The fields that decide a file's place in a data set.

    Attributes:
      series: equal for files that can be slices of one volume; None for a file that stands alone.
      place: differs between such files, if they really are slices.
    """

    content: Content = Content.IMAGE
    patient: str = ""
    study: str = ""
    series: tuple[Any, ...] | None = None
    place: str = ""


def read_header(path: Path) -> Header | None:
    """Returns None unless the file is DICOM. A damaged one passes as an image, to be named when it is decoded."""
    name = path.name.lower()
    if not name.endswith(dicom.FORMAT.suffixes):
        if name.endswith(registry.SUFFIXES) or not path.is_file():
            return None
        if not dicom.FORMAT.recognises(registry.signature(path)):
            return None
    try:
        with warnings.catch_warnings(action="ignore"):  # About flaws that pydicom then handles.
            return _summary(dicom.open_dataset(path, stop_before_pixels=True, specific_tags=_KEYWORDS))
    except Exception:  # pydicom raises anything at all on a damaged file.
        return Header()


def _summary(dataset: Any) -> Header:
    position, cosines = dataset.get("ImagePositionPatient"), dataset.get("ImageOrientationPatient")
    placed = bool(position and cosines)
    is_slice = (placed or dataset.get("Modality") in _SLICED_MODALITIES) and int(
        dataset.get("NumberOfFrames") or 1
    ) == 1
    patient = str(dataset.get("PatientID") or dataset.get("PatientName") or "").strip()
    series = None
    if is_slice and dataset.get("SeriesInstanceUID"):
        orientation = tuple(np.array(cosines, float).round(2).tolist()) if placed else ()
        series = (patient, dataset.SeriesInstanceUID, dataset.get("Rows"), dataset.get("Columns"), orientation)
    place = str(position if placed else dataset.get("InstanceNumber"))
    return Header(_content(dataset), patient, str(dataset.get("StudyInstanceUID") or ""), series, place)


def _content(dataset: Any) -> Content:
    kind = str(dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID") or "")
    modality = dataset.get("Modality")
    if _OUTLINE_CLASSES.fullmatch(kind) or modality in ("SEG", "RTSTRUCT"):
        return Content.OUTLINES
    if _OTHER_CLASSES.fullmatch(kind) or modality in ("RTDOSE", "RTPLAN", "SR", "REG", "PR", "KO", "DOC"):
        return Content.OTHER
    image_type = dataset.get("ImageType") or ()
    if "SCREEN SAVE" in image_type:  # Such as a scanner's dose report.
        return Content.OTHER
    if "LOCALIZER" in image_type:
        return Content.LOCALIZER
    # An image's class without its size is a file cut short, which must be named and not passed over.
    return Content.IMAGE if "Rows" in dataset or not kind or "Image" in dataset.SOPClassUID.name else Content.OTHER
