"""What datasets and tables share: the per-row columns, and selections of rows as cheap views."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from phistore.errors import PhistoreError, require_range
from phistore.featurestore.artifact import Artifact
from phistore.featurestore.column import Column, positions
from phistore.featurestore.samples import Samples, permuted
from phistore.featurestore.shards import Shards
from phistore.featurestore.spans import Spans
from phistore.featurestore.store import Store
from phistore.spec import Array, Json, Spec

STEP_COLUMNS = ("action", "reward", "episode", "terminated", "truncated", "has_next")


@dataclass(frozen=True)
class Episodes:
    """One entry for each episode of the whole dataset."""

    row: Array
    length: Array
    returns: Array
    """The sum of the stored rewards: on Atari these are clipped, so this is not the game's score."""
    terminated: Array
    truncated: Array
    whole: Array
    """Whether both its first step and its last are in the dataset."""
    checkpoint: Array
    """The source's checkpoint that it ended in, or -1."""

    @classmethod
    def read(cls, dataset: Artifact) -> "Episodes":
        shards = Shards(dataset, "episodes")
        return cls(**{column["name"]: shards[column["name"]].all() for column in shards.columns})

    def spans(self, chosen: Any = slice(None)) -> Spans:
        return Spans(self.row[chosen], (self.row + self.length)[chosen])

    def by_checkpoint(self, name: str) -> list[Json]:
        """The returns of whole episodes, by the checkpoint that they ended in. `name` is what to call a return."""
        result = []
        for checkpoint in np.unique(self.checkpoint).tolist():
            inside = self.checkpoint == checkpoint
            returns = self.returns[inside & self.whole]
            result.append(
                {
                    "checkpoint": checkpoint if checkpoint >= 0 else None,
                    "steps": int(self.length[inside].sum()),
                    "whole_episodes": len(returns),
                    f"mean_{name}": float(returns.mean()) if len(returns) else None,
                    f"max_{name}": float(returns.max()) if len(returns) else None,
                }
            )
        return result


