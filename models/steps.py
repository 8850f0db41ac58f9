"""The rows that a planner reads: records in time order, a block at a time, from memory or from a scratch file."""

import contextlib
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from phistore.models.geometry import Geometry, widths
from phistore.spec import Array

BLOCK = 1024
_SAMPLE = 32_768


def make_records(phi: Array, width: Array, departure: Array, embedding: Array, **columns: Array) -> Array:
    """`columns` are action, reward, terminated and used.

    A used row is a transition, and unless it terminated the next row is its s'. Other rows are there only as an s'.
    """
    fields = {"phi": phi, "width": width, "embedding": embedding, "departure": departure, **columns}
    records = np.zeros(len(phi), np.dtype([(k, v.dtype, v.shape[1:]) for k, v in fields.items()], align=True))
    for name, values in fields.items():
        records[name] = values
    return records


@dataclass(frozen=True)
class Totals:
    """Over the used rows."""

    count: int
    mean_width: float
    spare: float
    """The regression's residual degrees of freedom."""
    lowest: float
    highest: float
    """The range of the rewards, with 0."""


@dataclass(frozen=True)
class Steps:
    blocks: Callable[[], Iterator[Array]]
    """The last block comes first. Each may be overwritten by the next."""
    rows: int
    geometry: Geometry
    clone: Array
    """[d + 1, A]: the logits that the records' departures are from. Zeros favour no action."""

    @classmethod
    @contextlib.contextmanager
    def spooled(cls, blocks: Iterable[Array], geometry: Geometry, clone: Array, scratch: Path) -> Iterator["Steps"]:
        """Every sweep reads all of phi. From a file, that costs the process no memory, and less than computing it."""
        with tempfile.TemporaryFile(dir=scratch) as file:
            rows = 0
            for block in blocks:
                rows += len(block)
                file.write(block.view(np.uint8).data)

            def read() -> Iterator[Array]:
                buffer = np.empty(BLOCK, block.dtype)
                for start in reversed(range(0, rows, BLOCK)):
                    file.seek(start * buffer.itemsize)
                    yield buffer[: file.readinto(buffer.view(np.uint8).data) // buffer.itemsize]

            yield cls(read, rows, geometry, clone)

    @classmethod
    def of_pairs(
        cls, phi: Array, embedding: Array, action: Array, reward: Array, terminated: Array, geometry: Geometry
    ) -> "Steps":
        """From transitions in memory. phi [2n, d] and embedding [2n, k] hold each s and then its s'."""
        columns = {"action": action, "reward": reward, "terminated": terminated}
        width = widths(phi, geometry.whiteners)
        records = make_records(
            phi,
            width,
            np.zeros_like(width),
            embedding,
            used=np.arange(len(phi)) % 2 == 0,
            **{name: values.repeat(2) for name, values in columns.items()},
        )
        return cls(
            lambda: iter([records]), len(records), geometry, np.zeros((phi.shape[1] + 1, width.shape[1]), np.float32)
        )

    @property
    def stride(self) -> int:
        """Every so many rows make a sample of bounded size. It is odd, so that it does not fall in step with pairs."""
        return -(-self.rows // _SAMPLE) | 1

    @cached_property
    def totals(self) -> Totals:
        count, width, squares, lowest, highest = 0, 0.0, 0.0, 0.0, 0.0
        for block in self.blocks():
            used = block["used"]
            taken, reward = block["width"][used, block["action"][used]].astype(float), block["reward"][used]
            count, width, squares = count + len(taken), width + taken.sum(), squares + taken @ taken
            lowest, highest = float(reward.min(initial=lowest)), float(reward.max(initial=highest))
        return Totals(count, width / count, max(1.0, count - squares), lowest, highest)

    def regress(self, targets: Iterable[tuple[Array, Array]], near: float = 0.0) -> tuple[Array, float, float]:
        """Ridge regression of centred targets on phi, for each action: weights [d, A], mean and residual variance.

        `targets` gives each block with its own. `near` is a guess of the mean, which keeps float32 sums precise.
        """
        geometry, total, squares = self.geometry, 0.0, 0.0
        products = np.zeros(geometry.sums.shape)
        for block, target in targets:
            centred = np.where(block["used"], target - near, 0.0)
            spread = np.zeros((len(products), len(block)), np.float32)
            spread[block["action"], np.arange(len(block))] = centred
            products += spread @ block["phi"]
            total, squares = total + centred.sum(), squares + centred @ centred
        shift = total / self.totals.count
        products -= shift * geometry.sums
        white = geometry.whiteners @ products.astype(np.float32)[:, :, None]
        weights = (white.transpose(0, 2, 1) @ geometry.whiteners)[:, 0]
        residual = squares - shift * total - (weights * products).sum() - geometry.ridge * (weights**2).sum()
        return weights.T, near + shift, max(0.0, float(residual)) / self.totals.spare
