"""A study's data and weights, any of which may be absent."""

from pathlib import Path

from ml_collections import ConfigDict

from ortho_jax.backbones.backbone import Backbone
from ortho_jax.backbones.export import load_backbone
from ortho_jax.data.dataset import Dataset
from ortho_jax.data.options import ReadOptions
from ortho_jax.errors import InputError
from ortho_jax.training.resuming import Reader


class NotRun(Exception):
    """Why a job cannot be done, and the input to blame if that stops other jobs too."""

    def __init__(self, why: str, what: str = "") -> None:
        self.why, self.what = why, what


class StudyData:
    """Reads each of a study's data sets when it is first needed, and only once."""

    def __init__(self, config: ConfigDict) -> None:
        self._config = config
        self._read: dict[tuple[str, ReadOptions, Reader], Dataset | Exception] = {}

    def get(self, key: str, options: ReadOptions, reader: Reader) -> Dataset:
        """Returns the data with this key, as `reader` reads it.

        Raises `NotRun` if the data is absent, and else any error of the reader.
        """
        request = key, options, reader
        if request not in self._read:
            try:
                self._read[request] = reader(self._source(key), options)
            except (InputError, OSError) as error:
                self._read[request] = error
        found = self._read[request]
        if isinstance(found, Exception):
            raise found
        return found

    def _source(self, key: str) -> str:
        source = self._config.data[key]
        if source.startswith(("tfds:", "digits:")):
            return source
        path = Path(self._config.data_dir).expanduser() / Path(source).expanduser()
        if not (source and path.exists()):
            raise NotRun(f"not found; set --config.data_dir=DIR or --config.data.{key}=PATH", f"data {key}")
        return str(path)


def given_weights(field: str, source: str, module: str, size: int) -> Backbone:
    """Returns the weights that the config's `field` names, or raises `NotRun` if they cannot be had."""
    if not source:
        raise NotRun(f"not set; give them with --config.{field}=NAME", field)
    try:
        return load_backbone(source, module).at_size(size)
    except InputError as error:
        raise NotRun(str(error), field) from error
