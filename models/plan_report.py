"""What a plan does on its own data: its values, its penalties, its coverage, and whether it diverged."""

import numpy as np

from phistore.errors import PhistoreError
from phistore.models.lsvi import Plan, Planning
from phistore.models.policy import Policy
from phistore.models.steps import Steps
from phistore.spec import Array, Json

_QUANTILES = {"min": 0, "5%": 0.05, "median": 0.5, "95%": 0.95, "max": 1}


def report_on(steps: Steps, config: Planning, plan: Plan, policy: Policy) -> Json:
    """From an evenly spaced sample of the transitions. A diverged plan raises an error."""
    penalty = config.kappa * plan.deviation
    blocks = [block[np.flatnonzero(block["used"])[:: steps.stride]] for block in steps.blocks()]
    q = np.concatenate([policy.scores(b["phi"], b["embedding"], penalty * b["width"]) for b in blocks if len(b)])
    sample, (low, high) = np.concatenate(blocks), config.value_range(steps)
    del blocks
    value, chosen, rows = q.max(1), q.argmax(1), np.arange(len(q))
    agrees, at_max = chosen == sample["action"], float(np.mean(value >= high))
    # The top value claims the best reward at every step. It is believed where the policy's logged steps do earn that,
    # unless they are so few that it picked them for their luck.
    earned = sample["reward"][agrees if agrees.mean() > 0.5 / q.shape[1] else rows].mean()
    unearned = earned < steps.totals.highest - 0.25 * (steps.totals.highest - steps.totals.lowest)
    if not np.isfinite(value).all() or (at_max > 0.5 and unearned):
        raise PhistoreError(
            f"The plan diverged: {at_max:.0%} of its values are at the largest possible, {high:.4g}, while logged "
            f"steps earn {earned:.3g} each. Raise --kappa, --ridge or --trace, or lower --gamma."
        )
    return {
        "transitions": steps.totals.count,
        **plan.report,
        "penalty_scale": penalty,
        "mean_width": steps.totals.mean_width,
        "penalty_of_logged": _quantiles(penalty * sample["width"][rows, sample["action"]]),
        "penalty_of_chosen": _quantiles(penalty * sample["width"][rows, chosen]),
        "coverage": steps.geometry.coverage(sample["phi"], chosen, steps.totals.count / len(sample)),
        "agreement": float(agrees.mean()),
        "mean_value": float(value.clip(low, high).mean()),
        "share_at_min": float(np.mean(value <= low)),
        "share_at_max": at_max,
    }


def _quantiles(values: Array) -> Json:
    return dict(zip(_QUANTILES, np.quantile(values, [*_QUANTILES.values()]).tolist(), strict=True))
