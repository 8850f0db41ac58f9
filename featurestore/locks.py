"""One writer at a time: by a file lock on a disk, and by a lease in a bucket."""

import collections
import contextlib
import random
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from phistore.featurestore.remote import RemotePath
from phistore.featurestore.store import Store
from phistore.progress import note

_RENEW_SECONDS = 3
_LOOKS = 30
"""A lease that is unchanged after this many looks, half a second apart, is a dead process's. Counting looks and not
seconds needs no common clock, and an outage ages no lease."""


@contextlib.contextmanager
def locked(store: Store, name: str | None = None) -> Iterator[None]:
    """Hold a name for a whole job or, without one, the store for a moment. A killed process's lock ends with it."""

    def waiting() -> None:
        if name:
            note(f"Another job is writing {name}; waiting for it.")

    place = store.root / "locks" / f"{(name or '_store').replace(':', '+')}.lock"
    with _file_lock(place, waiting) if isinstance(place, Path) else _lease(place, waiting):
        yield


@contextlib.contextmanager
def _file_lock(path: Path, waiting: Callable[[], None]) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        waiting()
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def _lease(folder: RemotePath, waiting: Callable[[], None]) -> Iterator[None]:
    """Write a claim, then list the claims. Of two writers at least one sees the other's, and stands back."""
    mine, over = folder / uuid.uuid4().hex, threading.Event()

    def renew() -> None:
        while not over.wait(_RENEW_SECONDS):
            with contextlib.suppress(OSError):  # the job meets the same fault, and reports it
                mine.write_bytes(b"held")

    looks = collections.Counter[tuple[RemotePath, int]]()
    while True:
        mine.write_bytes(b"held")
        others = [(path, path.stat().st_mtime_ns) for path in folder.iterdir() if path != mine]
        if not others:
            break
        mine.unlink(missing_ok=True)
        if not looks:
            waiting()
        looks.update(others)
        for other in others:
            if looks[other] > _LOOKS:
                other[0].unlink(missing_ok=True)
        time.sleep(random.SystemRandom().uniform(0.3, 0.7))
    thread = threading.Thread(target=renew, daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join(_RENEW_SECONDS)
        with contextlib.suppress(OSError):
            mine.unlink(missing_ok=True)
