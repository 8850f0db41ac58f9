"""Running tasks as a Beam pipeline: Create(tasks) | Map(worker).

The pipeline is a straight line and its elements are descriptors, never frames. So no runner shuffles pixels, and
DaskRunner, which runs only one branch of a pipeline, can run it too.
"""

import contextlib
import io
import logging
import os
import pickle
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from phistore.errors import PhistoreError, require_range
from phistore.pipelines.tasks import Task, Worker

_failures: dict[Path, Exception] = {}
"""The first error of each job's local workers. Beam would hand it back reworded, and often as another type."""


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Beam:
    workers: int | None = None
    """Threads of the local runner; by default, one a core."""
    args: Sequence[str] = ()
    """Beam's own flags."""

    def __post_init__(self) -> None:
        require_range("--workers", self.workers, 1, 1024)
        if re.search(r"--runner[ =]\S*dataflow", " ".join(self.args), re.IGNORECASE):
            raise PhistoreError("Dataflow's workers cannot see a local store, so it cannot run this job.")
        if self.args:
            with _quiet():
                self._options(1)

    def __call__(self, worker: Worker, tasks: Sequence[Task]) -> None:
        with _quiet():
            import apache_beam as beam

            try:
                with beam.Pipeline(options=self._options(len(tasks))) as pipeline:
                    # As bytes, tasks pass Beam's type inference and every runner's coders untouched.
                    elements = pipeline | "Tasks" >> beam.Create([pickle.dumps(task) for task in tasks])
                    _ = elements | "Run" >> beam.Map(_run, worker)
            except Exception:
                if worker.running in _failures:
                    raise _failures.pop(worker.running) from None
                raise

    def _options(self, tasks: int) -> Any:
        from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions

        workers = min(self.workers or cores(), tasks)
        defaults = ["--direct_running_mode=in_memory", f"--direct_num_workers={workers}"]
        options = PipelineOptions([*defaults, *self.args])
        if self.args:
            _refuse_unknown(PipelineOptions, self.args)
        standard = options.view_as(StandardOptions)
        # DirectRunner first tries to download Prism, with no time-out.
        if (standard.runner or "direct").lower().removesuffix("runner") == "direct":
            standard.runner = "FnApiRunner"
        return options


def _run(task: bytes, worker: Any) -> int:
    try:
        return int(worker(pickle.loads(task)))
    except Exception as error:
        _failures.setdefault(worker.running, error)
        raise RuntimeError(str(error)) from error


def _refuse_unknown(options: Any, args: Sequence[str]) -> None:
    """Beam drops a misspelt flag with only a log line."""
    from apache_beam.runners.runner import create_runner

    try:
        with contextlib.redirect_stderr(io.StringIO()) as complaint:
            if runner := options(list(args)).get_all_options()["runner"]:
                create_runner(runner)  # imports the runner, which may add flags of its own
            known = options(list(args)).get_all_options()
    except SystemExit:
        raise PhistoreError(
            f"Beam refuses its flags: {complaint.getvalue().rpartition('error: ')[2].strip()}."
        ) from None
    except (ValueError, ImportError) as error:
        raise PhistoreError(f"Beam cannot make that runner: {error}") from None
    everything = options(list(args)).get_all_options(retain_unknown_options=True)
    if unknown := everything.keys() - known.keys():
        raise PhistoreError(f"Beam has no flag --{', --'.join(sorted(unknown))}.")


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Beam logs to the root logger too, and would add a handler to it."""
    root, logger, sink = logging.getLogger(), logging.getLogger("apache_beam"), logging.NullHandler()
    level = logger.level
    root.addHandler(sink)
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        root.removeHandler(sink)
        logger.setLevel(level)
