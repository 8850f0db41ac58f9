"""A training run's state on disk: one checkpoint, and the TensorBoard log up to it."""

import json
import time
import zipfile
from typing import Any

import numpy as np

from phistore.featurestore import records
from phistore.featurestore.files import read_arrays, write_arrays
from phistore.featurestore.places import Place
from phistore.models.networks import assign, values_of
from phistore.progress import note
from phistore.spec import Json

_UNREADABLE = (ValueError, EOFError, KeyError, NotImplementedError, RuntimeError, zipfile.BadZipFile)


class Checkpoints:
    def __init__(self, work: Place, logs: Place) -> None:
        self._path = work / "checkpoint.npz"
        self._log = logs / "events.out.tfevents.phistore"
        logs.mkdir(exist_ok=True)
        self.history: list[Json] = []
        self._events: list[bytes] = []

    @property
    def step(self) -> int:
        return int(self.history[-1]["step"]) if self.history else 0

    def best(self) -> tuple[float, int]:
        """The lowest held-out loss so far, and its step."""
        return min((entry["scalars"]["held_out_nll"], entry["step"]) for entry in self.history)

    def restore(self, variables: list[Any]) -> None:
        """Load the checkpoint if there is a sound one, and cut the log back to it."""
        if self._path.exists():
            try:
                values = read_arrays(self._path.read_bytes())
                history = json.loads(values.pop("history").tobytes())
            except _UNREADABLE:
                note(f"{self._path} is damaged, so training starts again.")
            else:
                assign(variables, values)
                self.history = history
        self._events = [*map(_event, [{}, *self.history])]
        self.write_log()

    def record(self, step: int, scalars: dict[str, float]) -> None:
        self.history.append({"step": step, "time": time.time(), "scalars": scalars})
        self._events.append(_event(self.history[-1]))

    def write_log(self) -> None:
        """Whole, since a bucket cannot append, and in place, since TensorBoard holds the file open."""
        self._log.write_bytes(b"".join(self._events))

    def save(self, variables: list[Any]) -> None:
        history = np.frombuffer(json.dumps(self.history).encode(), np.uint8)
        write_arrays(self._path, {**values_of(variables), "history": history})
        self.write_log()


def _event(entry: Json) -> bytes:
    from tensorboard.compat.proto.event_pb2 import Event

    event = Event(step=entry["step"], wall_time=entry["time"]) if entry else Event(file_version="brain.Event:2")
    for tag, value in entry.get("scalars", {}).items():
        event.summary.value.add(tag=tag, simple_value=value)
    return records.frame(event.SerializeToString())
