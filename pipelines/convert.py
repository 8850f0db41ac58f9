"""The `convert` job: sources in, a dataset out."""

import contextlib
import itertools
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass
from pathlib import Path

from phistore.errors import PhistoreError
from phistore.featurestore.artifact import Artifact
from phistore.featurestore.files import digest
from phistore.featurestore.job import job
from phistore.featurestore.places import Place
from phistore.featurestore.store import Store
from phistore.pipelines.assembly import Assembly
from phistore.pipelines.choice import Choice
from phistore.pipelines.chunker import Chunker
from phistore.pipelines.convert_tasks import PartToChunks, write_seams
from phistore.pipelines.sources.source import InputFile, Part, Placed, Plan, Request, Source
from phistore.pipelines.tasks import Executor, out_files, run_tasks
from phistore.spec import Json, Spec

_COLUMN_BYTES = 15


@dataclass(frozen=True)
class Conversion:
    name: str
    sources: Sequence[Source]
    choice: Choice
    rewards: str
    declared: Json
    """What the user said of the data, where it can change the result."""

    def run(self, store: Store, execute: Executor) -> Artifact:
        config = {key: value for key, value in asdict(self.choice).items() if value is not None}
        files = [source.files() for source in self.sources]
        places = [str(paths[0].parent) for paths in files if paths]
        stamp = [astuple(InputFile.of(path)) for paths in files for path in paths or ()]
        origin = self.sources[0].environment or "an unnamed environment"
        inputs = (places, origin, config, self.rewards, self.declared)
        with job(store, "dataset", self.name, (), inputs, origin, stamp) as this:
            if None not in files and (finished := this.finished()):
                return finished
            this.begin()
            placed, plan = self._plan(this.work, skip_missing=False)
            if plan is None:
                raise PhistoreError(f"{', '.join(places) or 'The iterable'} holds no steps to convert.")
            tasks = [PartToChunks(number, plan.spec, part) for number, part in enumerate(plan.parts)]
            receipts = run_tasks(f"convert {self.name}", tasks, this.work, execute)
            receipts.append(write_seams(this.work, len(tasks), plan.spec))
            assembly = Assembly(this.work)
            content = assembly.build(len(receipts), placed, plan.checkpoints)
            details = {
                "spec": plan.spec.to_json(),
                "steps": placed[-1].row + placed[-1].steps,
                "episodes": len(placed),
                "sources": plan.facts["sources"],
                "rows_without_history": [
                    row
                    for p in placed
                    if not p.episode.has_start
                    for row in range(p.row, p.row + min(p.steps, plan.spec.stack - 1 - p.skip))
                ],
            }
            id = digest("dataset", details["spec"], config, content)
            return this.publish(id, config, details, assembly.layout, out_files(receipts) | assembly.files)

    def dry_run(self) -> Json:
        with tempfile.TemporaryDirectory() as scratch:
            placed, plan = self._plan(Path(scratch), skip_missing=True)
            steps = sum(p.steps for p in placed)
            request = self._request(Path(scratch), skip_missing=True)
            return {
                "name": self.name,
                "environment": self.sources[0].environment,
                "steps": steps,
                "episodes": len(placed),
                "bytes_to_read": sum(f.size for f in {f for part in plan.parts for f in part.files}) if plan else 0,
                "bytes_to_write": round(steps * _bytes_a_step(plan.parts, plan.spec)) if plan else 0,
                "missing": [str(path) for source in self.sources for path in source.missing(request)],
            }

    def _request(self, scratch: Place, skip_missing: bool) -> Request:
        return Request(scratch, self.choice.checkpoints, self.rewards, self.choice.last is not None, skip_missing)

    def _plan(self, scratch: Place, skip_missing: bool) -> tuple[list[Placed], Plan | None]:
        request = self._request(scratch, skip_missing)
        chosen = [pair for pair in zip(self.sources, self.choice.place(self.sources, request), strict=True) if pair[1]]
        plans = [source.plan(placed, request) for source, placed in chosen]
        if not plans:
            return [], None
        if odd := next((plan.spec for plan in plans if plan.spec != plans[0].spec), None):
            raise PhistoreError(
                f"{self.name} would mix {plans[0].spec.describe()} with {odd.describe()}, or their protocols differ. "
                "Convert them separately."
            )
        facts = [{"run": source.run, **plan.facts} for (source, _), plan in zip(chosen, plans, strict=True)]
        parts = [part for plan in plans for part in plan.parts]
        checkpoints = [
            number
            for (_, placed), plan in zip(chosen, plans, strict=True)
            for number in plan.checkpoints or [-1] * len(placed)
        ]
        return [p for _, placed in chosen for p in placed], Plan(plans[0].spec, parts, {"sources": facts}, checkpoints)


def _bytes_a_step(parts: Sequence[Part], spec: Spec) -> float:
    """An estimate, from the first chunks of the first, middle and last parts."""
    size = steps = 0
    for index in {0, len(parts) // 2, len(parts) - 1}:
        chunker = Chunker(spec)
        with contextlib.closing(parts[index].read()) as pieces:
            for chunk in itertools.islice((chunk for piece in pieces for chunk in chunker.add(piece)), 24):
                size, steps = size + len(chunk.encode()), steps + len(chunk.action)
    return size / max(1, steps) + _COLUMN_BYTES
