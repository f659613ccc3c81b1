"""A table of features whose columns come in named blocks."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike


@dataclasses.dataclass(frozen=True)
class Block:
    """Neighbouring columns from one source, which the default recipe weighs as a whole.

    Attributes:
      name: such as "t2" or "sizes".
      kind: "image", "measurement", "covariate", or "table" for ready-made features.
      parts: the widths of its parts, such as a network's stages. Each part counts equally, whatever its width.
    """

    name: str
    kind: str
    parts: tuple[int, ...]

    @property
    def width(self) -> int:
        """The number of its columns."""
        return sum(self.parts)


@dataclasses.dataclass(frozen=True)
class Features:
    """A row of `values` for each case, with NaN for a blank. The `blocks` cover the columns in order.

    >>> age, size = Block("age", "covariate", (1,)), Block("size", "measurement", (2,))
    >>> Features(np.array([[61.0, 4, 5], [48, 6, 7]]), (age, size)).only("measurement")[1:].values
    array([[6., 7.]])
    """

    values: np.ndarray
    blocks: tuple[Block, ...]

    @classmethod
    def plain(cls, values: ArrayLike) -> Features:
        """Returns a 2-D array as one block."""
        values = np.asarray(values)
        return cls(values, (Block("features", "table", (values.shape[1],)),))

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> Features:
        return Features(self.values[rows], self.blocks)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype, copy=copy)

    def by_block(self) -> list[tuple[Block, np.ndarray]]:
        """Returns each block with its columns."""
        return [(block, self.values[:, span]) for block, span in zip(self.blocks, spans_of(self.blocks), strict=True)]

    def only(self, *kinds: str) -> Features:
        """Returns the blocks of these kinds."""
        kept = [(block, columns) for block, columns in self.by_block() if block.kind in kinds]
        if len(kept) == len(self.blocks):
            return self
        values = np.concatenate([self.values[:, :0], *(columns for _, columns in kept)], axis=1)
        return Features(values, tuple(block for block, _ in kept))


def spans(widths: Iterable[int]) -> list[slice]:
    """Returns the columns that groups of these widths take up, side by side.

    >>> spans([2, 3])
    [slice(0, 2, None), slice(2, 5, None)]
    """
    edges = itertools.accumulate(widths, initial=0)
    return [slice(start, stop) for start, stop in itertools.pairwise(edges)]


def spans_of(blocks: Sequence[Block]) -> list[slice]:
    """Returns the columns of each block."""
    return spans(block.width for block in blocks)
