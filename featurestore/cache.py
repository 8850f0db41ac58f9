"""Local copies of a bucket's files: checked against the manifest, and dropped least recently used first."""

import contextlib
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from phistore.errors import DamagedError, PhistoreError
from phistore.featurestore.files import digest, measure
from phistore.featurestore.places import local_path
from phistore.featurestore.remote import RemotePath
from phistore.spec import Json

_T = TypeVar("_T")
_checked: set[Path] = set()
"""A copy may have rotted since an earlier process fetched it, so each process checks it once."""


def cache_folder() -> Path:
    import platformdirs

    folder = local_path(os.environ.get("PHISTORE_CACHE") or platformdirs.user_cache_path("phistore")) / "objects"
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    return folder


def cache_limit() -> int:
    text = os.environ.get("PHISTORE_CACHE_GB") or "20"
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return int(float(text) * 1e9)
    raise PhistoreError(f"PHISTORE_CACHE_GB is {text!r}; it must be a number above 0.")


def with_copy(source: RemotePath, entry: Json, opener: Callable[[Path], _T]) -> _T:
    """Open a sound copy. Once it is open, another process may drop it from the cache without harm."""
    from filelock import FileLock

    copy = cache_folder() / f"{digest(source.parts[-2:], entry)}.copy"
    if copy in _checked:
        with contextlib.suppress(FileNotFoundError):
            os.utime(copy)
            return opener(copy)
    with FileLock(copy.with_name("lock")):
        if not copy.exists() or measure(copy) != entry:
            _fetch(source, entry, copy)
        _checked.add(copy)
        os.utime(copy)
        return opener(copy)


def _fetch(source: RemotePath, entry: Json, copy: Path) -> None:
    room, partial = cache_limit() - entry["size"], copy.with_name("partial")
    if room < 0:
        raise PhistoreError(f"{source} has {entry['size']:,} bytes, more than the cache. Raise PHISTORE_CACHE_GB.")
    copy.unlink(missing_ok=True)
    for path in sorted(copy.parent.glob("*.copy"), key=lambda path: -path.stat().st_mtime_ns):
        room -= path.stat().st_size
        if room < 0:
            path.unlink()
    try:
        source.download(partial)
        if measure(partial) != entry:
            raise DamagedError.of(source, "its checksum does not match")
        partial.replace(copy)
    except FileNotFoundError:
        raise DamagedError.of(source, "it is missing") from None
    finally:
        partial.unlink(missing_ok=True)
