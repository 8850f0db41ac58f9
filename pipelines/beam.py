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
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from phistore.errors import HandedOver, PhistoreError, require_range
from phistore.pipelines import failures
from phistore.pipelines.tasks import Task, Worker, in_this_thread
from phistore.progress import note

_DASK = "apache_beam.runners.dask.dask_runner.DaskRunner"
_DATAFLOW_NEEDS = ("project", "region", "temp_location")
"""Without these Beam asks gcloud or Google for a default. Workers also need an image that has phistore."""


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
        if self.args:
            with _quiet():
                self._options(1)

    def __call__(self, worker: Worker, tasks: Sequence[Task]) -> None:
        if len(tasks) == 1 and not self.args:  # there is nothing to share out, and Beam takes a second to start
            in_this_thread(worker, tasks)
            return
        with _quiet():
            import apache_beam as beam

            runner, options = self._options(len(tasks))
            flags = options.get_all_options() if runner == "dataflow" else {}
            if flags and not flags.get("dry_run") and isinstance(worker.work, Path):
                raise PhistoreError("Dataflow's workers cannot see a local store. Give --store a gs:// URL.")
            unattended = flags.get("template_location") or flags.get("dry_run")
            pipeline = beam.Pipeline(options=options)
            # As bytes, tasks pass Beam's type inference and every runner's coders untouched.
            elements = pipeline | "Tasks" >> beam.Create([pickle.dumps(task) for task in tasks])
            _ = elements | "Run" >> beam.Map(_run, replace(worker, running=None) if unattended else worker)
            try:
                result = pipeline.run()
                if not unattended:
                    _wait(runner, result)
            except Exception as error:
                if known := failures.recover(error):
                    raise known from None
                if runner == "fnapi":
                    raise
                cause = str(error).strip().rpartition("\n")[2] or type(error).__name__
                raise ConnectionError(f"The job failed on {runner.title()}: {cause.rstrip('.')}") from error
        if flags.get("dry_run"):
            raise HandedOver(f"The job's graph is valid, with {len(tasks):,} tasks. Nothing was run.")
        if unattended:
            raise HandedOver("The job is with Dataflow. Once it is done, run the same command without Beam's flags.")

    def _options(self, tasks: int) -> tuple[str, Any]:
        """The runner's short name, and the user's flags after those that it needs."""
        from apache_beam.options.pipeline_options import PipelineOptions

        # Beam has no short name for DaskRunner.
        args = [re.sub(r"(?i)^(--runner=)?dask(runner)?$", rf"\1{_DASK}", arg) for arg in self.args]
        given = _known_flags(args) if args else {}
        runner = (given.get("runner") or "direct").rpartition(".")[2].lower().removesuffix("runner")
        needed = ["--direct_running_mode=in_memory", f"--direct_num_workers={min(self.workers or cores(), tasks)}"]
        if runner == "direct":  # it first tries to download Prism, with no time-out
            return "fnapi", PipelineOptions([*needed, *args, "--runner=FnApiRunner"])
        if runner == "dask":
            if not (given["address"] or given["scheduler_file"]):
                raise PhistoreError("DaskRunner needs --dask_client_address HOST:PORT, the address of a scheduler.")
            # By default 128 tasks would go to one worker, as one piece of work.
            needed = ["--dask_connection_timeout=10", *["--dask_partition_size=1"] * (not given["npartitions"])]
        elif runner == "dataflow":
            names = _DATAFLOW_NEEDS if given.get("dry_run") else (*_DATAFLOW_NEEDS, "sdk_container_image")
            if missing := [f"--{name}" for name in names if not given[name]]:
                raise PhistoreError(f"DataflowRunner needs {', '.join(missing)}. See docs/cluster.md.")
            # A task keeps two threads busy, and Dataflow would otherwise start 12 for each core.
            needed = ["--sdk_location=container", "--number_of_worker_harness_threads=1"]
            needed += ["--no_auth"] * bool(given.get("dry_run"))
        return runner, PipelineOptions([*needed, *args])


def _run(task: bytes, worker: Any) -> int:
    with failures.marked():
        return int(worker(pickle.loads(task)))


def _wait(runner: str, result: Any) -> None:
    if runner == "dask":
        with result.client as client:  # Beam leaves it open
            if not client.nthreads():
                note("The Dask scheduler has no workers yet; waiting for one.")
            result.wait_until_finish()
        return
    try:
        result.wait_until_finish()
    except KeyboardInterrupt:
        if runner == "dataflow":  # or its machines would run on, at the user's cost
            result.cancel()
        raise


def _known_flags(args: Sequence[str]) -> dict[str, Any]:
    """Beam would drop a misspelt flag with only a log line."""
    from apache_beam.options.pipeline_options import PipelineOptions
    from apache_beam.runners.runner import create_runner

    try:
        with contextlib.redirect_stderr(io.StringIO()) as complaint:
            if runner := PipelineOptions(list(args)).get_all_options()["runner"]:
                create_runner(runner)  # imports the runner, which may add flags of its own
            known: dict[str, Any] = PipelineOptions(list(args)).get_all_options()
    except SystemExit:
        raise PhistoreError(
            f"Beam refuses its flags: {complaint.getvalue().rpartition('error: ')[2].strip()}."
        ) from None
    except (ValueError, ImportError, AttributeError) as error:
        raise PhistoreError(
            f"Beam cannot make that runner: {str(error).rstrip('.')}. "
            "Dask needs the extra [dask], and Dataflow [dataflow]."
        ) from None
    everything = PipelineOptions(list(args)).get_all_options(retain_unknown_options=True)
    if unknown := everything.keys() - known.keys():
        raise PhistoreError(f"Beam has no flag --{', --'.join(sorted(unknown))}.")
    return known


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Beam logs to the root logger too, and would add a handler to it."""
    root, logger, sink = logging.getLogger(), logging.getLogger("apache_beam"), logging.NullHandler()
    level = logger.level
    root.addHandler(sink)
    logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            yield
    finally:
        root.removeHandler(sink)
        logger.setLevel(level)
