"""How format-1/ and format-1.json were made. They stand for what users have stored, so do not make them again."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np

import phistore


def episode(steps, **ending):
    step = np.arange(steps)
    frames = np.zeros((steps, 36, 36), np.uint8)
    frames[:, 0, 0], frames[step, step % 30, 9] = step + 1, 255
    return {"observations": frames, "actions": step % 3, "rewards": step % 7 == 0, **ending}


if __name__ == "__main__":
    store, rows = phistore.Store(Path(__file__).with_name("format-1")), np.array([0, 69, 74])
    phistore.convert(
        [episode(70, truncated=True), episode(5, terminated=True)], name="tiny", stack=4, actions=3, store=store
    )
    recipe = replace(phistore.RECIPES["default"], convolutions=((2, 8, 4), (2, 4, 2)), hidden=(8,))
    phistore.train("tiny", name="f", recipe=recipe, steps=10, embedding=4, features=16, store=store)
    phistore.materialize("tiny", encoder="f", layout="expanded", store=store)
    phistore.select("tiny", name="demos", sample=20, store=store)
    phistore.bc("tiny:f", name="clone", selection="demos", store=store)
    phistore.lcb("tiny:f", name="cautious", gamma=0.9, store=store)
    table = store.features("tiny:f")
    phi = table.projection.expand(table.embedding[rows])
    recorded = {
        "refs": sorted(row["ref"] for row in phistore.list(store=store)),
        "demos": table.select("demos").row[:].tolist(),
        "phi": table.phi[rows].tolist(),
        "scores": {
            name: phistore.Agent(store.artifact(name)).policy.scores(phi).tolist() for name in ("clone", "cautious")
        },
    }
    store.root.with_suffix(".json").write_text(json.dumps(recorded) + "\n")
    shutil.rmtree(store.root / "locks")
