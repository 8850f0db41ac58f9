"""An object or a prefix in a bucket, with the part of pathlib's interface that stores and sources use."""

import contextlib
import io
import re
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any, Literal, NamedTuple, TypeVar
from urllib.parse import parse_qsl, urlencode

from phistore.errors import PhistoreError, require_choice
from phistore.featurestore.buckets import Service

_T = TypeVar("_T")
_REQUEST_BYTES = 8 << 20
_OPTIONS = ("endpoint_override", "scheme", "region", "anonymous")


class Status(NamedTuple):
    is_dir: bool
    st_size: int
    st_mtime_ns: int

    @classmethod
    def of(cls, info: Any) -> "Status":
        return cls(not info.is_file, info.size or 0, info.mtime_ns or 0)


@dataclass(frozen=True, order=True, repr=False)
class RemotePath:
    service: Service
    key: PurePosixPath
    """The bucket, and then the object's name."""
    listed: Status | None = field(default=None, compare=False)
    """What the listing that gave this path said of it, which saves a request for each file."""

    @classmethod
    def parse(cls, url: str) -> "RemotePath":
        scheme, _, rest = url.partition("://")
        if scheme not in ("s3", "gs"):
            raise PhistoreError(f"{scheme}:// URLs are not supported. Give a path, or an s3:// or gs:// URL.")
        key, *query = re.split(r"\?(?=\w+=)", rest, maxsplit=1)  # any other ? belongs to a glob
        options = dict(parse_qsl("".join(query)))
        # The URL is not repeated here: it may hold a secret.
        if re.match(r"[^/]*[:@]", key) or "@" in options.get("endpoint_override", "") or options.keys() - {*_OPTIONS}:
            raise PhistoreError(
                f"A {scheme}:// URL holds a bucket, a path, and the options {', '.join(_OPTIONS)}. "
                "Keys go in the environment, as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        require_choice("A URL's scheme", options.get("scheme", "https"), ("http", "https"))
        require_choice("A URL's anonymous", options.get("anonymous", "true"), ("true", "false"))
        if not key or key.startswith("/") or {".", ".."} & {*key.split("/")}:
            raise PhistoreError(f"{url} must name a bucket, and have no . or .. in its path.")
        return cls(Service(scheme, tuple(sorted(options.items()))), PurePosixPath(key))

    def __str__(self) -> str:
        query = urlencode(self.service.options, safe=":/")
        return f"{self.service.scheme}://{self.key}{'?' * bool(query)}{query}"

    def __repr__(self) -> str:
        return f"RemotePath({str(self)!r})"

    def __truediv__(self, name: str) -> "RemotePath":
        return RemotePath(self.service, self.key / name)

    @property
    def name(self) -> str:
        return self.key.name

    @property
    def stem(self) -> str:
        return self.key.stem

    @property
    def suffix(self) -> str:
        return self.key.suffix

    @property
    def parts(self) -> tuple[str, ...]:
        return self.key.parts

    @property
    def parent(self) -> "RemotePath":
        """A bucket is its own parent."""
        return RemotePath(self.service, self.key.parent if len(self.parts) > 1 else self.key)

    def with_name(self, name: str) -> "RemotePath":
        return self.parent / name

    # Looking

    def stat(self) -> Status:
        def request(filesystem: Any, key: str) -> Status:
            info = filesystem.get_file_info(key)
            if info.type.name == "NotFound":
                raise FileNotFoundError
            return Status.of(info)

        return self.listed or self._ask(request)

    def exists(self) -> bool:
        return self._is_dir() is not None

    def is_dir(self) -> bool:
        return self._is_dir() is True

    def is_file(self) -> bool:
        return self._is_dir() is False

    def _is_dir(self) -> bool | None:
        try:
            return self.stat().is_dir
        except FileNotFoundError:
            return None

    def iterdir(self) -> Iterator["RemotePath"]:
        from pyarrow import fs

        for info in self._ask(lambda files, key: files.get_file_info(fs.FileSelector(key, allow_not_found=True))):
            yield RemotePath(self.service, PurePosixPath(info.path), Status.of(info))

    def glob(self, pattern: str) -> Iterator["RemotePath"]:
        first, _, rest = pattern.partition("/")
        if first == "**":
            yield from self.glob(rest or "*")
        for child in self.iterdir():
            if first == "**" and child.is_dir():
                yield from child.glob(pattern)
            elif first != "**" and fnmatchcase(child.name, first):
                yield from (child.glob(rest) if child.is_dir() else ()) if rest else (child,)

    # Reading

    def open(self, mode: Literal["rb"], buffering: int = _REQUEST_BYTES) -> io.BufferedReader:
        return io.BufferedReader(_Ranges(self), buffering)

    def read_bytes(self) -> bytes:
        return bytes(self._ask(lambda files, key: files.open_input_stream(key, compression=None).read()))

    def download(self, target: Path) -> None:
        with self.open("rb") as source, target.open("wb") as file:
            shutil.copyfileobj(source, file, _REQUEST_BYTES)

    # Writing. An object appears whole or not at all.

    def upload(self, source: Path) -> None:
        import pyarrow

        with pyarrow.memory_map(str(source)) as file:
            self.write_bytes(file.read_buffer())

    def write_bytes(self, data: Any) -> None:
        def request(filesystem: Any, key: str) -> None:
            with filesystem.open_output_stream(key, compression=None) as stream:
                stream.write(data)

        # Leaving that block publishes what was written. Ctrl-C reaches only the main thread, so it cannot cut it short.
        thread = ThreadPoolExecutor(1)
        try:
            self._ask(lambda filesystem, key: thread.submit(request, filesystem, key).result())
        finally:
            thread.shutdown(wait=False)

    def copy_to(self, target: "RemotePath") -> None:
        self._ask(lambda files, key: files.copy_file(key, str(target.key)))

    def mkdir(self, parents: bool = False, exist_ok: bool = False) -> None:
        """Buckets have no folders to make."""

    def unlink(self, missing_ok: bool = False) -> None:
        try:
            self._ask(lambda files, key: files.delete_file(key))
        except FileNotFoundError:
            if not missing_ok:
                raise

    def remove_tree(self) -> None:
        if self.is_dir():
            with contextlib.suppress(FileNotFoundError):  # on GCS, Arrow ends by deleting a marker that we never write
                self._ask(lambda files, key: files.delete_dir(key))

    def _ask(self, request: Callable[[Any, str], _T]) -> _T:
        return self.service.ask(self, lambda filesystem: request(filesystem, str(self.key)))


class _Ranges(io.RawIOBase):
    """Each read is a request of its own, so an outage costs only that one."""

    def __init__(self, path: RemotePath) -> None:
        self._path, self._position = path, 0
        self._file = path._ask(lambda files, key: files.open_input_file(key))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = int(offset) + (0, self._position, self._file.size())[whence]
        return int(self._position)

    def readinto(self, buffer: Any) -> int:
        count = min(len(buffer), self._file.size() - self._position)
        data = self._path._ask(lambda *_: self._file.read_at(count, self._position)) if count > 0 else b""
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
