"""All that the reader needs from TensorFlow Datasets beyond its public interface. A test watches each name."""

from typing import Any


def stay_offline() -> None:
    """Keeps TFDS from searching cloud storage, which hangs without credentials or a network."""
    from tensorflow_datasets.core.utils import gcs_utils

    gcs_utils._is_gcs_disabled = True


def give_up_sooner() -> None:
    """Cuts the retries of a download. TFDS's own 10 take over three minutes to report that there is no network."""
    from tensorflow_datasets.core.download import downloader

    downloader.MAX_RETRIES = 4


def builder_from_files(name: str) -> Any:
    """Returns a prepared data set's builder without importing its code, which would need TensorFlow."""
    from tensorflow_datasets.core import read_only_builder

    return read_only_builder.builder_from_files(name)


def parse_example(record: bytes) -> Any:
    """Returns a record's features by name, still encoded."""
    from tensorflow_datasets.proto import tf_example_pb2

    return tf_example_pb2.Example.FromString(record).features.feature
