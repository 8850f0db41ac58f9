"""A policy on phi: a linear score for each action, less a penalty for leaving the data."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from phistore.featurestore.artifact import Artifact
from phistore.featurestore.files import write_arrays
from phistore.spec import Array

_FILE = "policy.npz"


@dataclass(frozen=True)
class Policy:
    weights: Array
    """[d, A], for the first d columns of phi."""
    bias: Array
    whiteners: Array | None = None
    """[A, d, d]: action a's penalty is |whiteners[a] phi|."""

    @classmethod
    def load(cls, artifact: Artifact) -> "Policy":
        return cls(**artifact.arrays(_FILE))

    @property
    def features(self) -> int:
        return len(self.weights)

    def arrays(self) -> dict[str, Array]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def save(self, folder: Path) -> None:
        write_arrays(folder / _FILE, self.arrays())

    def scores(self, phi: Array) -> Array:
        """phi [B, d or more] -> [B, A]: logits for BC, and pessimistic Q for Rep-LCB. The policy takes the largest."""
        phi = phi[:, : self.features]
        scores: Array = phi @ self.weights + self.bias
        if self.whiteners is not None:
            white = (self.whiteners.reshape(-1, self.features) @ phi.T).reshape(-1, self.features, len(phi))
            scores -= np.sqrt(np.einsum("adi,adi->ia", white, white))
        return scores
