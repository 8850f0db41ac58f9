"""A policy on stored features: a score for each action, less any penalty for leaving the data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from phistore.featurestore.artifact import Artifact
from phistore.featurestore.files import digest, write_arrays
from phistore.featurestore.fourier import Projection
from phistore.featurestore.job import Job, job
from phistore.featurestore.store import Store
from phistore.models.geometry import widths
from phistore.spec import Array, Json

_FILE = "policy.npz"


@dataclass(frozen=True)
class Policy:
    weights: Array
    """[d, A], for the first d columns of phi."""
    bias: Array
    whiteners: Array | None = None
    """[A, d, d]: action a's penalty is |whiteners[a] phi|. Each is lower triangular."""
    on_embedding: bool = False
    """It reads the embedding in place of phi."""
    hidden: Array | None = None
    """[k + 1, d], the bias last: a ReLU layer that comes first."""
    prior: Array | None = None
    """[d + 1, A], the bias last: an action's score loses its `departure` from these logits."""
    temperature: Array | None = None
    """A plan with a prior, divided by this, gives the logits of its clone tilted by exp(Q / temperature)."""
    keys: Array | None = None
    offsets: Array | None = None
    values: Array | None = None
    ending: Array | None = None
    """A plan in the model adds the expected discounted value of its bank's states. See `model_planner`."""

    @classmethod
    def load(cls, artifact: Artifact) -> "Policy":
        arrays = artifact.arrays(_FILE)
        return cls(on_embedding=bool(arrays.pop("on_embedding", False)), **arrays)

    def inputs(self, embedding: Array, projection: Projection) -> Array:
        return embedding.astype(np.float32) if self.on_embedding else projection.expand(embedding, len(self.weights))

    def scores(self, inputs: Array, embedding: Array | None = None, penalty: Array | None = None) -> Array:
        """inputs [B, d or more] -> [B, A]: logits for BC, and pessimistic Q for Rep-LCB. It takes the largest.

        A plan in the model needs the embedding too. `penalty` saves computing what the caller already has.
        """
        x = inputs[:, : len(self.weights)] if self.hidden is None else np.maximum(0, affine(inputs, self.hidden))
        scores: Array = x @ self.weights + self.bias
        if self.whiteners is not None:
            scores -= widths(x, self.whiteners) if penalty is None else penalty
        if self.keys is not None:
            assert not (embedding is None or self.offsets is None or self.values is None or self.ending is None)
            ahead = next_state_chances(embedding, self.keys, self.offsets) @ self.values
            scores += (1 - affine(x, self.ending).clip(0, 1)) * ahead.T
        if self.prior is not None:
            scores -= departure(x, self.prior)
        return scores


def affine(x: Array, weights: Array) -> Array:
    """The last row of `weights` is the bias."""
    return np.asarray(x @ weights[:-1] + weights[-1])


def departure(phi: Array, clone: Array) -> Array:
    """[B, A]: the log of how many times likelier a clone's favourite action is than each one."""
    logits = affine(phi, clone)
    return np.asarray(logits.max(1, keepdims=True) - logits)


def next_state_chances(embedding: Array, keys: Array, offsets: Array) -> Array:
    """[A, B, J], over a bank of J states."""
    chances: Array = embedding.astype(np.float32) @ keys.transpose(0, 2, 1)
    chances += offsets[:, None]
    chances -= chances.max(2, keepdims=True)
    np.exp(chances.clip(-60, out=chances), out=chances)  # denormal numbers would slow every later product
    chances /= chances.sum(2, keepdims=True)
    return chances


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
