"""Quick measures of whether features are any good, on a sample of transitions."""

import math
from dataclasses import dataclass

import numpy as np

from phistore.spec import Array, Json

CANDIDATES = 256
_RIDGES = (1e-3, 1e-2, 1e-1, 1.0, 10.0)


@dataclass(frozen=True)
class Sample:
    """Transitions in time order. Of every five blocks, three are fitted, one picks the ridge and one is scored."""

    action: Array
    reward: Array
    actions: int

    @property
    def fold(self) -> Array:
        fold: Array = np.arange(len(self.action)) * 20 // len(self.action) % 5
        return fold


def measure(now: Array, after: Array, sample: Sample, kernel: bool) -> Json:
    """now, after: [n, width] features of s and s'. With `kernel` they are phi, and otherwise the embedding."""
    strangers = np.roll(now, len(now) // 2, axis=0)
    centred = now - now.mean(0)
    spectrum = np.linalg.eigvalsh((centred.T @ centred).astype(np.float64))[::-1].clip(0)
    share = spectrum / spectrum.sum() if spectrum.sum() > 1e-6 * len(now) else np.zeros_like(spectrum)
    probe, one_hot = _Probe(centred, sample.fold), np.eye(sample.actions, dtype=np.float32)[sample.action]
    scored = sample.fold == 4
    reward, predicted = sample.reward[scored], probe.predict(sample.reward[:, None])[:, 0]
    moved = now[scored] + _Probe(np.c_[centred, one_hot - one_hot.mean(0)], sample.fold).predict(after - now)
    return {
        "effective_rank": float(np.exp(-share[share > 0] @ np.log(share[share > 0]))) if share.any() else 0.0,
        "spectrum": share[:10].tolist(),
        "kernel_neighbours": _kernel(now, after, kernel),
        "kernel_strangers": _kernel(now, strangers, kernel),
        "retrieval": _retrieval(moved, after[scored]),
        "action_accuracy": float(np.mean(probe.predict(one_hot).argmax(1) == sample.action[scored])),
        "reward_r2": float(1 - np.mean((predicted - reward) ** 2) / reward.var()) if reward.var() else None,
    }


def _kernel(a: Array, b: Array, from_phi: bool) -> float:
    values = 2 * np.mean(a * b, axis=1) if from_phi else np.exp(-np.mean((a - b) ** 2, axis=1) / 2)
    return float(np.median(values))


def _retrieval(predicted: Array, after: Array) -> float:
    """How often the true s' is the nearest to its prediction, among 256. A tie counts as a share of a hit."""
    hits = []
    for start in range(0, len(after), CANDIDATES):
        guess, true = predicted[start : start + CANDIDATES], after[start : start + CANDIDATES]
        distance = (true**2).sum(1) - 2 * guess @ true.T
        nearest = distance <= distance.min(1, keepdims=True) + 1e-4
        hits.append(np.diag(nearest) / nearest.sum(1))
    return float(np.concatenate(hits).mean())


class _Probe:
    """Ridge regression, predicting for the scored fold."""

    def __init__(self, x: Array, fold: Array) -> None:
        self._fold = fold
        self._variance, axes = np.linalg.eigh(x[fold < 3].T @ x[fold < 3] / np.count_nonzero(fold < 3))
        self._x = x @ axes

    def predict(self, y: Array) -> Array:
        fit, choose = self._fold < 3, self._fold == 3
        mean = y[fit].mean(0)
        moments = self._x[fit].T @ (y[fit] - mean) / np.count_nonzero(fit)
        unit = max(float(self._variance.mean()), 1e-12)
        options = [moments / (self._variance.clip(0) + ridge * unit)[:, None] for ridge in _RIDGES]
        best = min(options, key=lambda weights: np.mean((self._x[choose] @ weights + mean - y[choose]) ** 2))
        predicted: Array = self._x[self._fold == 4] @ best + mean
        return predicted


def findings(measures: dict[str, Json], width: int, contrastive_loss: float | None) -> list[str]:
    """What is wrong, in words."""
    f, phi, control = measures["embedding"], measures["phi"], measures.get("untrained phi")
    found = []
    if f["effective_rank"] < min(3, 1 + (width - 1) / 10):
        found.append(f"collapse: the {width} numbers of f vary in only {f['effective_rank']:.1f} directions.")
    if phi["kernel_neighbours"] < 0.1 or phi["kernel_neighbours"] < phi["kernel_strangers"] + 0.05 < 0.9:
        found.append(
            f"hash-like phi: consecutive states have a kernel value of {phi['kernel_neighbours']:.2f}, and strangers "
            f"{phi['kernel_strangers']:.2f}, so a policy cannot carry what it learns to nearby states."
        )
    solved = contrastive_loss is not None and contrastive_loss < 0.1 * math.log(CANDIDATES)
    if solved and control and phi["action_accuracy"] <= control["action_accuracy"] + 0.02:
        found.append(
            f"trivial contrastive task: its loss fell to {contrastive_loss:.2f}, yet phi predicts the action no better "
            "than an untrained encoder's. s and s' share frames, so any code for those solves the task."
        )
    return found
