"""Any iterable of episodes. It is read once, into a scratch file that workers can seek in."""

import itertools
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from phistore.errors import PhistoreError
from phistore.featurestore import records
from phistore.featurestore.chunks import CHUNK_STEPS, Chunk
from phistore.featurestore.files import crc32c, writing
from phistore.featurestore.places import Place
from phistore.pipelines.chunker import Chunker
from phistore.pipelines.sources.source import (
    MAX_FRAME_BYTES,
    Ending,
    Episode,
    EpisodesPart,
    InputFile,
    Piece,
    Placed,
    Plan,
    Request,
    check_actions,
    check_finite,
    in_groups,
    refuse_checkpoints,
)
from phistore.progress import bar, note
from phistore.spec import Array, Environment, Spec

MAX_ACTIONS = 4096


@dataclass(frozen=True)
class Known:
    """What the caller knows about the episodes. The rest is taken from them."""

    environment: Environment | None = None
    actions: int | None = None
    stack: int = 1


@dataclass(frozen=True)
class SpoolPart(EpisodesPart):
    spec: Spec

    def read(self) -> Generator[Piece, None, None]:
        with self.files[0].place.open("rb") as file:
            for placed in self.episodes:
                file.seek(placed.episode.address[0])
                for start, payload in zip(
                    range(0, placed.episode.length, CHUNK_STEPS), records.payloads(file), strict=False
                ):
                    chunk = Chunk.decode(payload, self.spec)
                    final = chunk.has_next_frame and start + CHUNK_STEPS >= placed.episode.length
                    yield Piece(placed, start, chunk.frames[: None if final else -1], chunk.action, chunk.reward)


class EpisodeSource:
    run = "1"

    def __init__(self, episodes: Iterable[Any], known: Known, files: list[Place] | None = None) -> None:
        self._episodes, self._known, self._files = episodes, known, files
        self._label = str(files[0].parent) if files else "the iterable"
        self.environment = known.environment.name if known.environment else None

    def files(self) -> list[Place] | None:
        return self._files

    def missing(self, request: Request) -> list[Place]:
        return []

    def episodes(self, request: Request) -> Iterator[Episode]:
        refuse_checkpoints(request, self._label)
        path = request.scratch / f"spool-{crc32c(self._label.encode(errors='replace'))}.tfrecord"
        listed, crc, highest = [], 0, 0
        with writing(path) as file, bar("read episodes", None, "steps") as progress:
            for number, value in enumerate(self._episodes):
                where = f"Episode {number} of {self._label}"
                frames, action, reward, ending = _arrays(where, value)
                spec = Spec(frames.shape[1:], frames.dtype.name, 1, 0)
                if not number:
                    self._spool_spec = spec
                elif spec != self._spool_spec:
                    first = self._spool_spec
                    raise PhistoreError(
                        f"{where} has {spec.dtype} observations of {spec.frame_shape}, "
                        f"and episode 0 has {first.dtype} of {first.frame_shape}."
                    )
                check_actions(where, action, self._known.actions or MAX_ACTIONS, self.environment or "this dataset")
                highest = max(highest, int(action.max()))
                episode = Episode((file.tell(),), len(action), ending, has_final_frame=len(frames) > len(action))
                for chunk in Chunker(spec).add(Piece(Placed(episode, number, 0), 0, frames, action, reward)):
                    crc = crc32c(chunk.content_crc().to_bytes(4), crc)
                    file.write(chunk.encode())
                listed.append(episode)
                progress.update(len(action))
            self._spool = InputFile(str(path), file.tell(), crc)
        self._actions = self._known.actions or highest + 1
        if listed and not self._known.actions:
            note(f"Taking the number of actions to be {self._actions}, from the data. Pass actions= if there are more.")
        return reversed(listed)

    def plan(self, chosen: Sequence[Placed], request: Request) -> Plan:
        known = self._known
        spec = replace(self._spool_spec, stack=known.stack, actions=self._actions, environment=known.environment)
        parts = [SpoolPart(group, (self._spool,), self._spool_spec) for group in in_groups(chosen)]
        return Plan(spec, parts, {"format": "minari" if self._files else "episodes"})


def _field(where: str, episode: Any, *names: str, required: bool = True) -> Array | None:
    for name in names:
        value = episode.get(name) if isinstance(episode, Mapping) else getattr(episode, name, None)
        if value is None:
            continue
        try:
            array = np.asarray(value)
        except ValueError:
            array = np.empty(0, object)
        if array.dtype.kind not in "buif":
            raise PhistoreError(f"{where}: its {name} are not one array of numbers. Flatten dicts and tuples first.")
        return array
    if required:
        raise PhistoreError(f"{where} has no {names[0]}. An episode has observations, actions, rewards and terminated.")
    return None


def _arrays(where: str, episode: Any) -> tuple[Array, Array, Array, Ending]:
    frames, action, reward = (_field(where, episode, f"{name}s", name) for name in ("observation", "action", "reward"))
    assert frames is not None and action is not None and reward is not None
    if action.dtype.kind == "f" and action.size:
        raise PhistoreError(
            f"{where} has continuous actions ({action.dtype}). Only discrete ones, as ints, are supported."
        )
    steps = len(action) if action.ndim else 0
    if not steps or action.size != steps or reward.size != steps or frames.shape[:1] not in ((steps,), (steps + 1,)):
        raise PhistoreError(
            f"{where} has observations {frames.shape}, actions {action.shape} and rewards {reward.shape}. "
            "T > 0 steps need T or T + 1 observations, T actions and T rewards."
        )
    if not 1 <= frames.ndim - 1 <= 3 or not 0 < frames[0].nbytes <= MAX_FRAME_BYTES:
        raise PhistoreError(
            f"{where} has observations of shape {frames.shape[1:]}. "
            f"Each must be a vector or an image of at most {MAX_FRAME_BYTES:,} bytes."
        )
    with np.errstate(over="ignore"):
        reward = reward.reshape(-1).astype(np.float32)
    check_finite(where, frames, "observations")
    check_finite(where, reward, "rewards")
    frames = np.ascontiguousarray(frames, frames.dtype.newbyteorder("="))
    return frames, action.reshape(-1), reward, _ending(where, episode, steps)


def _ending(where: str, episode: Any, steps: int) -> Ending:
    flags = {
        Ending.TERMINATED: _field(where, episode, "terminated", "terminations", required=False),
        Ending.TRUNCATED: _field(where, episode, "truncated", "truncations", required=False),
    }
    given = {ending: flag.reshape(-1) for ending, flag in flags.items() if flag is not None}
    if not given:
        raise PhistoreError(f"{where} does not say how it ended. Give it terminated or truncated.")
    for ending, flag in given.items():
        if len(flag) not in (1, steps) or flag[:-1].any():
            raise PhistoreError(
                f"{where}: {ending.value} must be one flag, or one a step with at most the last one set."
            )
    return next(itertools.chain((ending for ending, flag in given.items() if flag[-1]), [Ending.CUT]))
