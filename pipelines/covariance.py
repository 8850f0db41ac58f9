"""The job that stores each action's covariance and each state's widths, which plans of any gamma or kappa then share.

It has two stages: the sums of phi phi^T, and then, under their Cholesky factors, the widths.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from phistore.errors import PhistoreError
from phistore.featurestore.artifact import Artifact
from phistore.featurestore.files import digest, measure, read_arrays, write_arrays
from phistore.featurestore.job import job
from phistore.featurestore.names import derived_name
from phistore.featurestore.places import Place
from phistore.featurestore.shards import Shards, shard_set, write_shard
from phistore.featurestore.spans import Spans
from phistore.featurestore.store import Store
from phistore.featurestore.table import Table
from phistore.models.geometry import Geometry, moments, widths
from phistore.models.policy import departure
from phistore.models.steps import BLOCK, make_records
from phistore.pipelines.materialize import shard_ranges
from phistore.pipelines.tasks import Advance, Executor, out_files, run_tasks
from phistore.spec import Array, Json

GEOMETRY = "geometry.npz"
_MOMENT_ROWS = 1 << 21
_GATHER = 4096


@dataclass(frozen=True)
class _Rows:
    """Positions [start, stop) among some spans of a table."""

    start: int
    stop: int
    table: Table = field(repr=False)
    spans: Spans = field(repr=False)
    """Only this task's own, so that tasks stay small."""

    def blocks(self, size: int) -> Iterator[Array]:
        for first in range(0, len(self.spans), size):
            yield self.spans.rows(np.arange(first, min(first + size, len(self.spans))))

    def phi(self, rows: Array) -> Array:
        return self.table.projection.expand(self.table.gatherer("embedding")(rows), self.table.features)


@dataclass(frozen=True)
class Moments(_Rows):
    action: int

    @property
    def steps(self) -> int:
        """Each action's task looks at all the rows, and works on its share."""
        return -(-(self.stop - self.start) // self.table.spec.actions)

    def run(self, work: Place, advance: Advance) -> Json:
        total, actions = np.zeros((self.table.features + 1,) * 2), self.table.spec.actions
        for rows in self.blocks(_GATHER * actions):
            own = rows[self.table.gatherer("action")(rows) == self.action]
            for first in range(0, len(own), _GATHER):
                total += moments(self.phi(own[first : first + _GATHER]))
            advance(len(rows) // actions)
        write_arrays(work / self.file, {"moments": total})
        return {"files": {self.file: measure(work / self.file)}}

    @property
    def file(self) -> str:
        return f"moments-{self.action}-{self.start}.npz"


@dataclass(frozen=True)
class Widths(_Rows):
    @property
    def steps(self) -> int:
        return self.stop - self.start

    def run(self, work: Place, advance: Advance) -> Json:
        whiteners, blocks = read_arrays(work / "out" / GEOMETRY, "whiteners")["whiteners"], []
        for rows in self.blocks(BLOCK):
            blocks.append(widths(self.phi(rows), whiteners))
            advance(len(rows))
        name = f"widths-{self.start:010d}.arrow"
        shard, file = write_shard(work / "out" / name, self.start, {"width": np.concatenate(blocks)})
        return {"files": {f"out/{name}": file}, "shard": shard}


def planning_rows(table: Table) -> tuple[Spans, Spans]:
    """The transitions among a view's rows, and those with each one's s'."""
    used = table.transitions().firsts
    if not len(used):
        raise PhistoreError(f"These rows of {table.artifact.ref} hold no transition to plan from.")
    return used, Spans(used.starts, used.stops + ~table.gatherer("terminated")(used.stops - 1))


def stored_widths(store: Store, table: Table, ridge: float, execute: Executor) -> Artifact:
    """Of a view's rows, on its columns of phi."""
    (used, states), whole = planning_rows(table), Table(table.artifact, features=table.features)
    config = {"features": table.features, "ridge": ridge}
    id = digest("widths", table.artifact.id, used.starts, used.stops, config)
    with job(store, "widths", derived_name(table.artifact.ref, "widths"), (table.artifact,), id) as this:
        if finished := this.adopt(id):
            return finished
        this.begin()
        parts = [(start, min(start + _MOMENT_ROWS, len(used))) for start in range(0, len(used), _MOMENT_ROWS)]
        sums = [[Moments(*part, whole, used.between(*part), a) for part in parts] for a in range(table.spec.actions)]
        run_tasks("lcb: covariances", [task for own in sums for task in own], this.work, execute)
        by_action = (np.asarray(sum(read_arrays(this.work / t.file)["moments"] for t in own)) for own in sums)
        write_arrays(this.out / GEOMETRY, vars(Geometry.of(by_action, ridge)))
        ranges = [shard[1:] for shard in shard_ranges(len(states), 4 * table.spec.actions)]
        tasks = [Widths(*shard, whole, states.between(*shard)) for shard in ranges]
        receipts = run_tasks("lcb: widths", tasks, this.work, execute)
        details = {"spec": table.spec.to_json(), "steps": len(states), "transitions": len(used)}
        layout = {"widths": shard_set([receipt["shard"] for receipt in receipts])}
        return this.publish(id, config, details, layout, out_files(receipts) | {GEOMETRY: measure(this.out / GEOMETRY)})


def records(table: Table, stored: Artifact, clone: Array, k: int) -> Iterator[Array]:
    """A view's rows as a planner reads them, with the first `k` columns of the embedding."""
    (used, states), width = planning_rows(table), Shards(stored, "widths")["width"]
    for start in range(0, len(states), BLOCK):
        places = np.arange(start, min(start + BLOCK, len(states)))
        rows = states.rows(places)
        embedding = table.gatherer("embedding")(rows)
        phi = table.projection.expand(embedding, table.features)
        columns = {name: table.gatherer(name)(rows) for name in ("action", "reward", "terminated")}
        yield make_records(
            phi, width.gather(places), departure(phi, clone), embedding[:, :k], used=used.contains(rows), **columns
        )
