"""A place is a local path or one in a bucket. This is the little that differs between the two."""

import contextlib
import glob
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

from phistore.errors import PhistoreError
from phistore.featurestore.remote import RemotePath

Place: TypeAlias = Path | RemotePath
PlaceLike: TypeAlias = str | os.PathLike[str] | RemotePath


def locate(value: PlaceLike) -> Place:
    if isinstance(value, RemotePath):
        return value
    return RemotePath.parse(os.fspath(value)) if "://" in os.fspath(value) else local_path(value)


def local_path(value: str | os.PathLike[str]) -> Path:
    if "://" in os.fspath(value):
        scheme = os.fspath(value).partition("://")[0]
        raise PhistoreError(f"Only stores and sources can be {scheme}:// URLs. Give a local path.")
    return Path(os.path.expanduser(value)).absolute()  # noqa: PTH111 (Path.expanduser fails on a folder named ~x)


def files_under(folder: Place) -> dict[str, Place]:
    """By their paths relative to `folder`."""
    paths: list[Place] = [path for path in folder.glob("**/*") if path.is_file()]
    return {"/".join(path.parts[len(folder.parts) :]): path for path in sorted(paths, key=str)}


def matching(folder: Place, pattern: str) -> list[Place]:
    """For a folder that other processes change. `Path.glob` fails if a subfolder goes while it is being searched."""
    if isinstance(folder, Path):
        return [folder / name for name in sorted(glob.glob(pattern, root_dir=folder))]  # noqa: PTH207
    return [*sorted(folder.glob(pattern))]


def remove_tree(folder: Place) -> None:
    """As far as that is possible: what stays behind is never read."""
    with contextlib.suppress(OSError):
        shutil.rmtree(folder, ignore_errors=True) if isinstance(folder, Path) else folder.remove_tree()


def move_file(source: Place, target: Place) -> None:
    """A bucket cannot rename, so there the source stays until its job's work is cleared."""
    if isinstance(source, Path) and isinstance(target, Path):
        source.replace(target)
    else:
        assert isinstance(source, RemotePath) and isinstance(target, RemotePath)
        source.copy_to(target)


def move_tree(source: Place, target: Place, last: str | None = None) -> None:
    """In one step on a disk. In a bucket it goes file by file, and `last` arrives only after all others."""
    if isinstance(source, Path):
        move_file(source, target)
    else:
        for name, path in sorted(files_under(source).items(), key=lambda item: item[0] == last):
            move_file(path, target / name)


def sync_folder(folder: Place) -> None:
    """Make the renames in a folder survive a power cut."""
    if isinstance(folder, Path):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextlib.contextmanager
def on_disk(place: Place) -> Iterator[Path]:
    """A file or a folder, for a library that reads only local ones."""
    if isinstance(place, Path):
        yield place
        return
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch, place.name)
        for name, path in files_under(place).items() if place.is_dir() else [("", place)]:
            assert isinstance(path, RemotePath)
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            path.download(copy / name)
        yield copy
