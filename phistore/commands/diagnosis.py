"""`diagnose`."""

import importlib.util
from typing import TYPE_CHECKING, Any

from phistore.errors import PhistoreError, require_range

if TYPE_CHECKING:
    from phistore.featurestore.store import StoreLike
    from phistore.featurestore.table import Table
    from phistore.spec import Array

_FEATURES = 1024


def diagnose(
    table: str, *, last: int | None = None, sample: int = 8000, seed: int = 0, store: "StoreLike" = None
) -> dict[str, Any]:
    """Tell in seconds whether a table's features are any good, before and after the Fourier map.

    Args:
        table: The table, as DATASET:ENCODER.
        last: Look only at the last N steps. By default those that the encoder's training left out, or all.
        sample: How many transitions to look at.
        seed: Seeds the sample.
        store: The store.
    """
    import numpy as np

    from phistore.featurestore.fourier import Projection
    from phistore.featurestore.spans import Spans
    from phistore.featurestore.store import Store
    from phistore.models.diagnostics import Sample, findings, measure

    require_range("--last", last, 1)
    require_range("--sample", sample, 100, 100_000)
    whole = Store(store).features(table)
    encoder, episodes = whole.artifact.parent("encoder"), whole.episode_table
    left_out = encoder.config.get("exclude_last", 0) * (encoder.parents["dataset"] == whole.dataset_id)
    last = min(last or (left_out if left_out >= 1000 else len(whole)), len(whole))
    paired = whole.last(last).within(Spans(episodes.row, episodes.row + episodes.length - 1))
    if len(paired) < 100:
        raise PhistoreError(f"These rows of {table} have {len(paired)} transitions, and 100 are needed.")
    rows = paired.sample(min(sample, len(paired)), seed).row[:]
    taken = Sample(whole.action[rows], whole.reward[rows], whole.spec.actions)
    embeddings = {"": whole.embedding[np.stack([rows, rows + 1])]}
    if importlib.util.find_spec("keras"):
        outputs = _untrained(whole, rows, seed)
        embeddings["untrained "] = Projection.fit([outputs[0]], 1, seed).standardise(outputs)
    measures = {}
    for label, (now, after) in embeddings.items():
        measures[f"{label}embedding"] = measure(now.astype(np.float32), after.astype(np.float32), taken, kernel=False)
        phi = (whole.projection.expand(values, _FEATURES) for values in (now, after))
        measures[f"{label}phi"] = measure(next(phi), next(phi), taken, kernel=True)
    loss = encoder.details.get("losses", {}).get("contrastive")
    return {
        "table": whole.artifact.ref,
        "last": last,
        "transitions": len(rows),
        "commonest_action": float(np.bincount(taken.action).max() / len(rows)),
        "contrastive_loss": loss,
        "measures": measures,
        "findings": findings(measures, encoder.details["embedding"], loss),
    }


def _untrained(table: "Table", rows: "Array", seed: int) -> "Array":
    """f of s and s' [2, n, k], from the encoder's network, or the default one, with its first weights."""
    from dataclasses import replace

    import numpy as np

    from phistore.models.encoder import Network
    from phistore.models.recipes import RECIPES, Recipe
    from phistore.models.runs import RunSampler
    from phistore.models.scaling import input_scaling

    encoder, dataset = table.artifact.parent("encoder"), table.dataset
    recipe = Recipe.from_json(encoder.config["recipe"]) if "recipe" in encoder.config else RECIPES["default"]
    recipe = replace(recipe, embedding=encoder.details["embedding"])
    network = Network(table.spec, recipe, seed)
    network.set_scaling(input_scaling(table.spec, RunSampler(dataset, range(len(dataset)), recipe, seed), recipe))
    pairs = np.c_[rows, rows + 1].ravel()
    blocks = [network.stacks(dataset.stacks(pairs[i : i + 256])) for i in range(0, len(pairs), 256)]
    return np.concatenate(blocks).reshape(len(rows), 2, -1).swapaxes(0, 1)
