"""The fixed map from an encoder's output f(s) to its random Fourier features."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from functools import cached_property

import numpy as np

from phistore.featurestore.artifact import Artifact
from phistore.featurestore.files import write_arrays
from phistore.featurestore.places import Place
from phistore.spec import Array

MIN_VARIANCE = 1e-8
MAX_FEATURES = 65_536
_FILE = "projection.npz"
_FLOAT16_MAX = float(np.finfo(np.float16).max)


def draw(embedding: int, features: int, seed: int) -> tuple[Array, Array]:
    """W [d, k] from N(0, 1), and b [d] from U[0, 2 pi)."""
    rng = np.random.default_rng([seed, 0xF0])
    w = rng.standard_normal((features, embedding), np.float32)
    return w, rng.uniform(0, 2 * np.pi, features).astype(np.float32)


@dataclass(frozen=True)
class Projection:
    """x = (f - mean) / std and phi = cos(W x / sqrt(k) + b), so that 2/d phi.phi' ~ exp(-|x - x'|^2 / 2k).

    Unrelated states lie about 2k apart in squared distance. Without the 1/sqrt(k) their kernel value would be zero,
    and phi a hash of the state.
    """

    mean: Array
    std: Array
    w: Array
    b: Array

    @classmethod
    def fit(cls, outputs: Iterable[Array], features: int, seed: int) -> "Projection":
        """Standardise by the statistics of `outputs`, blocks of f(s) [B, k]."""
        f = np.concatenate(list(outputs))
        mean, variance = f.mean(0, np.float64), f.var(0, np.float64)
        # A coordinate that never moved in the sample would be blown up by the first state in which it does.
        std = np.sqrt(np.where(variance > MIN_VARIANCE * variance.max(), variance, variance.max() or 1))
        return cls(mean.astype(np.float32), std.astype(np.float32), *draw(f.shape[1], features, seed))

    @classmethod
    def load(cls, encoder: Artifact) -> "Projection":
        return cls(**encoder.arrays(_FILE))

    def save(self, folder: Place) -> None:
        write_arrays(folder / _FILE, asdict(self))

    def standardise(self, outputs: Array) -> Array:
        """f(s) [B, k] -> the embedding as it is stored, float16 [B, k]."""
        embedding: Array = ((outputs - self.mean) / self.std).clip(-_FLOAT16_MAX, _FLOAT16_MAX).astype(np.float16)
        return embedding

    def expand(self, embedding: Array, features: int | None = None) -> Array:
        """The embedding [B, k] -> the first `features` columns of phi, float32."""
        angles: Array = embedding.astype(np.float32) @ self._scaled[:features].T
        angles += self.b[:features]
        np.cos(angles, out=angles)
        return angles

    @cached_property
    def _scaled(self) -> Array:
        scaled: Array = self.w / np.float32(np.sqrt(self.w.shape[1]))
        return scaled
