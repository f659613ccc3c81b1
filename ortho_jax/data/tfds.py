"""TensorFlow Datasets, read without TensorFlow."""

import functools
import importlib.util
import io
from typing import Any

from ortho_jax.data import decoding, pixels
from ortho_jax.data.dataset import SPLIT_NAMES
from ortho_jax.data.entries import Entry, Listing, check_count
from ortho_jax.data.options import ReadOptions
from ortho_jax.errors import InputError

_BLOCK = 1024


def list_tfds(name: str, options: ReadOptions) -> Listing:
    """Lists a data set under $TFDS_DATA_DIR, preparing it there first if need be."""
    from tensorflow_datasets.core import example_parser

    builder = _prepared_builder(name)
    image_key, label_key = builder.info.supervised_keys or ("image", "label")
    features = builder.info.features
    if not (isinstance(label_key, str) and label_key in features and hasattr(features[label_key], "names")):
        raise InputError(f"tfds:{name} is not a set of images with class labels.")
    splits = [split for split in builder.info.splits if split in SPLIT_NAMES]
    check_count(sum(builder.info.splits[split].num_examples for split in splits))
    parse = example_parser.tf_example_pb2.Example.FromString

    def load(records: Any, index: int) -> pixels.Picture:
        encoded = parse(records[index]).features.feature[image_key].bytes_list.value[0]
        return pixels.render(decoding.decode_picture(io.BytesIO(encoded)), options)

    entries, classes = [], features[label_key].names
    for split in splits:
        records = builder.as_data_source(split).data_source
        for start in range(0, len(records), _BLOCK):
            block = records.__getitems__(range(start, min(start + _BLOCK, len(records))))
            for index, record in enumerate(block, start):
                label = parse(record).features.feature[label_key].int64_list.value[0]
                if label >= 0:  # Some test sets hide their labels.
                    loader = functools.partial(load, records, index)
                    entries.append(Entry(f"{split}[{index}]", loader, classes[label], split=SPLIT_NAMES[split]))
    return Listing(entries)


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
