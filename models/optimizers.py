"""A recipe's optimizer."""

from typing import Any

from phistore.models.backend import keras, ops
from phistore.models.recipes import Recipe


class GramMuon(keras.optimizers.Muon):
    """The same update for a third of the arithmetic, by iterating on the small Gram matrix of a long kernel.

    That squares the condition number. It suits a CPU's float32, but not an accelerator's shorter products.
    """

    def zeropower_via_newtonschulz5(self, x: Any, steps: int) -> Any:
        if x.shape[0] < 2 * x.shape[1]:
            return super().zeropower_via_newtonschulz5(x, steps)
        x = x / (ops.sqrt(ops.sum(x * x)) + 1e-7)
        gram, identity, product = ops.einsum("ni,nj->ij", x, x), ops.eye(x.shape[1]), None
        for _ in range(steps):
            factor = self.muon_a * identity + self.muon_b * gram + self.muon_c * ops.matmul(gram, gram)
            gram = ops.matmul(ops.matmul(factor, gram), factor)
            product = factor if product is None else ops.matmul(product, factor)
        return ops.matmul(x, product)


def make_optimizer(recipe: Recipe, steps: int, device: str) -> Any:
    rate = recipe.learning_rate
    schedule = keras.optimizers.schedules.PolynomialDecay(rate, max(steps, 1), rate / 50) if recipe.decay else rate
    if recipe.optimizer == "adam":
        return keras.optimizers.Adam(schedule)
    kind = GramMuon if device == "cpu" else keras.optimizers.Muon
    return kind(schedule, weight_decay=recipe.weight_decay, adam_weight_decay=None, exclude_layers=["head", "conv0"])
