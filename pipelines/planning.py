"""Rep-LCB from a table: the stored widths, then one of the two planners."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from phistore.featurestore.cache import cache_folder
from phistore.featurestore.job import Job
from phistore.featurestore.table import Table
from phistore.models.bank import stored_bank
from phistore.models.bc import clone
from phistore.models.geometry import Geometry
from phistore.models.lsvi import Planning, iterate
from phistore.models.model_planner import plan_in_model
from phistore.models.plan_report import report_on
from phistore.models.policy import Policy
from phistore.models.recipes import Demonstrations
from phistore.models.steps import Steps
from phistore.pipelines.covariance import GEOMETRY, records, stored_widths
from phistore.pipelines.tasks import Executor
from phistore.progress import bar
from phistore.spec import Array, Json

_CLONED_STEPS, _CLONED_VALUES = 50_000, 1 << 26


def plan_table(
    job: Job, table: Table, config: Planning, ridge: float, bank_size: int | None, seed: int, execute: Executor
) -> tuple[Policy, Json]:
    """With a bank it plans in the learned model, and without one by least-squares value iteration."""
    bank = stored_bank(job.store, table, bank_size, seed) if bank_size else None
    with threadpool_limits(1, "blas"):  # the workers already fill the cores
        stored = stored_widths(job.store, table, ridge, execute)
    geometry = Geometry(**stored.arrays(GEOMETRY))
    logits = np.zeros((table.features + 1, table.spec.actions), np.float32)
    if config.prior:
        logits = _clone_best(table, config.prior_top, seed)

    def blocks() -> Iterator[Array]:
        with bar("lcb: features", stored.details["steps"], "states") as progress:
            for block in records(table, stored, logits, bank.embedding.shape[1] if bank else 0):
                yield block
                progress.update(len(block))

    with Steps.spooled(blocks(), geometry, logits, job.work if isinstance(job.work, Path) else cache_folder()) as steps:
        if bank:
            plan, policy = plan_in_model(steps, bank, table.projection, config)
        else:
            plan = iterate(steps, config)
            policy = plan.policy(steps, config)
        return policy, {"widths": stored.ref, **report_on(steps, config, plan, policy)}


def _clone_best(table: Table, top: float, seed: int) -> Array:
    """The logits of BC on a sample of the best episodes, or of all rows where no episode is whole."""
    best = table.by_return(top=top)
    best = best if len(best) > 1 else table
    order = Demonstrations(None, min(len(best), _CLONED_STEPS, _CLONED_VALUES // table.features), seed).rows(best)
    phi = table.projection.expand(best.embedding[order], table.features)
    policy = clone(phi, best.action[order], table.spec.actions)[0]
    return np.vstack([policy.weights, policy.bias])