class Rows:
    """Steps in time order. A selection is an object of the same class, and keeps that order."""

    def __init__(self, artifact: Artifact, spans: Spans | None = None) -> None:
        self.artifact = artifact
        self.spec: Spec = artifact.spec
        self._steps = Shards(artifact, "steps")
        self._stored = {name: self._steps[name] for name in STEP_COLUMNS}
        self.spans = Spans([0], [len(self._steps)]) if spans is None else spans

    def __len__(self) -> int:
        return len(self.spans)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.artifact.ref} ({self.artifact.id[:12]}): {len(self):,} rows>"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.artifact, self.spans)

    @property
    def dataset_id(self) -> str:
        return self.artifact.parents.get("dataset", self.artifact.id)

    @cached_property
    def episode_table(self) -> Episodes:
        return Episodes.read(self.artifact if self.artifact.kind == "dataset" else self.artifact.parent("dataset"))

    def observation(self, name: str | None = None) -> tuple[str, Column]:
        """The column that readers serve as the state, and its name."""
        raise NotImplementedError

    def column(self, name: str) -> Column:
        stored = self._stored[name]
        return Column(stored.gather, self.spans, stored.dtype, stored.row_shape)

    @property
    def row(self) -> Column:
        """Each row's number in the whole dataset."""
        return Column(np.copy, self.spans, np.dtype(np.int64))

    @property
    def action(self) -> Column:
        return self.column("action")

    @property
    def reward(self) -> Column:
        return self.column("reward")

    @property
    def episode(self) -> Column:
        return self.column("episode")

    @property
    def terminated(self) -> Column:
        return self.column("terminated")

    @property
    def truncated(self) -> Column:
        return self.column("truncated")

    @property
    def has_next(self) -> Column:
        """Whether row i + 1 of this very selection is the s' of row i."""
        stored = self._stored["has_next"].gather
        return Column(lambda rows: stored(rows) & self.spans.contains(rows + 1), self.spans, np.dtype(bool))

    # Selections

    def within(self, spans: Spans) -> Self:
        """Those of these rows that are in `spans`."""
        view = object.__new__(type(self))
        view.__dict__ = copy.copy(self.__dict__)
        view.spans = (self.spans & spans).merged()
        return view

    def last(self, steps: int) -> Self:
        require_range("last", steps, 0)
        return self.within(self.spans.between(max(0, len(self) - steps), len(self)))

    def first(self, steps: int) -> Self:
        require_range("first", steps, 0)
        return self.within(self.spans.between(0, min(steps, len(self))))

    def episodes(self, numbers: int | slice | Sequence[int] | Array) -> Self:
        """Episodes by their number in the `episode` column."""
        table = self.episode_table
        return self.within(table.spans(np.unique(positions(numbers, len(table.row)))))

    def sample(self, steps: int, seed: int = 0) -> Self:
        """Single steps, drawn without replacement. With one seed, a smaller sample lies inside a larger one."""
        require_range("The size of the sample", steps, 0, len(self))
        rows = self.spans.rows(np.sort(permuted(np.arange(steps), len(self), seed)))
        return self.within(Spans(rows, rows + 1))

    def sample_episodes(self, steps: int, seed: int = 0) -> Self:
        """Episodes drawn without replacement until they make up `steps` steps; the last one drawn may be cut short."""
        require_range("The size of the sample", steps, 0)
        runs = self.spans & self.episode_table.spans()
        order = permuted(np.arange(len(runs.starts)), len(runs.starts), seed)
        lengths = np.empty_like(order)
        lengths[order] = np.diff(np.r_[0, (runs.stops - runs.starts)[order].cumsum().clip(max=steps)])
        return self.within(Spans(runs.starts, runs.starts + lengths))

    def by_return(self, low: float = -math.inf, high: float = math.inf, top: float = 1.0) -> Self:
        """Whole episodes with a return in [low, high], and of those the best share `top`."""
        require_range("top", top, 0, 1)
        table = self.episode_table
        present = np.unique(table.row.searchsorted((self.spans & table.spans()).starts, "right") - 1)
        returns = table.returns[present]
        fit = present[table.whole[present] & (low <= returns) & (returns <= high)]
        ranked = fit[np.argsort(table.returns[fit], kind="stable")][::-1]
        return self.episodes(ranked[: math.ceil(round(top * len(fit), 9))])

    def select(self, name: str) -> Self:
        """The rows of a selection that was saved with `phistore.select`."""
        return self.saved(Store(self.artifact.root).artifact(name, "selection"))

    def saved(self, selection: Artifact) -> Self:
        if selection.parents["dataset"] != self.dataset_id:
            raise PhistoreError(f"{selection.ref} holds rows of another dataset than {self.artifact.ref}'s.")
        return self.within(Spans(**selection.arrays("spans.npz")))

    # Readers

    def steps(self, observation: str | None = None) -> Samples:
        """Every row."""
        return Samples(self, self.spans, "steps", observation)

    def transitions(self, observation: str | None = None) -> Samples:
        """(s, a, r, s'): the rows that are terminated, or whose s' is in the dataset."""
        table = self.episode_table
        usable = Spans(table.row, table.row + table.length - ~table.terminated)
        return Samples(self, self.spans & usable, "transitions", observation)

    def windows(self, length: int, observation: str | None = None) -> Samples:
        """Every run of `length` consecutive steps that lies inside one episode and inside this selection."""
        require_range("length", length, 1)
        runs = self.spans & self.episode_table.spans()
        return Samples(self, Spans(runs.starts, runs.stops - length + 1), "windows", observation, length)

    def gatherer(self, name: str) -> Callable[[Array], Array]:
        """Reads a per-row column at row numbers of the whole dataset."""
        return self._stored[name].gather
