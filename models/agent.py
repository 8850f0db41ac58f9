"""A stored policy with the encoder that it is pinned to: from states to actions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from phistore.errors import PhistoreError
from phistore.featurestore.artifact import Artifact
from phistore.featurestore.fourier import Projection
from phistore.featurestore.table import Table
from phistore.models.encoder import Network, call_encoder
from phistore.models.policy import Policy
from phistore.spec import Array

EMBEDDING_TOLERANCE = 0.01
"""How far a fresh embedding may be from the stored one, as a share of 1 + its size. Rounding to float16 is 0.001."""


class Featurizer:
    """From frames to the embedding and to phi, through the same rounding as a table's."""

    def __init__(self, encoder: Artifact, function: Callable[[Array], Any] | None = None) -> None:
        self.projection, spec = Projection.load(encoder), encoder.spec
        self._outputs: Callable[[Array], Array] = (
            Network.of(encoder).stacks
            if function is None
            else lambda stacks: call_encoder(function, spec.states(stacks))
        )

    def embedding(self, stacks: Array) -> Array:
        """stacks: [B, stack, *frame_shape], as environments give them."""
        outputs = self._outputs(stacks)
        if outputs.shape[1] != len(self.projection.mean):
            raise PhistoreError(
                f"The encoder gives {outputs.shape[1]} numbers, and the table has {len(self.projection.mean)}."
            )
        return self.projection.standardise(outputs)

    def phi(self, stacks: Array) -> Array:
        return self.projection.expand(self.embedding(stacks))

    def difference(self, table: Table, states: int = 256) -> float:
        """The largest difference between fresh and stored embeddings of a sample, to set against the tolerance."""
        sample = table.sample(min(states, len(table)))
        stored = sample.embedding[:].astype(np.float32)
        fresh = self.embedding(sample.dataset.stacks(sample.row[:]))
        return float(np.nan_to_num(np.abs(fresh - stored) / (1 + np.abs(stored)), nan=np.inf).max())


class Agent:
    def __init__(self, policy: Artifact, function: Callable[[Array], Any] | None = None) -> None:
        encoder = policy.parent("encoder")
        if function is None and "recipe" not in encoder.config:
            raise PhistoreError(
                f"{policy.ref} reads features from your own encoder. From Python, pass that callable as encoder=."
            )
        self.policy, self.featurizer = Policy.load(policy), Featurizer(encoder, function)
        if function and self.featurizer.difference(Table(policy.parent("table"))) > EMBEDDING_TOLERANCE:
            raise PhistoreError(
                f"This encoder does not give the vectors that {policy.ref} was fitted on. Have its weights changed?"
            )

    def scores(self, stacks: Array) -> Array:
        """stacks: [B, stack, *frame_shape], oldest frame first -> [B, A]: logits, or for a plan with no prior Q."""
        policy, embedding = self.policy, self.featurizer.embedding(stacks)
        scores = policy.scores(policy.inputs(embedding, self.featurizer.projection), embedding)
        return scores if policy.temperature is None else scores / policy.temperature

    def act(self, stacks: Array) -> Array:
        """The best action for each."""
        return np.asarray(self.scores(stacks).argmax(1))
