"""Tables from an encoder that phistore did not train: any callable, or ready vectors.

Such an encoder's id is a hash of every vector that it gave, so new weights can never stand for old ones. That takes a
full pass each time. Only an unfinished pass is resumed, and only if a sample of states still gives the same outputs.
"""

import os
import tokenize
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from phistore.errors import PhistoreError
from phistore.featurestore.artifact import Artifact
from phistore.featurestore.dataset import Dataset
from phistore.featurestore.files import digest
from phistore.featurestore.fourier import Projection
from phistore.featurestore.job import job
from phistore.featurestore.places import local_path, move_tree, remove_tree
from phistore.featurestore.store import Store
from phistore.models.encoder import call_encoder
from phistore.pipelines.materialize import Embed, publish_table, shard_ranges, table_id, table_name
from phistore.pipelines.tasks import in_this_thread, run_tasks
from phistore.spec import Array

_BATCH = 256
_SAMPLE = 4096


def load_vectors(vectors: Any) -> tuple[Array, str]:
    """An array or an .npy file, which is mapped and not read, and what to call it in a message."""
    if not isinstance(vectors, str | os.PathLike):
        return np.asarray(vectors), "The array of vectors"
    path = local_path(vectors)
    try:
        return np.lib.format.open_memmap(path, "r"), str(path)
    except (ValueError, SyntaxError, OverflowError, tokenize.TokenError) as error:
        raise PhistoreError(f"{path} is not a whole .npy array of numbers: {error}.") from None


@dataclass(frozen=True)
class Outside:
    of_rows: Callable[[Dataset, Array], Array]
    """Row numbers [B] -> f [B, k]."""
    method: str

    @classmethod
    def from_callable(cls, encoder: Callable[[Array], Any]) -> "Outside":
        return cls(lambda dataset, rows: call_encoder(encoder, dataset.states(rows)), "callable")

    @classmethod
    def from_vectors(cls, vectors: Array, where: str, dataset: Artifact) -> "Outside":
        steps = dataset.details["steps"]
        if vectors.ndim != 2 or len(vectors) != steps or vectors.dtype.kind not in "buif":
            raise PhistoreError(
                f"{where} has {vectors.dtype} {vectors.shape}. "
                f"{dataset.ref} needs numbers of shape ({steps}, k), a row a step."
            )
        return cls(lambda _, rows: call_encoder(vectors.__getitem__, rows), "vectors")

    def outputs(self, dataset: Dataset, start: int, stop: int) -> Iterator[Array]:
        for first in range(start, stop, _BATCH):
            yield self.of_rows(dataset, np.arange(first, min(first + _BATCH, stop)))

    def materialize(self, store: Store, artifact: Artifact, name: str, features: int, seed: int) -> Artifact:
        dataset = Dataset(artifact)
        rows = dataset.sample(min(_SAMPLE, len(dataset)), seed).row[:]
        sample = np.concatenate([self.of_rows(dataset, rows[i : i + _BATCH]) for i in range(0, len(rows), _BATCH)])
        if not np.isfinite(sample).all():
            row = rows[np.isfinite(sample).all(axis=1).argmin()]
            raise PhistoreError(f"The encoder gave NaN or infinity for row {row} of {artifact.ref}.")
        projection = Projection.fit([sample], features, seed)
        config = {"method": self.method, "features": features, "seed": seed}
        with job(store, "encoder", name, (artifact,), (config, digest(sample))) as this:
            # The table's shards are made first, in a folder of their own, since the encoder's id depends on them.
            vectors = this.work / "vectors"
            this.begin()
            if self.method == "vectors":  # copying again costs no more than checking would
                remove_tree(vectors)
            (vectors / "out").mkdir(parents=True, exist_ok=True)
            ranges = shard_ranges(len(dataset), 2 * sample.shape[1])
            tasks = [Embed(*shard, artifact, self.outputs, lambda: projection) for shard in ranges]
            receipts = run_tasks(f"materialize {table_name(artifact, name)}", tasks, vectors, in_this_thread)
            projection.save(this.out)
            id = digest("encoder", artifact.id, *vars(projection).values(), [r["shard"]["crc32c"] for r in receipts])
            details = {"spec": artifact.details["spec"], "embedding": sample.shape[1], "features": features}
            encoder = this.publish(id, config, details, keep_work=True)
            with job(store, "table", table_name(artifact, name), (artifact, encoder), "embedding") as table:
                made = table.adopt(table_id(artifact, encoder))
                if made is None:
                    table.clear()
                    table.begin()
                    move_tree(vectors / "out", table.out)
                    made = publish_table(table, receipts)
            this.clear()
        return made
