"""The `materialize` job: the embedding of every state, and for the expanded layout phi itself."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from phistore.errors import PhistoreError
from phistore.featurestore.artifact import MANIFEST, Artifact
from phistore.featurestore.dataset import Dataset
from phistore.featurestore.files import digest, write_json
from phistore.featurestore.fourier import Projection
from phistore.featurestore.job import Job, job
from phistore.featurestore.locks import locked
from phistore.featurestore.names import split
from phistore.featurestore.places import Place, move_file, sync_folder
from phistore.featurestore.rows import STEP_COLUMNS
from phistore.featurestore.shards import shard_set, write_shard
from phistore.featurestore.store import Store
from phistore.featurestore.table import INT8_SCALE, Table
from phistore.models.encoder import Network
from phistore.pipelines.tasks import Advance, Executor, out_files, run_tasks
from phistore.spec import Array, Json

_SHARD_BYTES = 64 << 20
_MIN_SHARDS = 8
"""Even a small table is cut into some shards, so that a crash costs only part of the work."""


def shard_ranges(rows: int, row_bytes: int) -> list[tuple[int, int, int]]:
    """(number, start, stop). They depend only on the table's shape, and so do the bytes written."""
    size = max(1, min(_SHARD_BYTES // row_bytes, 1 << 16, max(1024, -(-rows // _MIN_SHARDS))))
    return [(number, start, min(start + size, rows)) for number, start in enumerate(range(0, rows, size))]


@dataclass(frozen=True)
class Embed:
    """Writes rows [start, stop) of a table."""

    number: int
    start: int
    stop: int
    dataset: Artifact = field(repr=False)
    outputs: Callable[[Dataset, int, int], Iterator[Array]] = field(repr=False)
    """f of those rows, in blocks [B, k]."""
    projection: Callable[[], Projection] = field(repr=False)

    @property
    def steps(self) -> int:
        return self.stop - self.start

    def run(self, work: Place, advance: Advance) -> Json:
        dataset, projection = Dataset(self.dataset), self.projection()
        embedding, filled = np.empty((self.steps, len(projection.mean)), np.float16), 0
        for block in self.outputs(dataset, self.start, self.stop):
            if not np.isfinite(block).all():
                row = self.start + filled + np.isfinite(block).all(axis=1).argmin()
                raise PhistoreError(f"The encoder gave NaN or infinity for row {row} of {self.dataset.ref}.")
            embedding[filled : filled + len(block)] = projection.standardise(block)
            filled += len(block)
            advance(len(block))
        assert filled == self.steps
        columns = {name: dataset.column(name)[self.start : self.stop] for name in STEP_COLUMNS}
        return _write(work, f"steps-{self.number:05d}.arrow", self.start, {"embedding": embedding, **columns})


@dataclass(frozen=True)
class Expand:
    """Writes phi for rows [start, stop) of a finished table."""

    number: int
    start: int
    stop: int
    table: Artifact = field(repr=False)

    @property
    def steps(self) -> int:
        return self.stop - self.start

    def run(self, work: Place, advance: Advance) -> Json:
        table = Table(self.table)
        phi = np.empty((self.steps, table.features), np.int8)
        for first in range(0, self.steps, 512):
            block = table.phi[self.start + first : min(self.start + first + 512, self.stop)]
            phi[first : first + len(block)] = np.rint(np.multiply(block, INT8_SCALE, out=block), out=block)
            advance(len(block))
        return _write(work, f"phi-{self.number:05d}.arrow", self.start, {"phi": phi})


def _write(work: Place, name: str, first_row: int, columns: dict[str, Array]) -> Json:
    shard, file = write_shard(work / "out" / name, first_row, columns)
    return {"files": {f"out/{name}": file}, "shard": shard}


@dataclass(frozen=True)
class _Stored:
    """An encoder from the store. Workers load it themselves, so a task stays small."""

    encoder: Artifact

    def outputs(self, dataset: Dataset, start: int, stop: int) -> Iterator[Array]:
        return Network.of(self.encoder).runs(dataset.runs(start, stop))

    def projection(self) -> Projection:
        return Projection.load(self.encoder)


def table_name(dataset: Artifact, encoder: str) -> str:
    return f"{split(dataset.ref)[0]}:{split(encoder)[0]}"


def check_fit(dataset: Artifact, encoder: Artifact) -> None:
    """An encoder can serve another dataset than its own, if that is of the same environment."""
    if dataset.spec.describe() != encoder.spec.describe():
        raise PhistoreError(
            f"{encoder.ref} was made for {encoder.spec.describe()}, and {dataset.ref} is {dataset.spec.describe()}."
        )


def materialize_table(store: Store, dataset: Artifact, encoder: Artifact, execute: Executor) -> Artifact:
    check_fit(dataset, encoder)
    with job(store, "table", table_name(dataset, encoder.ref), (dataset, encoder), "embedding") as this:
        if finished := this.finished() or this.adopt(table_id(dataset, encoder)):
            return finished
        Network.of(encoder)  # in this thread, before the workers start, and before anything is written
        this.begin()
        stored = _Stored(encoder)
        ranges = shard_ranges(dataset.details["steps"], 2 * encoder.details["embedding"])
        tasks = [Embed(*shard, dataset, stored.outputs, stored.projection) for shard in ranges]
        return publish_table(this, run_tasks(f"materialize {this.name}", tasks, this.work, execute))


def table_id(dataset: Artifact, encoder: Artifact) -> str:
    return digest("table", dataset.id, encoder.id)


def publish_table(this: Job, receipts: list[Json]) -> Artifact:
    dataset, encoder = this.parents
    details = {
        **{key: dataset.details[key] for key in ("spec", "steps")},
        **{key: encoder.details[key] for key in ("embedding", "features")},
    }
    layout = {"steps": shard_set([receipt["shard"] for receipt in receipts])}
    return this.publish(table_id(dataset, encoder), {}, details, layout, out_files(receipts))


def set_layout(store: Store, table: Artifact, layout: str, execute: Executor) -> Artifact:
    """Add or drop the shards of phi. The table keeps its id, and its manifest changes in one step."""
    parents = tuple(store.artifact(ref) for ref in table.ref.split(":"))
    with job(store, "table", split(table.ref)[0], parents, "phi") as this:
        table = store.artifact(table.ref)
        if layout == "expanded" and "phi" not in table.layout:
            this.begin()
            ranges = shard_ranges(table.details["steps"], table.details["features"])
            receipts = run_tasks(f"expand {this.name}", [Expand(*shard, table) for shard in ranges], this.work, execute)
            files = out_files(receipts)
            phi = shard_set([receipt["shard"] for receipt in receipts])
            table = replace(table, layout={**table.layout, "phi": phi}, files={**table.files, **files})
            with locked(store):
                for name in files:
                    move_file(this.out / name, table.folder / name)
                sync_folder(table.folder)
                write_json(table.folder / MANIFEST, table.manifest())
        elif layout == "compact":
            files = {name: entry for name, entry in table.files.items() if not name.startswith("phi-")}
            if files != table.files:
                table = replace(table, layout={"steps": table.layout["steps"]}, files=files)
                write_json(table.folder / MANIFEST, table.manifest())
            for path in table.folder.glob("phi-*.arrow"):
                path.unlink()
        this.clear()
    return table
