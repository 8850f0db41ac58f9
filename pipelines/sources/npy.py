"""Streaming one gzipped .npy file, row by row."""

import contextlib
import math
import tokenize
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from zlib_ng import gzip_ng, zlib_ng

from phistore.errors import PhistoreError
from phistore.featurestore.places import Place
from phistore.spec import Array

MAX_ROWS = 20_000_000
_MAX_DEFLATE_RATIO = 1032


@contextlib.contextmanager
def gzip_errors(path: str | Place) -> Iterator[None]:
    try:
        yield
    except EOFError:
        raise PhistoreError(f"{path} is cut short. Copy or download it again.") from None
    except (gzip_ng.BadGzipFile, zlib_ng.error) as error:
        raise PhistoreError(f"{path} is corrupt ({error}). Copy or download it again.") from None


class NpyStream:
    def __init__(self, path: Place, file: Any) -> None:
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

    def read(self, shape: tuple[int, ...]) -> Array:
        size = math.prod(shape) * self.dtype.itemsize
        data = self._file.read(size)
        if len(data) != size:
            raise EOFError
        return np.frombuffer(data, self.dtype).reshape(shape)

    def blocks(self, start: int, stop: int) -> Iterator[tuple[int, Array]]:
        """Rows [start, stop), a few MB at a time, each block with its first row. `start` may not go backwards."""
        rows = max(1, (4 << 20) // (math.prod(self.shape[1:]) * self.dtype.itemsize))
        while self._row < stop:
            first = self._row
            self._row = min(first + rows, start if first < start else stop)
            block = self.read((self._row - first, *self.shape[1:]))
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
def open_npy(path: Place) -> Iterator[NpyStream]:
    with path.open("rb") as raw, gzip_errors(path), gzip_ng.GzipNGFile(fileobj=raw, mode="rb") as file:
        yield NpyStream(path, file)


def load_npy(path: Place, ndim: int) -> Array:
    with open_npy(path) as stream:
        if len(stream.shape) != ndim:
            raise PhistoreError(f"{path} has shape {stream.shape}, and an array of {ndim} dimensions was expected.")
        array = stream.read(stream.shape)
        stream.finish()
    return array
