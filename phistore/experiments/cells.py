"""Running a comparison: one policy and its score for each game, method, number of demonstrations and seed.

Encoders and policies go to the store, where a rerun or another study finds them. Scores go to the study's folder.
"""

from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from phistore.commands.evaluation import evaluate
from phistore.errors import PhistoreError, require_range
from phistore.experiments.study import Method, Study
from phistore.featurestore.artifact import Artifact
from phistore.featurestore.dataset import Dataset
from phistore.featurestore.files import digest, read_json, write_json
from phistore.featurestore.fourier import Projection
from phistore.featurestore.job import Job
from phistore.featurestore.names import split
from phistore.featurestore.store import Store
from phistore.models.agent import Featurizer
from phistore.models.policy import Policy, make_policy
from phistore.models.recipes import Demonstrations, Hardware, Training, default_steps
from phistore.models.scaling import is_image
from phistore.models.training import make_encoder
from phistore.progress import note
from phistore.spec import Json

RESULTS = "results.json"
_EVALUATION_SEED = 1_000_000
"""Far from the seeds that people try things on."""


@dataclass(frozen=True)
class _Arena:
    store: Store
    dataset: Dataset
    last: int
    teacher: float | None
    rom: str | None

    @classmethod
    def of(cls, store: Store, name: str, study: Study) -> "_Arena":
        dataset, game, demos = store.dataset(name), study.games[name], max(study.demos)
        recorded = dataset.artifact.details["sources"][-1]
        last = game.last or study.last or recorded.get("teacher_steps") or 1_000_000
        require_range(
            f"The number of teacher's steps (--last) among the {len(dataset):,} of {name}",
            last,
            demos,
            len(dataset) - 2,
        )
        if dataset.spec.environment is None:
            raise PhistoreError(f"{name} names no environment to score policies in. Convert it with --env.")
        if dataset.spec.is_atari:
            from phistore.envs.atari import find_rom

            find_rom(dataset.spec.environment, game.rom)  # refuses now what evaluation would refuse after training
        teacher = recorded.get("teacher_score") if game.teacher is None else game.teacher
        return cls(store, dataset, last, teacher, game.rom)

    def policy(self, label: str, method: Method, steps: int | None, count: int, seed: int) -> Artifact:
        name, demos = f"{split(self.dataset.artifact.ref)[0]}.{label}", Demonstrations(self.last, count, seed)
        steps = steps if method.steps is None else method.steps
        if steps is None:
            steps = default_steps(method.recipe, len(self.dataset) - self.last - method.exclude_first)
        training = Training(method.recipe.suited_to(self.dataset), steps, method.exclude_first, self.last, 0)
        if method.policy == "pixels":
            training, held_out_nll = self._tuned(f"{name}.trial", replace(training, seed=seed), demos)
        encoder = make_encoder(self.store, self.dataset, name, training, Hardware())

        def fit(_: Job) -> tuple[Policy, Json]:
            from phistore.models.bc import clone_embeddings

            if method.policy == "pixels":
                return _own_head(encoder), {"held_out_nll": held_out_nll}
            # Only the demonstrations are encoded: a whole table for every cell would cost more than the training.
            rows, featurizer = demos.rows(self.dataset), Featurizer(encoder)
            blocks = [featurizer.embedding(self.dataset.stacks(rows[i : i + 250])) for i in range(0, count, 250)]
            return clone_embeddings(method.policy, np.concatenate(blocks), self.dataset.action[rows], encoder, seed)

        config = {"method": "bc", "policy": method.policy, "demos": count, "last": self.last, "seed": seed}
        return make_policy(self.store, f"{name}.policy", (encoder,), config, fit)

    def _tuned(self, name: str, training: Training, demos: Demonstrations) -> tuple[Training, float]:
        """A fifth of the demonstrations chooses whether to whiten, and when to stop. Then all are used."""
        trials = []
        for whiten in (True, False)[: 1 + is_image(self.dataset.spec)]:
            recipe = replace(training.recipe, whiten_patches=whiten)
            trial = replace(training, recipe=recipe, demonstrations=replace(demos, hold_out=True))
            found = make_encoder(self.store, self.dataset, name, trial, Hardware()).details
            trials.append((replace(trial, steps=found["best_step"], demonstrations=demos), found["held_out_nll"]))
        return min(trials, key=lambda trial: trial[1])


def _own_head(encoder: Artifact) -> Policy:
    """The linear policy that was trained with f, rewritten to read the standardised embedding."""
    heads, projection = encoder.arrays("heads.npz"), Projection.load(encoder)
    kernel, bias = (value for key, value in sorted(heads.items()) if "/policy_head/" in key)
    return Policy(projection.std[:, None] * kernel, bias + projection.mean @ kernel, on_embedding=True)


def run_study(store: Store, study: Study, out: Path) -> Json:
    arenas = {name: _Arena.of(store, name, study) for name in study.games}
    out.mkdir(parents=True, exist_ok=True)
    known: Json = read_json(out / RESULTS)["known"] if (out / RESULTS).exists() else {}
    games = {
        name: {
            "id": arena.dataset.artifact.id,
            "steps": len(arena.dataset),
            "last": arena.last,
            "teacher": arena.teacher,
        }
        for name, arena in arenas.items()
    }
    cells = study.cells()
    for cell in cells:
        arena, method = arenas[cell["game"]], asdict(study.methods[cell["method"]])
        cell["key"] = digest(
            arena.dataset.artifact.id, arena.last, arena.rom, method, cell, study.steps, study.episodes, study.epsilon
        )

    def save() -> Json:
        for name, game in games.items():
            game["random"] = known.get(_random_key(arenas[name], study))
        rows = [{**cell, **known.get(cell["key"], {"status": "pending"})} for cell in cells]
        results = {"study": asdict(study), "games": games, "cells": rows}
        write_json(out / RESULTS, {**results, "known": known})
        return results

    for number, cell in enumerate(cells, start=1):
        if known.get(cell["key"], {}).get("status") != "done":
            save()
            note(
                f"Cell {number} of {len(cells)}: {cell['game']}, {cell['method']}, "
                f"{cell['demos']:,} demonstrations, seed {cell['seed']}"
            )
            known[cell["key"]] = _run_cell(arenas[cell["game"]], study, cell, known)
    return save()


def _random_key(arena: _Arena, study: Study) -> str:
    return digest("random", arena.dataset.spec.to_json(), arena.rom, study.episodes)


def _run_cell(arena: _Arena, study: Study, cell: Json, known: Json) -> Json:
    try:
        method = study.methods[cell["method"]]
        policy = arena.policy(cell["method"], method, study.steps, cell["demos"], cell["seed"])
        play = partial(evaluate, policy.ref, rom=arena.rom, store=arena.store)
        if (key := _random_key(arena, study)) not in known:
            known[key] = play(episodes=study.episodes, seed=_EVALUATION_SEED, epsilon=1)["mean"]
        played = play(
            episodes=method.episodes or study.episodes, seed=_EVALUATION_SEED + cell["seed"], epsilon=study.epsilon
        )
    except PhistoreError as error:
        note(f"That cell failed: {error}")
        return {"status": "failed", "error": str(error)}
    return {
        "status": "done",
        "policy": policy.ref,
        "updates": policy.parent("encoder").config["steps"],
        "held_out_nll": policy.details["held_out_nll"],
        "score": played["mean"],
        "scores": played["scores"],
        "protocol": played["protocol"],
    }
