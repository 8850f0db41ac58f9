"""Columns in uncompressed Arrow IPC files, memory-mapped on first use and checked as they are read.

The manifest gives each column's byte offset, so a damaged Arrow header cannot mislead the reader. A column of scalars
is checked by its CRC when a shard is first touched. A column of vectors is too large for that: each row has a sum of
its words beside it, which is checked at every read.
"""

import copy
import math
import threading
from pathlib import Path

import numpy as np
import pyarrow as pa

from phistore.errors import DamagedError
from phistore.featurestore.artifact import Artifact
from phistore.featurestore.files import crc32c, writing
from phistore.featurestore.places import Place
from phistore.spec import Array, Json


def _word(row_bytes: int) -> np.dtype[np.unsignedinteger]:
    return np.dtype(f"<u{math.gcd(row_bytes, 8)}")


def _row_checks(vectors: Array, rows: Array) -> Array:
    """The row number is part of the sum, so that zeroed or misplaced rows fail too."""
    words = vectors.view(_word(vectors.shape[1] * vectors.itemsize))
    checks: Array = np.add.reduce(words, axis=1, dtype=np.uint64) + rows.view(np.uint64) + np.uint64(1)
    return checks


def arrow_column(values: Array) -> pa.Array:
    flat = pa.array(values.reshape(-1))
    return flat if values.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, math.prod(values.shape[1:]))


def write_shard(path: Place, first_row: int, columns: dict[str, Array]) -> tuple[Json, Json]:
    """Write [rows] and [rows, width] arrays. Returns the shard's entry in the layout, and the file's."""
    rows = len(next(iter(columns.values())))
    arrays = {name: np.ascontiguousarray(values) for name, values in columns.items()}
    for name, values in list(arrays.items()):
        if values.ndim == 2:
            arrays[f"{name}_check"] = _row_checks(values, np.arange(first_row, first_row + rows))
    # Arrow packs booleans into bits, which cannot be gathered in place.
    batch = pa.record_batch({k: arrow_column(v.view(np.uint8) if v.dtype == bool else v) for k, v in arrays.items()})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, batch.schema) as writer:
        writer.write_batch(batch)
    data = sink.getvalue()
    with writing(path) as file:
        file.write(data)
    written = pa.ipc.open_file(data).get_batch(0)
    shard = {
        "file": path.name,
        "rows": rows,
        "types": {name: [values.dtype.name, *values.shape[1:]] for name, values in arrays.items()},
        "offsets": [written[name].buffers()[-1].address - data.address for name in arrays],
        "crc32c": [crc32c(values) for values in arrays.values()],
    }
    return shard, {"size": data.size, "crc32c": crc32c(np.frombuffer(data, np.uint8))}


def shard_set(shards: list[Json]) -> Json:
    """The layout of shards that follow one another and have the same columns."""
    return {
        "columns": [
            {"name": name, "dtype": dtype, "shape": shape} for name, (dtype, *shape) in shards[0]["types"].items()
        ],
        "shards": [{key: value for key, value in shard.items() if key != "types"} for shard in shards],
    }


class Shards:
    """One of an artifact's shard sets."""

    def __init__(self, artifact: Artifact, name: str) -> None:
        self.artifact = artifact
        self.columns: list[Json] = artifact.layout[name]["columns"]
        self.entries: list[Json] = artifact.layout[name]["shards"]
        self.starts = np.cumsum([0] + [entry["rows"] for entry in self.entries])
        self._maps: dict[int, pa.Buffer] = {}
        self.lock = threading.Lock()

    def __len__(self) -> int:
        return int(self.starts[-1])

    def __getitem__(self, name: str) -> "StoredColumn":
        return StoredColumn(self, name)

    def path(self, shard: int) -> Place:
        return self.artifact.folder / str(self.entries[shard]["file"])

    def mapped(self, shard: int) -> pa.Buffer:
        if shard not in self._maps:
            self._maps[shard] = self.artifact.locally(self.entries[shard]["file"], _map)
        return self._maps[shard]

    def unmapped(self) -> "Shards":
        """The same shards, with mappings of their own."""
        other = copy.copy(self)
        other._maps = {}
        return other


