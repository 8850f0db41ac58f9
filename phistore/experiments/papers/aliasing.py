"""The counterexample to bisimulation: a representation with no latent error that cannot be cloned. All is exact."""

import numpy as np

from phistore.envs.small import aliasing
from phistore.models import bounds
from phistore.spec import Json

_GAMMAS = (0.5, 0.7, 0.8, 0.9, 0.95, 0.99)
_DEFAULT = 0.9


def study() -> Json:
    target, latent, points = np.eye(2)[[1, 0, 0, 0, 0, 0]], np.arange(6) % 3, []
    for gamma in _GAMMAS:
        mdp = aliasing(gamma).mdp
        cloned = bounds.latent_clone(mdp, target, latent)
        for method, policy in (("target", target), ("latent-clone", cloned[latent])):
            points.append({"panel": "discount", "x": gamma, "method": method, "mean": mdp.value(policy), "stderr": 0.0})
        if gamma == _DEFAULT:
            terms = {
                "chance_of_left": float(cloned[0, 0]),
                **bounds.theorem_2(mdp, mdp.occupancy(target), target, latent, cloned),
            }
    rows = [{key: point[key] for key in ("method", "mean", "stderr")} for point in points if point["x"] == _DEFAULT]
    return {"measure": "discounted return", "rows": rows, "terms": terms, "points": points}
