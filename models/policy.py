"""A policy on stored features: a score for each action, less a penalty for leaving the data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from phistore.featurestore.artifact import Artifact
from phistore.featurestore.files import digest, write_arrays
from phistore.featurestore.fourier import Projection
from phistore.featurestore.job import Job, job
from phistore.featurestore.store import Store
from phistore.spec import Array, Json

_FILE = "policy.npz"


@dataclass(frozen=True)
class Policy:
    weights: Array
    """[d, A], for the first d columns of phi."""
    bias: Array
    whiteners: Array | None = None
    """[A, d, d]: action a's penalty is |whiteners[a] phi|."""
    on_embedding: bool = False
    """It reads the embedding in place of phi."""
    hidden: Array | None = None
    """[k + 1, d], the bias last: a ReLU layer that comes first."""

    @classmethod
    def load(cls, artifact: Artifact) -> "Policy":
        arrays = artifact.arrays(_FILE)
        return cls(on_embedding=bool(arrays.pop("on_embedding", False)), **arrays)

    def inputs(self, embedding: Array, projection: Projection) -> Array:
        return embedding.astype(np.float32) if self.on_embedding else projection.expand(embedding, len(self.weights))

    def scores(self, inputs: Array) -> Array:
        """inputs [B, d or more] -> [B, A]: logits for BC, and pessimistic Q for Rep-LCB. It takes the largest."""
        d = len(self.weights)
        x = inputs[:, :d] if self.hidden is None else np.maximum(0, inputs @ self.hidden[:-1] + self.hidden[-1])
        scores: Array = x @ self.weights + self.bias
        if self.whiteners is not None:
            white = (self.whiteners.reshape(-1, d) @ x.T).reshape(-1, d, len(x))
            scores -= np.sqrt(np.einsum("adi,adi->ia", white, white))
        return scores


Fit: TypeAlias = Callable[[Job], tuple[Policy, Json]]


def make_policy(store: Store, name: str, parents: tuple[Artifact, ...], config: Json, fit: Fit) -> Artifact:
    """Fit and publish a policy, unless this very one is already made."""
    with job(store, "policy", name, parents, config) as this:
        if finished := this.finished():
            return finished
        this.begin()
        policy, report = fit(this)
        arrays = {key: np.asarray(value) for key, value in vars(policy).items() if value is not None}
        write_arrays(this.out / _FILE, arrays)
        id = digest("policy", [parent.id for parent in parents], config, *arrays.values())
        return this.publish(id, config, {"spec": parents[0].details["spec"], **report})
