"""Rep-LCB against the data's own score, BC on the same rows, and no penalty.

    python -m benchmarks.planning RECORDINGS GAME...

RECORDINGS is the folder of GAME.npz. The store must have each dataset GAME, and the encoder GAME.fourier that
`phistore compare benchmarks/recordings.toml` makes.
"""

import json
import sys
from pathlib import Path

import numpy as np

import phistore

ROWS, EPISODES, SEED = 200_000, 20, 2_000_000


def sample_table(game: str) -> tuple[str, np.ndarray]:
    """A table of whole episodes from all through the run, and their numbers. Only these are encoded."""
    store, name = phistore.Store(), f"{game}-sample"
    dataset = store.dataset(game)
    numbers = np.unique(dataset.sample_episodes(ROWS).episode[:])
    if not store.labels.get(name):
        episodes = (
            {
                "observations": one.frames(slice(None)),
                "actions": one.action[:],
                "rewards": one.reward[:],
                "terminated": True,
            }
            for one in map(dataset.episodes, numbers.tolist())
        )
        phistore.convert(episodes, name=name, game=game)
    return phistore.materialize(name, encoder=f"{game}.fourier")["name"], numbers


def compare(recordings: Path, game: str) -> dict:
    table, numbers = sample_table(game)
    rows = len(phistore.Store().features(table))
    result = {"game": game, "rows": rows, "data": float(np.load(recordings / f"{game}.npz")["score"][numbers].mean())}
    for label, fit, options in (
        ("bc", phistore.bc, {"demos": rows, "features": 1024}),
        ("rep-lcb", phistore.lcb, {}),
        ("no-penalty", phistore.lcb, {"kappa": 0}),
    ):
        policy = fit(table, name=f"{game}-{label}", **options)["ref"]
        played = phistore.evaluate(policy, episodes=EPISODES, epsilon=0.01, seed=SEED)
        result[label] = [played["mean"], played["stderr"]]
    return result


if __name__ == "__main__":
    for game in sys.argv[2:]:
        print(json.dumps(compare(Path(sys.argv[1]), game)), flush=True)
