"""Resumable units of work. A task writes its own files and then a receipt, so running it twice does no harm."""

import contextlib
import shutil
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeAlias

from phistore.errors import PhistoreError
from phistore.featurestore.files import digest, measure, read_json, write_json
from phistore.progress import bar, note
from phistore.spec import Json

Advance: TypeAlias = Callable[[int], None]


class Task(Protocol):
    """A frozen dataclass whose repr tells it from any task with another result."""

    @property
    def steps(self) -> int: ...

    def run(self, work: Path, advance: Advance) -> Json:
        """Returns the receipt. Its "files" maps each path written, relative to `work`, to its size and checksum."""


class _StoppedError(Exception):
    pass


@dataclass(frozen=True)
class Worker:
    """Runs tasks, here or on another machine that sees the same folder.

    Tasks report progress in files under `running`. Removing that folder stops them all, even when the disk is full.
    """

    work: Path
    running: Path

    def __call__(self, task: Task) -> int:
        receipt, done, reported = _receipt_path(self.work, task), 0, time.monotonic()

        def advance(steps: int) -> None:
            nonlocal done, reported
            done += steps
            if time.monotonic() > reported + 0.2:
                reported = time.monotonic()
                self._report(receipt, done)

        try:
            self._report(receipt, 0)
            write_json(receipt, task.run(self.work, advance))
            self._report(receipt, task.steps)
        except _StoppedError:
            return 0
        except BaseException:
            shutil.rmtree(self.running, ignore_errors=True)
            raise
        return task.steps

    def _report(self, receipt: Path, done: int) -> None:
        try:
            (self.running / receipt.stem).write_text(str(done))
        except FileNotFoundError:
            raise _StoppedError from None


Executor: TypeAlias = Callable[[Worker, Sequence[Task]], None]


def in_this_thread(worker: Worker, tasks: Sequence[Task]) -> None:
    for task in tasks:
        worker(task)


def run_tasks(label: str, tasks: Sequence[Task], work: Path, execute: Executor) -> list[Json]:
    """Run the tasks that have no sound receipt, and return the receipts of all."""
    (work / "receipts").mkdir(exist_ok=True)
    todo = [task for task in tasks if not _is_done(work, task)]
    total = sum(task.steps for task in tasks)
    done = total - sum(task.steps for task in todo)
    if done:
        note(f"{label}: resuming, with {done:,} of {total:,} steps already done.")
    if todo:
        with _watched(label, work, total, done) as running:
            execute(Worker(work, running), sorted(todo, key=lambda task: -task.steps))
    try:
        return [read_json(_receipt_path(work, task)) for task in tasks]
    except FileNotFoundError:
        raise PhistoreError(f"The workers left no results in {work}. They must all see that folder.") from None


def out_files(receipts: Sequence[Json]) -> dict[str, Json]:
    """The files that belong in the artifact."""
    files = {name: entry for receipt in receipts for name, entry in receipt["files"].items()}
    return {name.removeprefix("out/"): entry for name, entry in files.items() if name.startswith("out/")}


def _receipt_path(work: Path, task: Task) -> Path:
    return work / "receipts" / f"{digest(repr(task))}.json"


def _is_done(work: Path, task: Task) -> bool:
    try:
        files = read_json(_receipt_path(work, task))["files"]
        return all(measure(work / name) == entry for name, entry in files.items())
    except (FileNotFoundError, PhistoreError):
        return False


@contextlib.contextmanager
def _watched(label: str, work: Path, total: int, done: int) -> Iterator[Path]:
    for stale in work.glob("running-*"):
        shutil.rmtree(stale, ignore_errors=True)
    running = work / f"running-{uuid.uuid4().hex}"
    running.mkdir()
    over = threading.Event()

    def watch() -> None:
        counts: dict[Path, int] = {}
        while not over.wait(0.2 + len(counts) / 2000):
            with contextlib.suppress(OSError):  # a failed task removed the folder
                for path in running.iterdir():
                    counts[path] = int(path.read_text() or counts.get(path, 0))
            progress.update(min(total, done + sum(counts.values())) - progress.n)

    with bar(label, total, "steps", done) as progress:
        thread = threading.Thread(target=watch, daemon=True)
        thread.start()
        try:
            yield running
        finally:
            over.set()
            thread.join()
            shutil.rmtree(running, ignore_errors=True)
        progress.update(total - progress.n)
