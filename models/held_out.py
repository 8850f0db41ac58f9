"""How every cloning method splits its demonstrations, and scores the part that it held out."""

import numpy as np
from scipy import special

from phistore.spec import Array


def fitted_count(demonstrations: int) -> int:
    """How many are fitted while the last fifth is held out."""
    return demonstrations - max(1, round(demonstrations / 5))


def nll_and_accuracy(logits: Array, action: Array) -> tuple[float, float]:
    """logits: [n, A]. action: [n]."""
    log_p = special.log_softmax(logits, axis=1)
    return float(-log_p[np.arange(len(action)), action].mean()), float(np.mean(log_p.argmax(1) == action))
