"""Static descriptions of a model's convolutions."""

import dataclasses
import fnmatch
import math
from collections.abc import Iterable, Iterator, Sequence

import jax

from ortho_jax.errors import InputError, listing
from ortho_jax.penalty import geometry
from ortho_jax.text import aligned

Patterns = str | Sequence[str] | None


@dataclasses.dataclass(frozen=True)
class Layer:
    """Where a kernel lies in the parameters, and how it is applied.

    Attributes:
      path: the kernel's keys in the parameter tree, joined by "/".
      shape: the kernel's shape as stored.
      strides: one per spatial axis; a dense layer has none.
      dilation: one per spatial axis.
      groups: feature groups.
      axes: the stored axes in the order `(*stack, *spatial, in, out)`, where `stack` holds the
        layers of a scan.
      transposed: whether the layer is the transpose of the convolution to penalise.
    """

    path: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int
    axes: tuple[int, ...]
    transposed: bool = False

    @property
    def name(self) -> str:
        """The path of the module that owns the kernel."""
        return self.path.removesuffix("/kernel")

    @property
    def kernel_shape(self) -> tuple[int, ...]:
        """`(*spatial, in, out)` of the convolution to penalise."""
        shape = tuple(self.shape[axis] for axis in self.axes[-len(self.strides) - 2 :])
        return geometry.adjoint_shape(shape, self.groups) if self.transposed else shape

    @property
    def copies(self) -> int:
        """How many kernels are stacked in the array."""
        return math.prod(self.shape) // math.prod(self.kernel_shape)

    @property
    def input_dimensions(self) -> int:
        """How many filters of one group can be orthogonal: its inputs, times the taps under one stride."""
        *sizes, inputs, _ = self.kernel_shape
        phases = geometry.phase_counts(sizes, geometry.tap_strides(self.strides, self.dilation))
        return inputs * math.prod(phases)

    @property
    def minimum(self) -> int:
        """The least penalty: the number of outputs beyond what the inputs can keep orthogonal."""
        return self.copies * max(0, self.kernel_shape[-1] - self.groups * self.input_dimensions)

    def check_shape(self, stored: jax.Array) -> None:
        """Refuses an array that cannot be this layer's kernel."""
        if stored.shape != self.shape:
            raise InputError(f"{self.path} has shape {stored.shape}, but its layer has {self.shape}.")

    def kernels(self, stored: jax.Array) -> jax.Array:
        """The stored array as `(copies, *spatial, in, out)`."""
        self.check_shape(stored)
        ordered = stored.transpose(self.axes)
        ordered = geometry.adjoint(ordered, self.groups) if self.transposed else ordered
        return ordered.reshape(self.copies, *self.kernel_shape)

    def as_stored(self, kernels: jax.Array) -> jax.Array:
        """The inverse of `kernels`."""
        ordered = geometry.adjoint(kernels, self.groups) if self.transposed else kernels
        ordered = ordered.reshape([self.shape[axis] for axis in self.axes])
        return ordered.transpose([self.axes.index(axis) for axis in range(len(self.axes))])


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Layers:
    """The layers to penalise. Hashable, and a pytree without leaves, so it passes through `jit`."""

    layers: tuple[Layer, ...]

    def __len__(self) -> int:
        return len(self.layers)

    def __iter__(self) -> Iterator[Layer]:
        return iter(self.layers)

    def __getitem__(self, index: int) -> Layer:
        return self.layers[index]

    def __add__(self, other: Layers) -> Layers:
        """The layers of both. Where both describe a kernel, the second wins."""
        return Layers(tuple({layer.path: layer for layer in (*self, *other)}.values()))

    def __str__(self) -> str:
        return self.table()

    @property
    def minimum(self) -> int:
        """The least value that the summed penalty can take."""
        return sum(layer.minimum for layer in self)

    def table(self, **columns: Sequence[str]) -> str:
        """One row of geometry per layer, with any further columns."""
        rows = [["layer", "kernel", "strides", "dilation", "groups", "minimum", *columns]]
        for index, layer in enumerate(self):
            sizes = ["x".join(map(str, s)) or "-" for s in (layer.shape, layer.strides, layer.dilation)]
            extra = [column[index] for column in columns.values()]
            rows.append([layer.name, *sizes, str(layer.groups), str(layer.minimum), *extra])
        return aligned(rows)


def select_names(names: Iterable[str], include: Patterns = None, exclude: Patterns = None) -> set[str]:
    """Filters "/"-joined paths by shell-style patterns, which also match all that lies beneath.

    A pattern that matches nothing is an error, because it is usually a typo.

    >>> sorted(select_names(["stem/kernel", "block1/a/kernel", "block2/a/kernel"], "block*", "block2"))
    ['block1/a/kernel']
    """
    names = list(names)

    def matching(patterns: str | Sequence[str]) -> set[str]:
        found: set[str] = set()
        for pattern in [patterns] if isinstance(patterns, str) else patterns:
            hits = {n for n in names if any(fnmatch.fnmatchcase(n, p) for p in (pattern, pattern + "/*"))}
            if not hits:
                raise InputError(f"The pattern {pattern!r} matches none of: {listing(names)}.")
            found |= hits
        return found

    return (matching(include) if include else set(names)) - matching(exclude or ())
