"""Filling a table on the user's Reverb server with transitions or sequences. It starts no server."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from phistore.errors import PhistoreError
from phistore.featurestore.rows import Rows
from phistore.progress import bar
from phistore.spec import Array

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import reverb
import tensorflow as tf

_BATCH = 256
_SECONDS = 10


@dataclass(frozen=True)
class Items:
    """Transitions or, with `length`, each episode cut into sequences, of which the last is padded with zeros."""

    rows: Rows
    column: str | None
    length: int | None

    def signature(self) -> dict[str, Any]:
        column = self.rows.observation(self.column)[1]
        observation = (column.row_shape, np.float32 if column.dtype == np.float16 else column.dtype)
        scalars = {"action": np.int32, "reward": np.float32, "discount": np.float32, "row": np.int64}
        fields: dict[str, Any] = {"observation": observation, **{name: ((), kind) for name, kind in scalars.items()}}
        fields |= {"mask": ((), bool)} if self.length else {"next_observation": observation}
        time = (self.length,) if self.length else ()
        return {name: tf.TensorSpec((*time, *shape), kind, name) for name, (shape, kind) in fields.items()}

    def __len__(self) -> int:
        if not self.length:
            return len(self.rows.transitions())
        runs = self.rows.spans & self.rows.episode_table.spans()
        return int((-((runs.starts - runs.stops) // self.length)).sum())

    def write(self, writer: Any) -> Iterator[dict[str, Any]]:
        """Append the data, and give each item as references to it."""
        name, kind = self.rows.observation(self.column)[0], self.signature()["observation"].dtype.as_numpy_dtype
        return (
            self._sequences(writer, name, kind, self.length) if self.length else self._transitions(writer, name, kind)
        )

    def _transitions(self, writer: Any, name: str, kind: Any) -> Iterator[dict[str, Any]]:
        """One transition's s' is the next one's s, so the server holds each observation once."""
        follows = -1
        for batch in self.rows.transitions(self.column).batches(_BATCH, seed=None):
            now, after, scalars = batch[name].astype(kind), batch[f"next_{name}"].astype(kind), _scalars(batch)
            for i, row in enumerate(batch["row"]):
                if row != follows:
                    writer.append({"observation": now[i]})
                writer.append({"observation": after[i], **{key: values[i] for key, values in scalars.items()}})
                history, follows = writer.history, -1 if batch["terminated"][i] else row + 1
                both = {"observation": history["observation"][-2], "next_observation": history["observation"][-1]}
                yield both | {key: history[key][-1] for key in scalars}

    def _sequences(self, writer: Any, name: str, kind: Any, length: int) -> Iterator[dict[str, Any]]:
        runs, steps, position = self.rows.spans & self.rows.episode_table.spans(), self.rows.steps(self.column), 0
        for count in (runs.stops - runs.starts).tolist():
            for start in range(position, position + count, length):
                batch = steps[start : min(start + length, position + count)]
                item = {"observation": batch[name].astype(kind), **_scalars(batch), "mask": batch["row"] >= 0}
                padding = (0, length - len(batch["row"]))
                writer.append({key: np.pad(v, [padding] + [(0, 0)] * (v.ndim - 1)) for key, v in item.items()})
                yield {key: column[-1] for key, column in writer.history.items()}
            position += count


def _scalars(batch: dict[str, Array]) -> dict[str, Array]:
    """A time limit is not a terminal, so its discount stays 1."""
    return {key: batch[key] for key in ("action", "reward", "row")} | {
        "discount": (~batch["terminated"]).astype(np.float32)
    }


def fill(items: Items, address: str, table: str | None, append: bool, overwrite: bool) -> tuple[str, int]:
    """Returns the table's name and the number of items."""
    client, count = reverb.Client(address), len(items)
    try:
        tables = client.server_info(_SECONDS)
    except (reverb.errors.ReverbError, RuntimeError):
        raise PhistoreError(f"No Reverb server answered at {address} within {_SECONDS} s.") from None
    name = table or (next(iter(tables)) if len(tables) == 1 else "")
    if name not in tables:
        raise PhistoreError(f"{address} has the tables {', '.join(tables)}. Choose one with --reverb-table.")
    info, where = tables[name], f"The table {name} at {address}"
    fields, held = _fields(where, info.signature, items.signature()), 0 if overwrite else info.current_size
    if held and not append:
        raise PhistoreError(f"{where} already has {held:,} items. Pass --append or --overwrite.")
    if held + count > info.max_size and not info.max_times_sampled:
        raise PhistoreError(f"{where} has room for {info.max_size - held:,} items, and would drop some of {count:,}.")
    if overwrite:
        client.reset(name)
    try:
        with client.trajectory_writer(2 if items.length else 64) as writer, bar("export", count, "items") as progress:
            for number, item in enumerate(items.write(writer)):
                writer.create_item(name, 1.0, [item[field] for field in fields])
                if number % _BATCH == 0:
                    writer.flush(_BATCH)  # or the items would pile up here while the server is slow
                progress.update()
            writer.flush()
    except RuntimeError as error:
        raise PhistoreError(f"{where} stopped taking items: {error}") from None
    return name, count


def _fields(where: str, wanted: Any, offered: dict[str, Any]) -> list[str]:
    """Our fields, in the order that the table's signature flattens to. It may be a dict or a named tuple."""
    if wanted is None:
        raise PhistoreError(f"{where} has no signature. Make it with signature=phistore.reverb_signature(...).")
    if not (isinstance(wanted, Mapping) or hasattr(wanted, "_fields")):
        raise PhistoreError(f"{where} has a signature without field names. See phistore.reverb_signature.")
    named = dict(sorted(wanted.items())) if isinstance(wanted, Mapping) else wanted._asdict()
    named = {name: spec for name, spec in named.items() if tf.nest.flatten(spec)}  # Acme's extras are empty
    for name, spec in named.items():
        if name not in offered or not isinstance(spec, tf.TensorSpec) or not spec.is_compatible_with(offered[name]):
            ours = ", ".join(f"{key} {one.dtype.name}{one.shape.as_list()}" for key, one in offered.items())
            raise PhistoreError(f"{where} wants {name} as {spec}, and these rows give {ours}.")
    return [*named]
