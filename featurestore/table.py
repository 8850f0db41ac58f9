"""Reading a feature table: the embedding and phi of every state of a dataset."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from phistore.errors import require_choice, require_range
from phistore.featurestore.artifact import Artifact
from phistore.featurestore.column import Column
from phistore.featurestore.dataset import Dataset
from phistore.featurestore.fourier import Projection
from phistore.featurestore.rows import Rows
from phistore.featurestore.shards import Shards
from phistore.featurestore.spans import Spans
from phistore.spec import Array

INT8_SCALE = 127
"""The expanded layout stores round(127 phi), so it is within 1/254 of the compact one."""


class Table(Rows):
    """Row i is row i of the dataset."""

    def __init__(self, artifact: Artifact, spans: Spans | None = None, features: int | None = None) -> None:
        super().__init__(artifact, spans)
        self._stored["embedding"] = self._steps["embedding"]
        self._expanded = Shards(artifact, "phi")["phi"] if "phi" in artifact.layout else None
        self.features: int = features or artifact.details["features"]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.artifact, self.spans, self.features)

    @cached_property
    def projection(self) -> Projection:
        return Projection.load(self.artifact.parent("encoder"))

    @property
    def dataset(self) -> Dataset:
        """The same rows of the dataset."""
        return Dataset(self.artifact.parent("dataset"), self.spans)

    @property
    def embedding(self) -> Column:
        """float16 [rows, k]: the standardised f(s), as stored."""
        return self.column("embedding")

    @property
    def phi(self) -> Column:
        """float32 [rows, d]. `phi[rows, :n]` computes only the first n columns."""
        return Column(self._phi(self.features), self.spans, np.dtype(np.float32), (self.features,), self._phi)

    def prefix(self, features: int) -> Self:
        """A view whose phi is the first columns of this one's. Any prefix is itself a set of Fourier features."""
        require_range("features", features, 1, self.features)
        view = self.within(self.spans)
        view.features = features
        return view

    def observation(self, name: str | None = None) -> tuple[str, Column]:
        require_choice("observation", name or "phi", ("phi", "embedding"))
        return name or "phi", self.embedding if name == "embedding" else self.phi

    def _phi(self, features: int) -> Callable[[Array], Array]:
        return partial(self._gather_phi, features)

    def _gather_phi(self, features: int, rows: Array) -> Array:
        out = np.empty((len(rows), features), np.float32)
        # Blocks keep the temporaries in the processor's cache.
        step = 32 if self._expanded else 512
        for start in range(0, len(rows), step):
            block = slice(start, start + step)
            if self._expanded:
                np.multiply(
                    self._expanded.gather(rows[block])[:, :features], np.float32(1 / INT8_SCALE), out=out[block]
                )
            else:
                out[block] = self.projection.expand(self._stored["embedding"].gather(rows[block]), features)
        return out
