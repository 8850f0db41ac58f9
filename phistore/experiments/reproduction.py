"""`reproduce`."""

import os
from typing import TYPE_CHECKING, Any, Literal

from phistore.errors import PhistoreError, require_choice, require_range

if TYPE_CHECKING:
    from phistore.featurestore.store import StoreLike

_VARIANTS = {"tree": ("zigzag", "released"), "pessimism": ("dense", "sparse", "mixed"), "lock": (), "aliasing": ()}


def reproduce(
    study: Literal["tree", "aliasing", "pessimism", "lock"],
    *,
    variant: str | None = None,
    seeds: int | None = None,
    horizon: int | None = None,
    quick: bool = False,
    figure: str | os.PathLike[str] | None = None,
    store: "StoreLike" = None,
) -> dict[str, Any]:
    """Run one of the papers' small experiments, print its table and draw its figure.

    Args:
        study: tree and aliasing are of imitation, pessimism is of Rep-LCB, and lock is of Rep-UCB.
        variant: For tree, zigzag (the default) or released. For pessimism, only dense, sparse or mixed.
        seeds: By default 10, and 5 for lock.
        horizon: The lock's length. By default 10.
        quick: Run only the study's default point, without its sweeps or other variants.
        figure: The .svg or .png file to draw. By default STUDY.svg.
        store: Taken as by every command, but these studies need none.
    """
    from phistore.experiments.papers.figure import draw
    from phistore.featurestore.pictures import check_target

    require_choice("The study", study, tuple(_VARIANTS))
    require_range("--seeds", seeds, 1, 1000)
    require_range("--horizon", horizon, 1, 100)
    taken = {"--variant": _VARIANTS[study], "--horizon": study == "lock", "--seeds": study != "aliasing"}
    for (option, applies), value in zip(taken.items(), (variant, horizon, seeds), strict=True):
        if value is not None and not applies:
            raise PhistoreError(f"{study} takes no {option}.")
    if variant is not None:
        require_choice("--variant", variant, _VARIANTS[study])
    target = check_target(figure or f"{study}.svg", ".svg", ".png")
    result = _run(study, (variant,) if variant else _VARIANTS[study], seeds, horizon or 10, quick)
    draw(result["points"], result["measure"]).savefig(
        target, metadata={"Date": None} if target.suffix == ".svg" else {}
    )
    return {"study": study, **result, "figure": str(target)}


def _run(study: str, variants: tuple[str, ...], seeds: int | None, horizon: int, quick: bool) -> dict[str, Any]:
    from threadpoolctl import threadpool_limits

    if study == "aliasing":
        from phistore.experiments.papers import aliasing

        return aliasing.study()
    from phistore.experiments.papers import lock, pessimism, tree

    with threadpool_limits(1, "blas"):  # between products this small, idle threads only spin
        if study == "tree":
            return tree.study(variants[0], seeds or 10, sweeps=not quick)
        if study == "pessimism":
            return pessimism.study(variants[:1] if quick else variants, seeds or 10)
        return lock.study(horizon, seeds or 5)
