"""Streaming one gzipped .npy file, row by row."""

import contextlib
import math
import tokenize
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from isal import igzip, isal_zlib

from phistore.errors import PhistoreError
from phistore.spec import Array

MAX_ROWS = 20_000_000
_MAX_DEFLATE_RATIO = 1032


@contextlib.contextmanager
def gzip_errors(path: str | Path) -> Iterator[None]:
    try:
        yield
    except EOFError:
        raise PhistoreError(f"{path} is cut short. Copy or download it again.") from None
    except (igzip.BadGzipFile, isal_zlib.error) as error:
        raise PhistoreError(f"{path} is corrupt ({error}). Copy or download it again.") from None


class NpyStream:
    def __init__(self, path: Path, file: Any) -> None:
        self._file = file
        try:
            with warnings.catch_warnings(action="ignore"):  # NumPy remarks on headers that Python 2 wrote
                if np.lib.format.read_magic(file) != (1, 0):
                    raise ValueError("its version is not 1.0")
                self.shape, fortran, self.dtype = np.lib.format.read_array_header_1_0(file)
        except (ValueError, TypeError, SyntaxError, RecursionError, tokenize.TokenError) as error:
            raise PhistoreError(f"{path} is not a gzipped .npy array: {str(error)[:100]!r}.") from None
        if fortran or self.dtype.kind not in "buif" or not self.dtype.isnative or min(self.shape, default=1) < 1:
            raise PhistoreError(f"{path} holds {self.dtype} {self.shape}, which is not a replay buffer's array.")
        claimed, size = math.prod(self.shape) * self.dtype.itemsize, path.stat().st_size
        if claimed > size * _MAX_DEFLATE_RATIO:
            raise PhistoreError(f"{path} is cut short or corrupt: {size:,} bytes cannot inflate to {claimed:,}.")
        if max(self.shape, default=0) > MAX_ROWS:
            raise PhistoreError(f"{path} has shape {self.shape}; the limit is {MAX_ROWS:,} rows a checkpoint.")
        self._path, self._row = path, 0
        self._buffer: Array | None = None

    def fill(self, out: Array) -> Array:
        if self._file.readinto(out.reshape(-1).view(np.uint8).data) != out.nbytes:
            raise EOFError
        return out

    def blocks(self, start: int, stop: int) -> Iterator[tuple[int, Array]]:
        """Rows [start, stop), a few MB at a time, in a buffer that is used again. `start` may not go backwards."""
        if self._buffer is None:
            rows = max(1, (4 << 20) // (math.prod(self.shape[1:]) * self.dtype.itemsize))
            self._buffer = np.empty((min(rows, self.shape[0]), *self.shape[1:]), self.dtype)
        while self._row < stop:
            first = self._row
            self._row = min(first + len(self._buffer), start if first < start else stop)
            block = self.fill(self._buffer[: self._row - first])
            if first >= start:
                yield first, block

    def finish(self) -> None:
        """Read to the end, where gzip's checksum is."""
        if self._row:
            for _ in self.blocks(self._row, self.shape[0]):
                pass
        if self._file.read(1):
            raise PhistoreError(f"{self._path} is corrupt: it has more data than its header says.")


@contextlib.contextmanager
def open_npy(path: Path) -> Iterator[NpyStream]:
    with gzip_errors(path), igzip.IGzipFile(path, "rb") as file:
        yield NpyStream(path, file)


def load_npy(path: Path, ndim: int) -> Array:
    with open_npy(path) as stream:
        if len(stream.shape) != ndim:
            raise PhistoreError(f"{path} has shape {stream.shape}, and an array of {ndim} dimensions was expected.")
        array = stream.fill(np.empty(stream.shape, stream.dtype))
        stream.finish()
    return array
