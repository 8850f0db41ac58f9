"""Rep-LCB with its defaults on the bundled recordings, against the data's own score, BC, and two controls.

uv run python -m benchmarks.planning GAME...
"""

import sys
from pathlib import Path

import numpy as np

import phistore
from benchmarks.inputs import RECORDINGS, emulated
from benchmarks.measuring import report

WORK = Path("benchmark-data")
UPDATES, EPISODES, SEED = 3000, 30, 3_000_000


def scores(game):
    dataset = emulated(game, WORK)
    store, encoder = phistore.Store(dataset.artifact.root), f"{game}.fourier"
    phistore.train(game, name=encoder, steps=UPDATES, store=store)
    table = phistore.materialize(game, encoder=encoder, store=store)["name"]
    best = phistore.select(dataset.by_return(top=0.3), name=f"{game}-best", store=store)["name"]
    yield "{:,.1f}".format(np.load(RECORDINGS / f"{game}.npz")["score"].mean())
    for fit, options in (
        (phistore.bc, {"demos": len(dataset), "features": 1024}),
        (phistore.lcb, {}),
        (phistore.lcb, {"kappa": 0}),
        (phistore.bc, {"selection": best, "demos": 50_000, "features": 1024}),
    ):
        policy = fit(table, name=f"{game}-policy", store=store, **options)["ref"]
        played = phistore.evaluate(policy, episodes=EPISODES, epsilon=0.01, seed=SEED, store=store)
        yield "{mean:,.1f} ± {stderr:.1f}".format(**played)


if __name__ == "__main__":
    report("game", "the data", "BC", "Rep-LCB", "no penalty", "the clone alone")
    for game in sys.argv[1:]:
        report(game.title(), *scores(game))
