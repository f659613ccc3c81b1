"""TensorFlow Datasets, read without TensorFlow."""

import contextlib
import dataclasses
import hashlib
import importlib.util
import io
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ortho_jax import storage
from ortho_jax.data.formats import picture
from ortho_jax.data.formats.scan import Scan
from ortho_jax.data.layout import tfds_internals
from ortho_jax.data.layout.request import Request
from ortho_jax.data.manifest import Cases, Source
from ortho_jax.data.options import check_count
from ortho_jax.data.spelling import SPLIT_NAMES
from ortho_jax.errors import InputError

_BLOCK = 1024
_CACHED_BYTES = 2**28


@dataclasses.dataclass(frozen=True, slots=True, eq=False)
class Record:
    """One example's image."""

    address: str
    records: Any
    index: int
    image_key: str

    def read(self) -> Scan:
        """Decodes it."""
        example = tfds_internals.parse_example(self.records[self.index])
        return picture.decode(example[self.image_key].bytes_list.value[0])


def list_tfds(name: str, request: Request) -> Cases:
    """Lists a data set under $TFDS_DATA_DIR, preparing it there first if need be.

    A small set of one image size is decoded once and kept in the cache, for a quicker start.
    """
    import tensorflow_datasets as tfds

    if request.options.path_column or request.options.patient_column.lower() not in ("", "none"):
        raise InputError("A TFDS set has no columns of paths or patients to choose from.")
    builder = _prepared_builder(name)
    features = builder.info.features
    image_key, label_key = builder.info.supervised_keys or ("image", "label")
    label_key = request.options.label_column or (label_key if label_key in features else "labels")
    has_labels = isinstance(label_key, str) and label_key in features and hasattr(features[label_key], "names")
    if not (has_labels and image_key in features):
        raise InputError(f"tfds:{name} is not a set of images with class labels. It has {', '.join(features.keys())}.")
    records = {
        split: builder.as_data_source(split).data_source for split in builder.info.splits if split in SPLIT_NAMES
    }
    request.account.leave_out("other splits", (split for split in builder.info.splits if split not in records))
    places = [(split, index) for split, own in records.items() for index in range(len(own))]
    check_count(len(places))
    arrays = _cached_arrays(builder, records, image_key, label_key)
    classes = features[label_key].names
    per_example = np.split(arrays["labels"], np.cumsum(arrays["counts"])[:-1])
    # A sequence of labels lists findings, or with a fixed length, the state of each finding.
    if isinstance(features[label_key], tfds.features.Sequence):
        kept = list(range(len(places)))
        label_cells = _findings(per_example, classes)
    else:
        kept = np.flatnonzero(arrays["labels"] >= 0).tolist()  # Some test sets hide their labels.
        label_cells = {"": [classes[label] for label in arrays["labels"][kept].tolist()]}
    names = [f"{places[row][0]}[{places[row][1]}]" for row in kept]
    scans: list[Source] = [
        Record(f"tfds:{name}#{own}", records[places[row][0]], places[row][1], image_key)
        for row, own in zip(kept, names, strict=True)
    ]
    images = arrays.get("images")
    if images is not None and len(kept) < len(images):
        images = images[kept]
    splits = [SPLIT_NAMES[places[row][0]] for row in kept]
    return Cases(
        names, {"": scans}, splits, label_cells=label_cells, pixels=None if images is None else images[:, None]
    )


def _findings(per_example: list[np.ndarray], classes: list[str]) -> dict[str, list[str]]:
    """Returns a column of 0 and 1 for each finding."""
    if {"positive", "negative"} <= set(classes) and len({len(own) for own in per_example}) == 1:
        marks = [{"positive": "1", "negative": "0"}.get(name, "") for name in classes]
        return {
            str(index): [marks[state] for state in states] for index, states in enumerate(np.transpose(per_example))
        }
    present = [set(own.tolist()) for own in per_example]
    return {name: [str(int(index in own)) for own in present] for index, name in enumerate(classes)}


def _cached_arrays(builder: Any, records: dict[str, Any], image_key: str, label_key: str) -> dict[str, np.ndarray]:
    image = builder.info.features[image_key]
    count = sum(map(len, records.values()))
    small = None not in image.shape and image.shape[-1] in (1, 3) and count * math.prod(image.shape) <= _CACHED_BYTES
    prepared_at = Path(builder.data_dir, "dataset_info.json").stat().st_mtime_ns
    stamp = hashlib.sha256(f"{builder.data_dir} {prepared_at} {label_key}".encode()).hexdigest()[:32]
    cached = storage.cache_directory() / "tfds" / f"{stamp}.safetensors"
    try:
        return storage.read_arrays(cached)[0]
    except OSError, InputError:
        decoded_key = image_key if small and image.np_dtype == np.uint8 else None
        arrays = _read_records(records.values(), decoded_key, label_key, image.shape)
    with contextlib.suppress(OSError):  # A cache that cannot be written only costs time.
        storage.write_arrays(cached, arrays, {})
    return arrays


def _read_records(
    sources: Iterable[Any], image_key: str | None, label_key: str, shape: tuple[int, ...]
) -> dict[str, np.ndarray]:
    """Returns all labels in one array, how many each example has, and given their key, the images."""
    labels, counts, images = [], [], []
    for records in sources:
        for start in range(0, len(records), _BLOCK):
            block = records.__getitems__(range(start, min(start + _BLOCK, len(records))))
            for example in map(tfds_internals.parse_example, block):
                labels += example[label_key].int64_list.value
                counts.append(len(example[label_key].int64_list.value))
                if image_key:
                    image = Image.open(io.BytesIO(example[image_key].bytes_list.value[0]))
                    images.append(np.asarray(image.convert("RGB" if shape[-1] == 3 else "L")).reshape(shape))
    arrays = {"labels": np.array(labels, int), "counts": np.array(counts, int)}
    return arrays | ({"images": np.stack(images)} if images else {})


def _prepared_builder(name: str) -> Any:
    import tensorflow_datasets as tfds

    tfds_internals.stay_offline()
    try:
        builder = tfds_internals.builder_from_files(name)
    except tfds.core.DatasetNotFoundError:
        builder = _prepare(name)
    if builder.info.file_format != tfds.core.FileFormat.ARRAY_RECORD:
        raise InputError(
            f"{builder.data_dir} is stored as {builder.info.file_format.value}, which has no random access. "
            "Set TFDS_DATA_DIR to another folder, to prepare it again there."
        )
    return builder


def _prepare(name: str) -> Any:
    import tensorflow_datasets as tfds

    if name.split("/")[0].split(":")[0] not in tfds.list_builders(with_community_datasets=False):
        raise InputError(f"TFDS has no data set {name!r}.")
    if importlib.util.find_spec("tensorflow") is None:
        raise InputError(f'Preparing tfds:{name} the first time needs TensorFlow. In the clone: pip install ".[tfds]"')
    _keep_tensorflow_off_the_gpu()
    tfds_internals.give_up_sooner()
    try:
        builder = tfds.builder(name, file_format="array_record")
        builder.download_and_prepare()
    except Exception as error:  # Each builder, and the network under it, fails in its own way.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"Cannot download and prepare tfds:{name}: {cause}. A local path works too.") from error
    return builder


def _keep_tensorflow_off_the_gpu() -> None:
    """Hides the GPUs from TensorFlow, which would otherwise take nearly all the memory that JAX is about to need."""
    import tensorflow

    with contextlib.suppress(RuntimeError):  # The caller's own TensorFlow has chosen its devices already.
        tensorflow.config.set_visible_devices([], "GPU")
