"""A set of rows, kept as runs of consecutive ones, so that a view of 50M rows costs almost nothing."""

import numpy as np

from phistore.spec import Array


class Spans:
    """The rows [starts[i], stops[i]), ascending and disjoint. A position counts only those rows."""

    def __init__(self, starts: Array | list[int], stops: Array | list[int]) -> None:
        first, last = np.asarray(starts, np.int64), np.asarray(stops, np.int64)
        self.starts, self.stops = first[first < last], last[first < last]
        self._positions = np.r_[0, np.cumsum(self.stops - self.starts)]

    def __len__(self) -> int:
        return int(self._positions[-1])

    def rows(self, positions: Array) -> Array:
        if len(self.starts) == 1:
            return positions + int(self.starts[0])
        span = self._positions.searchsorted(positions, "right") - 1
        rows: Array = self.starts[span] + (positions - self._positions[span])
        return rows

    def between(self, start: int, stop: int) -> "Spans":
        """The rows at positions [start, stop)."""
        shift = self.starts - self._positions[:-1]
        return Spans(self._positions[:-1].clip(start, stop) + shift, self._positions[1:].clip(start, stop) + shift)

    def contains(self, rows: Array) -> Array:
        inside: Array = self.starts.searchsorted(rows, "right") > self.stops.searchsorted(rows, "right")
        return inside

    def __and__(self, other: "Spans") -> "Spans":
        """The rows in both, split at the edges of either."""
        edges = np.unique(np.concatenate([self.starts, self.stops, other.starts, other.stops]))
        inside = self.contains(edges[:-1]) & other.contains(edges[:-1])
        return Spans(edges[:-1][inside], edges[1:][inside])

    def merged(self) -> "Spans":
        """The same rows, with spans that touch joined."""
        return Spans(np.setdiff1d(self.starts, self.stops), np.setdiff1d(self.stops, self.starts))
