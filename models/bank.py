"""The job that stores g of a sample of logged next states, for planning in the learned model."""

import numpy as np

from phistore.errors import PhistoreError
from phistore.featurestore.artifact import Artifact
from phistore.featurestore.files import digest, write_arrays
from phistore.featurestore.job import job
from phistore.featurestore.names import derived_name
from phistore.featurestore.spans import Spans
from phistore.featurestore.store import Store
from phistore.featurestore.table import Table
from phistore.models.model_planner import Bank
from phistore.models.recipes import Recipe
from phistore.spec import Array

_FILE = "bank.npz"


def require_model(encoder: Artifact) -> None:
    if not encoder.config.get("recipe", {}).get("contrastive_weight"):
        raise PhistoreError(f"{encoder.ref} has no g, so it has no model to plan in. Use --planner lsvi.")


def stored_bank(store: Store, table: Table, size: int, seed: int) -> Bank:
    episodes = table.episode_table
    paired = table.within(Spans(episodes.row, episodes.row + episodes.length - 1))
    if not len(paired):
        raise PhistoreError(f"These rows of {table.artifact.ref} have no next states. Use --planner lsvi.")
    rows = paired.sample(min(size, len(paired)), seed).row[:] + 1
    id = digest("bank", table.artifact.id, rows)
    with job(store, "bank", derived_name(table.artifact.ref, "bank"), (table.artifact,), id) as this:
        if not (artifact := this.adopt(id)):
            bank = Bank.of(table.gatherer("embedding")(rows), _g(table, rows), table.projection)
            this.begin()
            write_arrays(this.out / _FILE, {**vars(bank), "rows": rows})
            artifact = this.publish(id, {"seed": seed}, {"spec": table.spec.to_json(), "steps": len(rows)})
    return Bank(**{name: values for name, values in artifact.arrays(_FILE).items() if name != "rows"})


def _g(table: Table, rows: Array) -> Array:
    from phistore.models.backend import ops, quiet
    from phistore.models.encoder import WEIGHTS
    from phistore.models.networks import assign
    from phistore.models.objective import Objective

    encoder, dataset = table.artifact.parent("encoder"), table.dataset
    with quiet():
        imitate = bool(encoder.config.get("demonstrations"))
        model = Objective(table.spec, Recipe.from_json(encoder.config["recipe"]), 0, imitate=imitate)
    assign(model.f.weights, encoder.arrays(WEIGHTS))
    assign(model.other_weights(), encoder.arrays("heads.npz"))
    blocks = (model.g(dataset.stacks(rows[start : start + 256])) for start in range(0, len(rows), 256))
    return np.concatenate([ops.convert_to_numpy(block) for block in blocks])
