"""Connects to a Dask cluster."""

import contextlib
from collections.abc import Iterator
from concurrent.futures import Executor

from ortho_jax.errors import InputError

_CONNECT_SECONDS = 10


@contextlib.contextmanager
def dask_executor(address: str) -> Iterator[Executor]:
    """Yields an executor for `run_study` that sends its work to the scheduler at this address."""
    try:
        import distributed
    except ImportError as error:
        raise InputError('A cluster needs Dask. In the clone: pip install ".[cluster]"') from error
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {address}: {error}") from error
    with client:
        yield client.get_executor(pure=False)
