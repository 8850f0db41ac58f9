"""`bc` and `lcb`: policies from stored features alone."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, Literal

from phistore.commands.learning import MAX_SEED
from phistore.errors import PhistoreError, require_choice, require_range

if TYPE_CHECKING:
    from phistore.featurestore.job import Job
    from phistore.featurestore.store import StoreLike
    from phistore.featurestore.table import Table
    from phistore.models.policy import Fit, Policy

MAX_DEMO_VALUES = 1 << 30
"""BC holds phi of its demonstrations in memory: at most 4 GiB."""
_ATARI_TRACE, _ATARI_PRIOR = 0.9, 2.0


def bc(
    table: str,
    *,
    name: str,
    demos: int | None = None,
    last: int | None = None,
    selection: str | None = None,
    policy: Literal["linear", "mlp"] = "linear",
    features: int | None = None,
    seed: int = 0,
    store: "StoreLike" = None,
) -> dict[str, Any]:
    """Clone the logged behaviour: a log-linear policy on stored features.

    Args:
        table: The table, as DATASET:ENCODER.
        name: The policy's name.
        demos: Single steps to draw, of which a fifth choose the regulariser. By default 10,000, or all if there are
            fewer, or the whole of a selection.
        last: Draw from the last N steps. By default 1,000,000, unless a selection is given.
        selection: Draw from a saved selection.
        policy: linear is log-linear in phi. mlp has one hidden layer on the embedding, and needs Keras.
        features: Use only the first N columns of phi, which leaves room for more demonstrations.
        seed: Seeds the draw. The same seed gives the same states under any encoder.
        store: The store.
    """
    from phistore.models.recipes import Demonstrations

    require_choice("--policy", policy, ("linear", "mlp"))
    if features and policy == "mlp":
        raise PhistoreError("--policy mlp reads the embedding, so it takes no --features.")
    last = 1_000_000 if last is None and selection is None else last

    def prepare(rows: "Table") -> tuple[dict[str, Any], "Fit"]:
        require_range("--features", features, 1, rows.features)
        count = demos if demos is not None else len(rows) if selection else min(10_000, len(rows))
        most = min(len(rows), MAX_DEMO_VALUES // (features or rows.features))
        require_range(f"--demos, out of {len(rows):,} steps,", count, 2, most)

        def fit(_: "Job") -> tuple["Policy", dict[str, Any]]:
            from phistore.models.bc import clone_embeddings

            order = Demonstrations(None, count, seed).rows(rows)
            return clone_embeddings(
                policy, rows.embedding[order], rows.action[order], rows.artifact.parent("encoder"), seed, features
            )

        return {"method": "bc", "policy": policy, "demos": count, **({"features": features} if features else {})}, fit

    return _make_policy(store, table, name, last, selection, seed, prepare)


def lcb(
    table: str,
    *,
    name: str,
    planner: Literal["lsvi", "model"] = "lsvi",
    last: int | None = None,
    selection: str | None = None,
    max_steps: int = 500_000,
    features: int | None = None,
    gamma: float = 0.99,
    kappa: float = 2.0,
    ridge: float = 1.0,
    trace: float | None = None,
    prior: float | None = None,
    prior_top: float = 0.3,
    bank: int | None = None,
    seed: int = 0,
    workers: int | None = None,
    beam_args: Sequence[str] = (),
    store: "StoreLike" = None,
) -> dict[str, Any]:
    """Plan with Rep-LCB on stored features. Plans on the same rows, features and ridge share most of their work.

    Args:
        table: The table, as DATASET:ENCODER.
        name: The policy's name.
        planner: lsvi is pessimistic least-squares value iteration. model plans in the encoder's own model of the
            dynamics, under the reward less the penalty.
        last: Plan from the last N steps. By default, from all.
        selection: Plan from a saved selection.
        max_steps: Beyond this many steps, plan from a random sample of episodes of about this size.
        features: How many columns of phi to use. By default 1,024.
        gamma: The discount.
        kappa: The penalty, in standard errors of the regression. 0 turns pessimism off.
        ridge: The ridge, for features of about unit length.
        trace: The lambda of lsvi's multi-step targets. By default 0.9 on Atari, and elsewhere 0: one step.
        prior: How closely to keep to a clone of the best episodes. By default 2 on Atari, and elsewhere 0: not at all.
        prior_top: The share of the episodes that are cloned, best first.
        bank: How many next states the model chooses among. By default 2,048.
        seed: Seeds the sample of episodes, the clone's steps and the bank.
        workers: Local worker threads. By default, one a core.
        beam_args: Beam's own flags, for the job that computes the covariances and widths.
        store: The store.
    """
    from phistore.models.bank import require_model
    from phistore.models.lsvi import Planning
    from phistore.pipelines.beam import Beam
    from phistore.pipelines.planning import plan_table

    require_choice("--planner", planner, ("lsvi", "model"))
    require_range("--max-steps", max_steps, 1)
    require_range("--gamma", gamma, 0, 0.9999)
    require_range("--kappa", kappa, 0, 1e6)
    require_range("--ridge", ridge, 1e-6, 1e12)
    require_range("--trace", trace, 0, 1)
    require_range("--prior", prior, 0, 1e6)
    require_range("--prior-top", prior_top, 0.001, 1)
    if (trace if planner == "model" else bank) is not None:
        raise PhistoreError("--trace is for --planner lsvi, and --bank for --planner model.")
    execute = Beam(workers, beam_args)

    def prepare(rows: "Table") -> tuple[dict[str, Any], "Fit"]:
        # Each action has a d x d covariance, and in the model a J x J matrix of transitions.
        side = int((2**27 / rows.spec.actions) ** 0.5)
        require_range("--features", features, 1, min(rows.features, side))
        require_range("--bank", bank, 1, 2 * side)
        if planner == "model":
            require_model(rows.artifact.parent("encoder"))
        on_atari = rows.spec.is_atari
        config = Planning(
            float(gamma),
            float(kappa),
            trace=float(_ATARI_TRACE * (on_atari and planner == "lsvi") if trace is None else trace),
            prior=float(_ATARI_PRIOR * on_atari if prior is None else prior),
            prior_top=float(prior_top),
        )
        view = rows.sample_episodes(max_steps, seed).prefix(features or min(1024, rows.features, side))
        size = (bank or min(2048, 2 * side)) if planner == "model" else None
        settings = {
            **{"method": "lcb", "planner": planner, "max_steps": max_steps, "features": view.features},
            **asdict(config),
            **{"ridge": float(ridge), "bank": size},
        }
        return settings, lambda job: plan_table(job, view, config, float(ridge), size, seed, execute)

    return _make_policy(store, table, name, last, selection, seed, prepare)


def _make_policy(
    store: "StoreLike",
    table: str,
    name: str,
    last: int | None,
    selection: str | None,
    seed: int,
    prepare: Callable[["Table"], tuple[dict[str, Any], "Fit"]],
) -> dict[str, Any]:
    from phistore.commands.catalogue import summary
    from phistore.featurestore.names import check_name
    from phistore.featurestore.store import Store
    from phistore.models.policy import make_policy

    check_name(name)
    require_range("--last", last, 1)
    require_range("--seed", seed, 0, MAX_SEED)
    opened = Store(store)
    rows = opened.features(table)
    parents = [rows.artifact, opened.artifact(rows.artifact.ref.partition(":")[2], "encoder")]
    if selection is not None:
        parents.append(opened.artifact(selection, "selection"))
        rows = rows.saved(parents[-1])
    if last is not None:
        rows = rows.last(last)
    if len(rows) < 2:
        raise PhistoreError(f"A policy needs at least 2 steps, and these rows of {table} are {len(rows)}.")
    settings, fit = prepare(rows)
    config = {**settings, "last": last, "seed": seed}
    return summary(make_policy(opened, name, tuple(parents), config, fit))
