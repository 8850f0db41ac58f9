"""Rep-LCB from a table: the stored widths, then one of the two planners."""

from collections.abc import Iterator
from pathlib import Path

from threadpoolctl import threadpool_limits

from phistore.featurestore.cache import cache_folder
from phistore.featurestore.job import Job
from phistore.featurestore.table import Table
from phistore.models.bank import stored_bank
from phistore.models.geometry import Geometry
from phistore.models.lsvi import Planning, iterate
from phistore.models.model_planner import plan_in_model
from phistore.models.plan_report import report_on
from phistore.models.policy import Policy
from phistore.models.steps import Steps
from phistore.pipelines.covariance import GEOMETRY, records, stored_widths
from phistore.pipelines.tasks import Executor
from phistore.progress import bar
from phistore.spec import Array, Json


def plan_table(
    job: Job, table: Table, config: Planning, ridge: float, bank_size: int | None, seed: int, execute: Executor
) -> tuple[Policy, Json]:
    """With a bank it plans in the learned model, and without one by least-squares value iteration."""
    bank = stored_bank(job.store, table, bank_size, seed) if bank_size else None
    with threadpool_limits(1, "blas"):  # the workers already fill the cores
        stored = stored_widths(job.store, table, ridge, execute)
    geometry = Geometry(**stored.arrays(GEOMETRY))

    def blocks() -> Iterator[Array]:
        with bar("lcb: features", stored.details["steps"], "states") as progress:
            for block in records(table, stored, geometry, config.support, bank.embedding.shape[1] if bank else 0):
                yield block
                progress.update(len(block))

    with Steps.spooled(blocks(), geometry, job.work if isinstance(job.work, Path) else cache_folder()) as steps:
        if bank:
            plan, policy = plan_in_model(steps, bank, table.projection, config)
        else:
            plan = iterate(steps, config)
            policy = plan.policy(steps, config)
        return policy, {"widths": stored.ref, **report_on(steps, config, plan, policy)}