def _map(path: Path) -> pa.Buffer:
    """The buffer keeps the mapping alive without a descriptor, so thousands of shards can be open."""
    with pa.memory_map(str(path)) as file:
        return file.read_buffer()


class StoredColumn:
    def __init__(self, shards: Shards, name: str) -> None:
        self._shards, self._name = shards, name
        self._number = [column["name"] for column in shards.columns].index(name)
        self.dtype = np.dtype(shards.columns[self._number]["dtype"])
        self.row_shape = tuple(shards.columns[self._number]["shape"])
        self._row_bytes = self.dtype.itemsize * math.prod(self.row_shape)
        self._word = _word(self._row_bytes)
        self._checks = shards[f"{name}_check"] if self.row_shape else None
        self._addresses = np.zeros(len(shards.entries), np.int64)
        self._window: tuple[Array, Array, Array] = (np.zeros(len(shards.entries), bool), self._addresses, np.empty(0))

    def all(self) -> Array:
        return self.gather(np.arange(len(self._shards)))

    def gather(self, rows: Array) -> Array:
        """rows: [B] int64, each within range -> [B, *row_shape]."""
        if not len(rows):
            return np.empty((0, *self.row_shape), self.dtype)
        shard = self._shards.starts.searchsorted(rows, "right") - 1
        if self._shards.artifact.stays_local:
            return self._checked(rows, shard)
        # A mapped file holds its disk space, so what outgrows the cache is mapped one shard at a time.
        values = np.empty((len(rows), *self.row_shape), self.dtype)
        for number in np.unique(shard):
            inside = shard == number
            values[inside] = self._shards.unmapped()[self._name]._checked(rows[inside], shard[inside])
        return values

    def _checked(self, rows: Array, shard: Array) -> Array:
        values = self._read(rows, shard)
        if self._checks:
            wrong = _row_checks(values, rows) != self._checks._read(rows, shard)
            if wrong.any():
                cause = f"the checksum of row {rows[wrong][0]} does not match"
                raise DamagedError.of(self._shards.path(shard[wrong][0]), cause)
        return values

    def _read(self, rows: Array, shard: Array) -> Array:
        if not self._window[0][shard].all():
            self._open(np.unique(shard).tolist())
        _, origins, memory = self._window
        words: Array = memory[origins[shard] + rows * memory.shape[1]]
        return words.view(self.dtype).reshape(-1, *self.row_shape)

    def _open(self, wanted: list[int]) -> None:
        """Map shards, and lay one strided array over all of them, so that a gather is one NumPy call.

        Row i of that array starts i words after the lowest mapping. Most of its rows are not ours to read; `_read`
        computes only those that the bounds check below has shown to lie inside a file.
        """
        shards, size = self._shards, self._word.itemsize
        with shards.lock:
            for shard in wanted:
                if self._addresses[shard]:
                    continue
                entry, data = shards.entries[shard], shards.mapped(shard)
                offset, length = entry["offsets"][self._number], entry["rows"] * self._row_bytes
                if offset % 8 or not 0 <= offset < offset + length <= data.size:
                    raise DamagedError.of(shards.path(shard), f"column {self._name} lies outside it")
                scalars = not self.row_shape and not self._name.endswith("_check")
                if scalars and crc32c(np.frombuffer(data, np.uint8, length, offset)) != entry["crc32c"][self._number]:
                    raise DamagedError.of(shards.path(shard), f"the checksum of column {self._name} does not match")
                self._addresses[shard] = data.address + offset
            ready = self._addresses != 0
            low = int(self._addresses[ready].min())
            span = int((self._addresses + np.diff(shards.starts) * self._row_bytes)[ready].max()) - low
            width = self._row_bytes // size
            flat = np.frombuffer(pa.foreign_buffer(low, span), self._word)
            memory = np.lib.stride_tricks.sliding_window_view(flat, width)
            self._window = (ready, (self._addresses - low) // size - shards.starts[:-1] * width, memory)
