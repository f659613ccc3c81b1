"""TensorFlow Datasets, read without TensorFlow."""

import contextlib
import functools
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
from ortho_jax.data import decoding, pixels
from ortho_jax.data.entries import Entry, Listing, check_count
from ortho_jax.data.options import ReadOptions
from ortho_jax.data.spelling import SPLIT_NAMES
from ortho_jax.errors import InputError

_BLOCK = 1024
_CACHED_BYTES = 2**28


def list_tfds(name: str, options: ReadOptions) -> Listing:
    """Lists a data set under $TFDS_DATA_DIR, preparing it there first if need be.

    A small set of one image size is decoded once and kept in the cache, for a quicker start.
    """
    builder = _prepared_builder(name)
    image_key, label_key = builder.info.supervised_keys or ("image", "label")
    features = builder.info.features
    if not (isinstance(label_key, str) and label_key in features and hasattr(features[label_key], "names")):
        raise InputError(f"tfds:{name} is not a set of images with class labels.")
    splits = [split for split in builder.info.splits if split in SPLIT_NAMES]
    count = sum(builder.info.splits[split].num_examples for split in splits)
    check_count(count)
    records = {split: builder.as_data_source(split).data_source for split in splits}
    shape = features[image_key].shape
    small = None not in shape and shape[-1] in (1, 3) and count * math.prod(shape) <= _CACHED_BYTES
    decode = small and features[image_key].np_dtype == np.uint8
    stamp = f"{builder.data_dir}{Path(builder.data_dir, 'dataset_info.json').stat().st_mtime_ns}"
    cached = storage.cache_directory() / "tfds" / f"{hashlib.sha256(stamp.encode()).hexdigest()[:32]}.safetensors"
    try:
        arrays = storage.read_arrays(cached)[0]
    except (OSError, InputError):
        arrays = _scan(records.values(), image_key if decode else None, label_key, shape)
        with contextlib.suppress(OSError):  # A cache that cannot be written only costs time.
            storage.write_arrays(cached, arrays, {})

    def load(split: str, index: int) -> pixels.Picture:
        encoded = _parse(records[split][index])[image_key].bytes_list.value[0]
        return pixels.render(decoding.decode_picture(io.BytesIO(encoded)), options)

    places, classes = (
        [(split, index) for split in splits for index in range(len(records[split]))],
        features[label_key].names,
    )
    entries = [
        Entry(f"{split}[{index}]", functools.partial(load, split, index), classes[label], split=SPLIT_NAMES[split])
        for (split, index), label in zip(places, arrays["labels"].tolist(), strict=True)
        if label >= 0  # Some test sets hide their labels.
    ]
    return Listing(entries, arrays=arrays.get("images"))


def _parse(record: bytes) -> Any:
    from tensorflow_datasets.proto import tf_example_pb2

    return tf_example_pb2.Example.FromString(record).features.feature


def _scan(
    sources: Iterable[Any], image_key: str | None, label_key: str, shape: tuple[int, ...]
) -> dict[str, np.ndarray]:
    """Every label and, given their key, the labelled images."""
    labels, images = [], []
    for records in sources:
        for start in range(0, len(records), _BLOCK):
            for example in map(_parse, records.__getitems__(range(start, min(start + _BLOCK, len(records))))):
                labels.append(example[label_key].int64_list.value[0])
                if image_key and labels[-1] >= 0:
                    image = Image.open(io.BytesIO(example[image_key].bytes_list.value[0]))
                    images.append(np.asarray(image.convert("RGB" if shape[-1] == 3 else "L")).reshape(shape))
    return {"labels": np.array(labels)} | ({"images": np.stack(images)} if images else {})


def _prepared_builder(name: str) -> Any:
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core import read_only_builder
    from tensorflow_datasets.core.utils import gcs_utils

    gcs_utils._is_gcs_disabled = True  # Its search of cloud storage hangs without credentials or a network.
    try:
        builder = read_only_builder.builder_from_files(name)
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
    from tensorflow_datasets.core.download import downloader

    downloader.MAX_RETRIES = 4  # Its own 10 take over three minutes to report that there is no network.
    if name.split("/")[0].split(":")[0] not in tfds.list_builders(with_community_datasets=False):
        raise InputError(f"TFDS has no data set {name!r}.")
    if importlib.util.find_spec("tensorflow") is None:
        raise InputError(f'Preparing tfds:{name} the first time needs TensorFlow. In the clone: pip install ".[tfds]"')
    try:
        builder = tfds.builder(name, file_format="array_record")
        builder.download_and_prepare()
    except Exception as error:  # Each builder, and the network under it, fails in its own way.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"Cannot download and prepare tfds:{name}: {cause}. A local path works too.") from error
    return builder
