"""A lazy array whose first axis is rows, indexed as in NumPy."""

import math
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from phistore.errors import PhistoreError
from phistore.featurestore.spans import Spans
from phistore.spec import Array

_MEMORY = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
_BLOCK_BYTES = 32 << 20


def positions(key: Any, length: int) -> Array:
    """An int, a slice, a mask or an array of ints -> int64 positions in [0, length), in the key's shape."""
    if isinstance(key, slice):
        return np.arange(*key.indices(length))
    if key is Ellipsis:
        return np.arange(length)
    index = np.asarray(key)
    if index.dtype == bool:
        if index.shape != (length,):
            raise IndexError(f"a mask of shape {index.shape} does not fit {length} rows")
        return np.flatnonzero(index)
    if not index.size:
        return index.astype(np.int64)
    if index.dtype.kind not in "iu":
        raise IndexError(f"rows must be ints, slices, or arrays of ints or booleans, not {index.dtype}")
    low, high = int(index.min()), int(index.max())
    if low < -length or high >= length:
        raise IndexError(f"row {low if low < -length else high} is out of range for {length} rows")
    index = index.astype(np.int64, copy=False)
    return index % length if low < 0 else index


@dataclass(frozen=True, eq=False, repr=False)
class Column:
    gather: Callable[[Array], Array]
    """Rows of the whole dataset [B] -> [B, *row_shape]."""
    spans: Spans
    dtype: np.dtype[Any]
    row_shape: tuple[int, ...] = ()
    prefix: Callable[[int], Callable[[Array], Array]] | None = None
    """A cheaper `gather` for the first n columns, where there is one."""

    def __len__(self) -> int:
        return len(self.spans)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *self.row_shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def row_bytes(self) -> int:
        return math.prod(self.row_shape) * self.dtype.itemsize

    def __repr__(self) -> str:
        return f"<Column {self.dtype} {list(self.shape)}>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)

    def __eq__(self, other: object) -> Any:
        return self[:] == other

    def __ne__(self, other: object) -> Any:
        return self[:] != other

    def __iter__(self) -> Iterator[Any]:
        for block in self.scan():
            yield from block

    def scan(self, rows: int | None = None) -> Iterator[Array]:
        """All rows in order, `rows` at a time; by default about 32 MiB at a time."""
        step = rows or max(1, _BLOCK_BYTES // max(self.row_bytes, 64))
        for start in range(0, len(self), step):
            yield self[start : start + step]

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, tuple):
            return self._take(positions(key, len(self)))
        first, *rest = key
        if self.prefix and len(rest) == 1 and isinstance(rest[0], slice):
            start, stop, step = rest[0].indices(self.row_shape[0])
            if step > 0 and stop > 0:
                narrow = replace(self, gather=self.prefix(stop), row_shape=(stop,))
                return narrow[first][..., start::step]
        index = positions(first, len(self))
        values = self._take(index.reshape(-1))
        plain = isinstance(first, slice) or first is Ellipsis
        return values[(slice(None) if first is not Ellipsis else first) if plain else _numbered(index), *rest]

    def _take(self, index: Array) -> Any:
        if index.size * self.row_bytes > 0.8 * _MEMORY:
            raise PhistoreError(
                f"{index.size:,} rows of this column are {index.size * self.row_bytes / 1e9:,.0f} GB, more than fits "
                "in memory. Read fewer at a time, with .scan() or .batches()."
            )
        return self.gather(self.spans.rows(index.reshape(-1))).reshape(index.shape + self.row_shape)[()]


def _numbered(index: Array) -> Array:
    return np.arange(index.size).reshape(index.shape)
