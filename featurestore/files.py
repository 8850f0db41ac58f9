"""Files that are whole or absent, and the checksums that prove it."""

import contextlib
import hashlib
import io
import json
import os
import re
import tempfile
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import google_crc32c
import numpy as np

from phistore.errors import DamagedError, PhistoreError
from phistore.featurestore.places import Place
from phistore.spec import Array, Json

FORMAT = 1
_MAX_JSON_BYTES = 64 << 20
_SEAL = re.compile(rb'\{"format": (\d{1,9}), "crc32c": (\d{1,10}),')


def crc32c(data: bytes | Array, start: int = 0) -> int:
    return int(google_crc32c.extend(start, data))


def digest(*parts: Any) -> str:
    """An id of 128 bits for arrays and JSON values."""
    sha = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            sha.update(f"{part.dtype.str}{part.shape}".encode())
            sha.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            sha.update(json.dumps(part, sort_keys=True, default=_plain).encode() + b"\n")
    return sha.hexdigest()[:32]


def _plain(value: np.generic) -> Any:
    return value.item()


@contextlib.contextmanager
def writing(path: Place) -> Iterator[BinaryIO]:
    """The file appears under its name only once all of it is on the disk, or in the bucket."""
    if not isinstance(path, Path):
        with tempfile.TemporaryDirectory() as scratch:
            with Path(scratch, path.name).open("wb", buffering=1 << 20) as file:
                yield file
            path.upload(Path(file.name))
        return
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb", buffering=1 << 20) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.filename in (None, str(partial)):
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def measure(path: Place, advance: Callable[[int], object] = int) -> Json:
    """A file's entry in a manifest."""
    size = crc = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            size, crc = size + len(block), crc32c(block, crc)
            advance(len(block))
    return {"size": size, "crc32c": crc}


def write_json(path: Place, value: Json) -> None:
    """Write JSON whose first line holds the format version and the checksum of all later lines."""
    body = json.dumps(value, indent=1, allow_nan=False, default=_plain).encode()[2:] + b"\n"
    with writing(path) as file:
        file.write(b'{"format": %d, "crc32c": %d,\n' % (FORMAT, crc32c(body)) + body)


def read_json(path: Place) -> Json:
    """Read what `write_json` wrote."""
    if path.stat().st_size > _MAX_JSON_BYTES:
        raise DamagedError.of(path, f"it is larger than {_MAX_JSON_BYTES >> 20} MiB")
    text = path.read_bytes()
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        raise DamagedError.of(path, "it is not JSON") from None
    # The version is judged first, since a later format may be sealed another way.
    version = value.get("format") if isinstance(value, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise PhistoreError(f"{path} has format version {version}, and this phistore reads {FORMAT}. Upgrade phistore.")
    first, _, body = text.partition(b"\n")
    seal = _SEAL.fullmatch(first)
    if not seal or version != FORMAT or int(seal[2]) != crc32c(body):
        raise DamagedError.of(path, "its checksum does not match")
    return {key: item for key, item in value.items() if key not in ("format", "crc32c")}


def write_arrays(path: Place, arrays: dict[str, Any]) -> None:
    with writing(path) as file:
        np.savez(file, **arrays)


def read_arrays(source: Place | bytes, *names: str) -> dict[str, Array]:
    """The named arrays of an .npz file or of its bytes, or all of them."""
    file = (
        source if isinstance(source, Path) else io.BytesIO(source if isinstance(source, bytes) else source.read_bytes())
    )
    with np.load(file, allow_pickle=False) as archive:
        return {name: archive[name] for name in names or archive}
