"""Extracted features, kept by the content of the image and by whatever computed them."""

import contextlib
import hashlib
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from ortho_jax import storage

# Our statements are fixed, so a plain error in one comes from a damaged header or schema.
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


def fetch(key: str | None, digests: Iterable[str]) -> dict[str, np.ndarray]:
    """Returns the vectors stored under this key for any of these images. A damaged one counts as absent."""
    if key is None:
        return {}
    try:
        with _database(key) as database:
            query = "SELECT image, vector, checksum FROM features WHERE image = ?"
            rows = [row for digest in digests for row in database.execute(query, [digest])]
    except sqlite3.Error, OSError:  # `store` reports it.
        return {}
    whole = [(image, vector) for image, vector, checksum in rows if _checksum(vector) == checksum]
    return {image: np.frombuffer(vector, np.float32) for image, vector in whole}


def store(key: str | None, vectors: Mapping[str, np.ndarray]) -> None:
    """Keeps vectors by their images' digests. A cache that cannot be written only costs time."""
    if key is None or not vectors:
        return
    contents = {digest: vector.astype(np.float32).tobytes() for digest, vector in vectors.items()}
    rows = [(digest, content, _checksum(content)) for digest, content in contents.items()]
    try:
        with _database(key) as database:
            database.executemany("INSERT OR REPLACE INTO features VALUES (?, ?, ?)", rows)
    except (sqlite3.Error, OSError) as error:
        storage.warn_of_unwritable_cache(storage.cache_directory(), str(error))


def path_of(key: str) -> Path:
    """Returns the file that holds a key's vectors."""
    return storage.cache_directory() / "features" / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.sqlite"


def _checksum(content: object) -> int:
    return zlib.crc32(content) if isinstance(content, bytes) else -1


@contextlib.contextmanager
def _database(key: str) -> Iterator[sqlite3.Connection]:
    """Opens a key's file for one transaction. A file that proves damaged is deleted, so the next use starts anew."""
    path = path_of(key)
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with contextlib.closing(sqlite3.connect(path, timeout=60)) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS features (image TEXT PRIMARY KEY, vector BLOB, checksum INT)")
            yield database
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGED:
            path.unlink(missing_ok=True)
        raise
