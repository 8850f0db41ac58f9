"""The work of `convert` on one shard: parts to chunks, and drafts to the chunks at the seams."""

import collections
import contextlib
import io
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from phistore.featurestore import records
from phistore.featurestore.chunks import Chunk
from phistore.featurestore.files import crc32c, measure, read_arrays, write_arrays, writing
from phistore.featurestore.places import Place
from phistore.pipelines.chunker import Chunker, Draft
from phistore.pipelines.sources.source import Part, Piece
from phistore.pipelines.tasks import Advance
from phistore.spec import Array, Json, Spec


def shard_name(number: int) -> str:
    return f"chunks-{number:05d}.tfrecord"


def notes_name(number: int) -> str:
    """What a task tells the assembly: where its chunks are, their actions and rewards, and its drafts."""
    return f"notes-{number:05d}.npz"


@dataclass(frozen=True)
class PartToChunks:
    number: int
    spec: Spec
    part: Part

    @property
    def steps(self) -> int:
        return self.part.steps

    def run(self, work: Place, advance: Advance) -> Json:
        chunker = Chunker(self.spec)
        with contextlib.closing(self.part.read()) as pieces, ThreadPoolExecutor(1) as reader:
            chunks = (chunk for piece in _ahead(pieces, reader) for chunk in chunker.add(piece))
            return _write(work, self.number, chunker, chunks, advance)


def _ahead(pieces: Iterator[Piece], reader: ThreadPoolExecutor) -> Iterator[Piece]:
    """Inflating and compressing both release the GIL, so even a single file keeps two cores busy."""
    queue = collections.deque(reader.submit(next, pieces, None) for _ in range(3))
    while piece := queue.popleft().result():
        queue.append(reader.submit(next, pieces, None))
        yield piece


def write_seams(work: Place, parts: int, spec: Spec) -> Json:
    """Merge the drafts of all parts into one more shard. There are at most a few for each part."""
    chunker = Chunker(spec)
    chunks = (
        chunk for number in range(parts) for draft in _drafts(work, number, spec) for chunk in chunker.merge(draft)
    )
    receipt = _write(work, parts, chunker, chunks, lambda steps: None)
    assert not chunker.drafts, f"the parts left the chunks at rows {list(chunker.drafts)} unfinished"
    return receipt


def _write(work: Place, number: int, chunker: Chunker, chunks: Iterable[Chunk], advance: Advance) -> Json:
    index, action, reward = [], [np.zeros(0, np.int32)], [np.zeros(0, np.float32)]
    size = crc = 0
    with writing(work / "out" / shard_name(number)) as file:
        for chunk in chunks:
            record = chunk.encode()
            file.write(record)
            index.append((chunk.row, len(chunk.action), size, chunk.content_crc()))
            action.append(chunk.action)
            reward.append(chunk.reward)
            size, crc = size + len(record), crc32c(record, crc)
            advance(len(chunk.action))
    drafts = list(chunker.drafts.values())
    notes = {
        "index": np.array(index, np.int64).reshape(-1, 4),
        "action": np.concatenate(action),
        "reward": np.concatenate(reward),
        "drafts": np.frombuffer(b"".join(draft.chunk.encode() for draft in drafts), np.uint8),
        "missing": np.concatenate([np.zeros(0, bool), *(draft.missing for draft in drafts)]),
    }
    write_arrays(work / notes_name(number), notes)
    shard = {f"out/{shard_name(number)}": {"size": size, "crc32c": crc}} if size else {}
    return {"files": {**shard, notes_name(number): measure(work / notes_name(number))}}


def _drafts(work: Place, number: int, spec: Spec) -> Iterator[Draft]:
    notes = read_arrays(work / notes_name(number), "drafts", "missing")
    missing: Array = notes["missing"]
    for payload in records.payloads(io.BytesIO(notes["drafts"].tobytes())):
        chunk = Chunk.decode(payload, spec)
        mine, missing = np.split(missing, [len(chunk.frames)])
        yield Draft(chunk, mine)
