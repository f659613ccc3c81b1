"""Makes the batch norms of any model pool over devices, or stand still."""

import contextlib
from collections.abc import Callable, Collection, Iterator
from typing import Any

import flax.linen as nn


@contextlib.contextmanager
def managed_norms(axis_name: str | None, frozen: Collection[str]) -> Iterator[None]:
    """Within it, each `nn.BatchNorm` in a model's `apply` is replaced by a copy with other settings.

    Args:
      axis_name: the axis of devices over which to pool statistics, if there is more than one device.
      frozen: paths of variables. A norm whose "mean" is among them uses its running statistics.
    """

    def intercept(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        norm = context.module
        # A copy is applied on its own, so its path is empty.
        if isinstance(norm, nn.BatchNorm) and context.method_name == "__call__" and norm.path:
            if "/".join([*norm.path, "mean"]) in frozen:
                inputs = args[0] if args else kwargs["x"]
                return norm.clone(use_running_average=True).apply(norm.variables, inputs)
            if axis_name:
                return _pooled(norm, axis_name, *args, **kwargs)
        return method(*args, **kwargs)

    with nn.intercept_methods(intercept):
        yield


def _pooled(norm: nn.BatchNorm, axis_name: str, *args: Any, **kwargs: Any) -> Any:
    output, changed = norm.clone(axis_name=axis_name).apply(norm.variables, *args, mutable="batch_stats", **kwargs)
    for name, value in changed["batch_stats"].items():
        norm.put_variable("batch_stats", name, value)
    return output
