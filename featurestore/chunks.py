"""A chunk: consecutive steps of one episode, with the frames around them, so that it decodes alone.

With a stack of 4:

    frames   c c c 0 1 2 ... n-1 n      c: the 3 frames before; zeros before the episode's start
    action         0 1 2 ... n-1        n: the frame after; zeros unless `has_next_frame`
    state t = frames[t : t + 4]
"""

import threading
from dataclasses import dataclass

import numpy as np
import zstandard

from phistore.featurestore import records
from phistore.featurestore.files import crc32c
from phistore.spec import Array, Spec

CHUNK_STEPS = 64
_LEVEL = 1
_SCALARS = ("row", "episode", "terminated", "truncated", "has_next_frame")


class _Codecs(threading.local):
    """zstd contexts are costly to make and unsafe to share between threads."""

    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(level=_LEVEL).compress
        self.decompress = zstandard.ZstdDecompressor().decompress


_codecs = _Codecs()


@dataclass(frozen=True)
class Chunk:
    row: int
    """The dataset row of the first step."""
    episode: int
    terminated: bool
    """Like `truncated`, this describes the last step."""
    truncated: bool
    has_next_frame: bool
    frames: Array
    """[steps + stack, *frame_shape]"""
    action: Array
    """[steps] int32"""
    reward: Array
    """[steps] float32"""

    def content_crc(self) -> int:
        """A checksum of the decoded content, which no change of compressor alters."""
        return crc32c(self.reward, crc32c(self.action, crc32c(self.frames)))

    def encode(self) -> bytes:
        """The framed record."""
        example = records.Example()
        features = example.features.feature
        features["frames"].bytes_list.value.append(_codecs.compress(self.frames.data))
        features["frame_shape"].int64_list.value.extend(self.frames.shape[1:])
        features["action"].int64_list.value.extend(self.action.tolist())
        features["reward"].float_list.value.extend(self.reward.tolist())
        for name in _SCALARS:
            features[name].int64_list.value.append(int(getattr(self, name)))
        return records.frame(example.SerializeToString(deterministic=True))

    @classmethod
    def decode(cls, payload: bytes, spec: Spec) -> "Chunk":
        features = records.parse(payload)
        try:
            row, episode, *flags = (features[name].int64_list.value[0] for name in _SCALARS)
            action = np.array(features["action"].int64_list.value[:], np.int32)
            reward = np.array(features["reward"].float_list.value[:], np.float32)
            packed = features["frames"].bytes_list.value[0]
            size = (len(action) + spec.stack) * spec.frame_bytes
            if not 0 < len(action) == len(reward) <= CHUNK_STEPS or zstandard.frame_content_size(packed) != size:
                raise records.RecordError("a chunk's frames, actions and rewards differ in number")
            frames = np.frombuffer(_codecs.decompress(packed), spec.dtype).reshape(-1, *spec.frame_shape)
        except (IndexError, OverflowError, zstandard.ZstdError) as error:
            raise records.RecordError(f"a chunk cannot be decoded ({error})") from None
        terminated, truncated, has_next_frame = map(bool, flags)
        return cls(row, episode, terminated, truncated, has_next_frame, frames, action, reward)
