"""Resumable units of work. A task writes its own files and then a receipt, so running it twice does no harm."""

import contextlib
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeAlias

from phistore.errors import PhistoreError
from phistore.featurestore.files import digest, measure, read_json, write_json
from phistore.featurestore.places import Place, remove_tree
from phistore.progress import bar, note
from phistore.spec import Json

Advance: TypeAlias = Callable[[int], None]
_WANTED = "wanted"


class Task(Protocol):
    """A frozen dataclass whose repr tells it from any task with another result."""

    @property
    def steps(self) -> int: ...

    def run(self, work: Place, advance: Advance) -> Json:
        """Returns the receipt. Its "files" maps each path written, relative to `work`, to its size and checksum."""


class _StoppedError(Exception):
    pass


@dataclass(frozen=True)
class Worker:
    """Runs tasks, here or on another machine that sees the same store.

    Tasks report progress in files under `running`. Removing that folder stops them all, even when the disk is full.
    """

    work: Place
    running: Place | None
    """None where no one waits for the job."""

    def __call__(self, task: Task) -> int:
        receipt, done, reported = _receipt_path(self.work, task), 0, time.monotonic()

        def advance(steps: int) -> None:
            nonlocal done, reported
            done += steps
            if time.monotonic() > reported + _interval(self.work):
                self._report(receipt, done)
                reported = time.monotonic()

        try:
            self._report(receipt, 0)
            if not _is_done(self.work, task):  # a runner may give a finished task out again
                write_json(receipt, task.run(self.work, advance))
            self._report(receipt, task.steps)
        except _StoppedError:
            return 0
        except Exception:
            if self.running:
                remove_tree(self.running)
            raise
        return task.steps

    def _report(self, receipt: Place, done: int) -> None:
        if self.running:
            try:
                (self.running / _WANTED).stat()
                (self.running / receipt.stem).write_bytes(b"%d" % done)
            except FileNotFoundError:
                raise _StoppedError from None


Executor: TypeAlias = Callable[[Worker, Sequence[Task]], None]


def in_this_thread(worker: Worker, tasks: Sequence[Task]) -> None:
    for task in tasks:
        worker(task)


def run_tasks(label: str, tasks: Sequence[Task], work: Place, execute: Executor) -> list[Json]:
    """Run the tasks that have no sound receipt, and return the receipts of all."""
    (work / "receipts").mkdir(exist_ok=True)
    todo = [task for task in tasks if not _is_done(work, task)]
    total = sum(task.steps for task in tasks)
    done = total - sum(task.steps for task in todo)
    if done:
        note(f"{label}: resuming, with {done:,} of {total:,} steps already done.")
    if todo:
        with _watched(label, work, todo, done) as running:
            execute(Worker(work, running), sorted(todo, key=lambda task: -task.steps))
    try:
        return [read_json(_receipt_path(work, task)) for task in tasks]
    except FileNotFoundError:
        raise PhistoreError(f"The workers left no results in {work}. They must all see that folder.") from None


def out_files(receipts: Sequence[Json]) -> dict[str, Json]:
    """The files that belong in the artifact."""
    files = {name: entry for receipt in receipts for name, entry in receipt["files"].items()}
    return {name.removeprefix("out/"): entry for name, entry in files.items() if name.startswith("out/")}


def _interval(work: Place) -> float:
    """Seconds between reports of progress. In a bucket each one is a request."""
    return 0.2 if isinstance(work, Path) else 3


def _receipt_path(work: Place, task: Task) -> Place:
    return work / "receipts" / f"{digest(repr(task))}.json"


def _is_done(work: Place, task: Task) -> bool:
    try:
        files = read_json(_receipt_path(work, task))["files"]
        return all(measure(work / name) == entry for name, entry in files.items())
    except (FileNotFoundError, PhistoreError):
        return False


@contextlib.contextmanager
def _watched(label: str, work: Place, todo: Sequence[Task], done: int) -> Iterator[Place]:
    for stale in [*work.glob("running-*")]:
        remove_tree(stale)
    running = work / f"running-{uuid.uuid4().hex}"
    running.mkdir()
    (running / _WANTED).write_bytes(b"")
    steps = {_receipt_path(work, task).stem: task.steps for task in todo}
    total, over = done + sum(steps.values()), threading.Event()

    def watch() -> None:
        counts: dict[str, int] = {}
        while not over.wait(_interval(work) + len(counts) / 2000):
            with contextlib.suppress(OSError):  # a failed task removed the folder
                for path in running.iterdir():
                    if counts.get(path.name, 0) < steps.get(path.name, 0):
                        counts[path.name] = int(path.read_bytes() or counts.get(path.name, 0))
            progress.update(min(total, done + sum(counts.values())) - progress.n)

    with bar(label, total, "steps", done) as progress:
        thread = threading.Thread(target=watch, daemon=True)
        thread.start()
        try:
            yield running
        finally:
            over.set()
            thread.join()
            remove_tree(running)
        progress.update(total - progress.n)
