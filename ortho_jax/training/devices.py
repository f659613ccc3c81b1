"""The one module that knows about `jax.pmap`, device counts and hosts."""

import dataclasses
import logging
import os
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ortho_jax.errors import InputError

log = logging.getLogger(__name__)

AXIS = "devices"


@dataclasses.dataclass(frozen=True)
class Devices:
    """The devices that share each batch equally, over all hosts."""

    members: tuple[Any, ...]

    @classmethod
    def for_batch(cls, batch_size: int) -> Devices:
        """All devices, or on one host as many as divide the batch."""
        available = jax.devices()
        count = max(n for n in range(1, len(available) + 1) if batch_size % n == 0)
        if count < len(available):
            if jax.process_count() > 1:
                raise InputError(f"A batch of {batch_size} does not divide among {len(available)} devices.")
            log.warning("Using %d of %d devices, which divides a batch of %d.", count, len(available), batch_size)
        return cls(tuple(sorted(available[:count], key=lambda device: device.process_index)))

    @property
    def local(self) -> list[int]:
        """The positions of this host's devices."""
        return [index for index, device in enumerate(self.members) if device.process_index == jax.process_index()]

    def local_rows(self, batch: np.ndarray) -> np.ndarray:
        """This host's part of a batch, as `(local devices, share of each, ...)`."""
        return batch.reshape(len(self.members), -1, *batch.shape[1:])[self.local]

    def map(self, function: Callable[..., Any], *, shared_result: bool = True, donate: bool = False) -> Any:
        """Runs `function(shared, batch)` on every device, each with its row of the batch."""
        return jax.pmap(
            function,
            AXIS,
            in_axes=(None, 0),
            out_axes=None if shared_result else 0,
            devices=self.members,
            donate_argnums=(0,) if donate else (),
        )

    def replicate(self, tree: Any) -> Any:
        """Puts a copy on each local device, laid out as `map` returns it, so nothing compiles twice."""
        mesh = Mesh(np.array([self.members[index] for index in self.local]), (AXIS,))
        return jax.device_put(tree, NamedSharding(mesh, PartitionSpec()))


def to_host(tree: Any) -> Any:
    """Returns NumPy copies of the leaves. On the CPU a mere view would change when the next step reuses its buffer."""
    return jax.tree.map(np.array, tree)


def join_hosts() -> None:
    """Connects to the other hosts. Call it before any device is used.

    JAX finds TPU pods and Slurm itself. Elsewhere, environment variables name the hosts.
    """
    variables = {"num_processes": "JAX_NUM_PROCESSES", "process_id": "JAX_PROCESS_ID"}
    try:
        given: dict[str, Any] = {key: int(os.environ[name]) for key, name in variables.items() if name in os.environ}
        jax.distributed.initialize(**given)
    except ValueError as error:
        names = ", ".join(["JAX_COORDINATOR_ADDRESS", *variables.values()])
        raise InputError(f"Cannot join the other hosts: {error} Set {names}.") from error


def is_lead_host() -> bool:
    """Whether this is the first host, which alone writes logs and results."""
    return jax.process_index() == 0


def wait_for_all_hosts(name: str) -> None:
    """Returns once every host has reached the point with this name."""
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices(name)
