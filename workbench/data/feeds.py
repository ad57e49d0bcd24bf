"""A feed holds one input's values for every row, and cuts a batch's tensor out of them."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from workbench import limits
from workbench.data.cells import Cells, runs

Rows = slice | np.ndarray


class Feed(Protocol):
    def take(self, rows: Rows, size: int) -> np.ndarray:
        """The tensor for `size` rows."""

    def varying(self, batches: np.ndarray) -> np.ndarray | None:
        """For each line of row numbers, the sizes that decide the tensor's shape; None if none vary."""


@dataclass(frozen=True)
class Uniform:
    """Every row has the same shape."""

    array: np.ndarray

    def take(self, rows: Rows, size: int) -> np.ndarray:
        return self.array[rows]

    def varying(self, batches: np.ndarray) -> None:
        return None


@dataclass(frozen=True)
class Padded:
    """Rows differ in shape. A batch is padded to its longest row, or to the next bucket."""

    cells: Cells
    sizes: np.ndarray  # each row's shape
    least: np.ndarray  # the fixed sizes, and 0 for the open ones
    padding: Any
    buckets: tuple[int, ...]

    def take(self, rows: Rows, size: int) -> np.ndarray:
        sizes = self.sizes[rows]
        shape = (size, *self._rounded(sizes.max(axis=0)).tolist())
        limits.check_tensor(shape, self.cells.values.itemsize, "A padded batch")
        filled = np.arange(shape[1]) < sizes[:, :1]
        for axis in range(2, len(shape)):
            inside = np.arange(shape[axis]) < sizes[:, axis - 1].reshape(size, *[1] * axis)
            filled = filled[..., None] & inside
        tensor = np.empty(shape, self.cells.values.dtype)
        tensor.fill(self.padding)
        tensor[filled] = _values(self.cells, rows)
        return tensor

    def varying(self, batches: np.ndarray) -> np.ndarray:
        return self._rounded(self.sizes[batches].max(axis=1))

    def _rounded(self, longest: np.ndarray) -> np.ndarray:
        longest = np.maximum(longest, self.least)
        if self.buckets and not self.least[0]:
            buckets = np.array([*self.buckets, 0])
            longest[..., 0] = np.maximum(
                longest[..., 0], buckets[np.searchsorted(self.buckets, longest[..., 0])]
            )
        return np.asarray(longest)


@dataclass(frozen=True)
class Whole:
    """A row holds the whole tensor, with no batch dimension."""

    rows: Feed

    def take(self, rows: Rows, size: int) -> np.ndarray:
        first = rows.start if isinstance(rows, slice) else rows[0]
        return self.rows.take(slice(first, first + 1), 1)[0, ...]

    def varying(self, batches: np.ndarray) -> np.ndarray | None:
        return self.rows.varying(batches[:, :1])


@dataclass(frozen=True)
class Constant:
    """One row that stands for every row."""

    row: Feed

    def take(self, rows: Rows, size: int) -> np.ndarray:
        return self.row.take(np.zeros(size, np.intp), size)

    def varying(self, batches: np.ndarray) -> None:
        return None


@dataclass(frozen=True)
class Part:
    """One of the plain tensors that make up a sparse or ragged one."""

    cells: Cells
    part: str
    dtype: np.dtype[Any]

    def take(self, rows: Rows, size: int) -> np.ndarray:
        counts = self.cells.counts[rows]
        if self.part == "values":
            return _values(self.cells, rows)
        if self.part == "shape":
            return np.array([size, counts.max()], self.dtype)
        if self.part == "splits":
            return np.concatenate([[0], np.cumsum(counts)]).astype(self.dtype)
        return np.stack([np.repeat(np.arange(size), counts), runs(np.zeros_like(counts), counts)], 1).astype(
            self.dtype
        )

    def varying(self, batches: np.ndarray) -> np.ndarray:
        return np.asarray(self.cells.counts[batches].sum(axis=1, keepdims=True))


def _values(cells: Cells, rows: Rows) -> np.ndarray:
    if isinstance(rows, slice):
        return cells.values[cells.offsets[rows.start] : cells.offsets[rows.stop]]
    return np.asarray(cells.values[runs(cells.offsets[rows], cells.counts[rows])])
