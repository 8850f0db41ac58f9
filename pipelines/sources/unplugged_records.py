"""One file of RL Unplugged episodes, in its own two schemas or as TFDS prepares them."""

import contextlib
import itertools
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import deflate
import numpy as np
from zlib_ng import gzip_ng

from phistore.envs.games import FRAME_SHAPE
from phistore.errors import PhistoreError
from phistore.featurestore import records
from phistore.featurestore.places import Place
from phistore.pipelines.sources.npy import gzip_errors
from phistore.spec import Array

_GZIP = b"\x1f\x8b\x08"
_PNG_HEADER = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">IIBB", *FRAME_SHAPE, 8, 0)
_SUB = 1
"""The PNG filter that stores each pixel less the one on its left."""


@dataclass(frozen=True)
class Record:
    schema: str
    """"episodes" (2021), "ordered" or "tfds"."""
    pngs: Sequence[bytes]
    action: Array
    reward: Array
    """As stored, which may be one step early."""
    terminal: bool
    checkpoint: int
    """-1 where the record does not say."""
    number: int


@contextlib.contextmanager
def open_records(path: Place) -> Iterator[Iterator[bytes]]:
    """The payloads of a TFRecord file: RL Unplugged's are gzipped, and those of TFDS are not."""
    with path.open("rb") as raw, gzip_errors(path):
        try:
            yield records.payloads(gzip_ng.GzipNGFile(fileobj=raw, mode="rb") if raw.peek(3)[:3] == _GZIP else raw)
        except records.RecordError as error:
            raise PhistoreError(f"{path} is not a whole RL Unplugged episode file: {error}.") from None


def parse_record(path: Place, payload: bytes) -> Record:
    features = records.parse(payload)
    if "o_t" in features:
        raise PhistoreError(
            f"{path} holds RL Unplugged transitions, which are not in time order and cannot be made into sequences. "
            "Use the episode files, from atari_episodes or atari_episodes_ordered."
        )

    def ints(key: str) -> Any:
        return features[key].int64_list.value

    def floats(key: str) -> Array:
        return np.array(features[key].float_list.value[:], np.float32)

    if "steps/observation" in features:
        schema, pngs, action = "tfds", features["steps/observation"].bytes_list.value, ints("steps/action")
        reward = floats("steps/clipped_reward" if "steps/clipped_reward" in features else "steps/reward")
        ends, checkpoint, number = (
            np.array(ints("steps/is_terminal")[:]) != 0,
            ints("checkpoint_id"),
            ints("episode_id"),
        )
    else:
        schema = "ordered" if "checkpoint_idx" in features else "episodes"
        pngs, action, reward = features["observations"].bytes_list.value, ints("actions"), floats("clipped_rewards")
        ends, checkpoint, number = floats("discounts") == 0, ints("checkpoint_idx"), ints("episode_idx")
    if not 0 < len(pngs) == len(action) == len(reward) == len(ends):
        raise records.RecordError(
            f"a record has {len(pngs)} observations, {len(action)} actions, "
            f"{len(reward)} rewards and {len(ends)} discounts"
        )
    first = [values[0] if values else -1 for values in (checkpoint, number)]
    return Record(schema, pngs, np.array(action[:], np.int64), reward, bool(ends[-1]), *first)


def decode_frames(pngs: Sequence[bytes]) -> Array:
    """[T, 84, 84] uint8."""
    import cv2

    if (lines := _sub_filtered_lines(pngs)) is not None:
        # Transposed, one addition undoes the filter in a column of every frame.
        columns = cv2.transpose(lines)[1:]
        for left, right in itertools.pairwise(columns):
            right += left
        return cv2.transpose(columns).reshape(-1, *FRAME_SHAPE)
    frames = np.empty((len(pngs), *FRAME_SHAPE), np.uint8)
    for index, png in enumerate(pngs):
        frame = (
            cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_GRAYSCALE) if png.startswith(_PNG_HEADER) else None
        )
        if frame is None:
            raise records.RecordError("an observation is not an 84x84 grey PNG")
        frames[index] = frame
    return frames


def _sub_filtered_lines(pngs: Sequence[bytes]) -> Array | None:
    """The lines of all frames, each after its filter's number, if they are stored as RL Unplugged's own are.

    That is in one chunk, not interlaced, and under one filter. A PNG decoder takes four times as long over those.
    """
    height, width = FRAME_SHAPE
    start, size = _PNG_HEADER + b"\0\0\0", height * (width + 1)
    if not all(png.startswith(start) and png[37:41] == b"IDAT" for png in pngs):
        return None
    try:
        parts = [deflate.zlib_decompress(png[41:-16], size) for png in pngs]
    except deflate.DeflateError:
        return None
    if any(len(part) != size for part in parts):
        return None
    lines = np.frombuffer(b"".join(parts), np.uint8).reshape(-1, width + 1)
    return lines if (lines[:, 0] == _SUB).all() else None
