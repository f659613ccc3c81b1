"""Extracted features, kept by the content of the image and of the network."""

import contextlib
import logging
import sqlite3
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ortho_jax import storage

log = logging.getLogger(__name__)


@contextlib.contextmanager
def _database(key: str) -> Iterator[sqlite3.Connection]:
    path = storage.cache_directory() / "features" / f"{key}.sqlite"
    path.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.closing(sqlite3.connect(path, timeout=60)) as database, database:
        database.execute("CREATE TABLE IF NOT EXISTS features (image TEXT PRIMARY KEY, vector BLOB)")
        yield database


def fetch(key: str, digests: Sequence[str]) -> dict[str, np.ndarray]:
    """The vectors that the extractor with this key has stored for any of these images."""
    try:
        with _database(key) as database:
            rows = [database.execute("SELECT * FROM features WHERE image = ?", [d]).fetchone() for d in digests]
    except (sqlite3.Error, OSError):  # `store` reports it.
        return {}
    return {row[0]: np.frombuffer(row[1], np.float32) for row in rows if row}


def store(key: str, vectors: Mapping[str, np.ndarray]) -> None:
    """A cache that cannot be written only costs time."""
    try:
        with _database(key) as database:
            rows = [(digest, vector.tobytes()) for digest, vector in vectors.items()]
            database.executemany("INSERT OR REPLACE INTO features VALUES (?, ?)", rows)
    except (sqlite3.Error, OSError) as error:
        log.warning("Cannot cache features in %s: %s", storage.cache_directory(), error)
