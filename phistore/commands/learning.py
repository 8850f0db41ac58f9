"""`train` and `materialize`."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

from phistore.errors import PhistoreError, require_choice, require_range

if TYPE_CHECKING:
    from phistore.featurestore.store import StoreLike
    from phistore.models.recipes import Recipe
    from phistore.spec import Array

MAX_SEED = 2**32 - 1


def train(
    dataset: str,
    *,
    name: str,
    recipe: "str | Recipe" = "default",
    steps: int | None = None,
    exclude_last: int = 0,
    exclude_first: int = 0,
    seed: int = 0,
    embedding: int | None = None,
    features: int | None = None,
    recency: float | None = None,
    device: Literal["auto", "cpu", "gpu", "tpu"] = "auto",
    precision: Literal["auto", "float32", "mixed_bfloat16"] = "auto",
    xla: bool | None = None,
    checkpoint_seconds: float = 10,
    store: "StoreLike" = None,
) -> dict[str, Any]:
    """Learn contrastive Fourier features from a dataset. Running it again resumes it.

    Args:
        dataset: The dataset's name.
        name: The encoder's name.
        recipe: default; large, the same with DQN's network; or paper, Nachum and Yang's own.
            For comparison: no-contrastive, energy, deepmdp and dbc.
        steps: Updates, of 256 transitions each. By default four passes over the data, between 1,000 and 8,000.
            0 gives an untrained encoder, as a control.
        exclude_last: Keep the last N steps out, so that the encoder never sees the demonstrations.
        exclude_first: Keep the first N steps out, and the rest of the chunk that they end in.
        seed: Seeds the weights, the batches and the Fourier projection.
        embedding: The width of f. By default 256.
        features: The number of Fourier features. By default 8192.
        recency: How much batches favour late steps; 1 draws all alike. By default 3 on the log of one agent's training,
            and 1 on other data or with the paper's recipe.
        device: Where to train. auto takes all GPUs if there are any, and never looks for a TPU.
        precision: By default, whichever is measured faster on this device.
        xla: Whether to compile the step. By default, whichever is measured faster on this device.
        checkpoint_seconds: The time between checkpoints.
        store: The store.
    """
    from phistore.commands.catalogue import summary
    from phistore.featurestore.store import Store
    from phistore.models.recipes import RECIPES, Hardware, Training, default_steps
    from phistore.models.training import make_encoder

    if isinstance(recipe, str):
        require_choice("--recipe", recipe, tuple(RECIPES))
        recipe = RECIPES[recipe]
    require_choice("--device", device, ("auto", "cpu", "gpu", "tpu"))
    require_choice("--precision", precision, ("auto", "float32", "mixed_bfloat16"))
    require_range("--steps", steps, 0)
    require_range("--seed", seed, 0, MAX_SEED)
    require_range("--checkpoint-seconds", checkpoint_seconds, 0)
    opened = Store(store)
    data = opened.dataset(dataset)
    given: dict[str, Any] = {"embedding": embedding, "features": features, "recency": recency}
    recipe = replace(recipe.suited_to(data), **{key: value for key, value in given.items() if value is not None})
    steps = default_steps(recipe, len(data) - exclude_first - exclude_last) if steps is None else steps
    config, hardware = (
        Training(recipe, steps, exclude_first, exclude_last, seed),
        Hardware(device, precision, xla, checkpoint_seconds),
    )
    return summary(make_encoder(opened, data, name, config, hardware))


def materialize(
    dataset: str,
    *,
    encoder: "str | Callable[[Array], Any] | None" = None,
    layout: Literal["compact", "expanded"] | None = None,
    vectors: "str | os.PathLike[str] | Array | None" = None,
    name: str | None = None,
    features: int = 8192,
    seed: int = 0,
    workers: int | None = None,
    beam_args: Sequence[str] = (),
    store: "StoreLike" = None,
) -> dict[str, Any]:
    """Store the features of every state, as the table DATASET:ENCODER.

    Args:
        dataset: The dataset's name.
        encoder: A trained encoder's name. From Python, also any callable from a batch of states to vectors.
        layout: compact keeps f and computes phi as it is read; expanded keeps phi too. By default a new table is
            compact, and one that exists stays as it is.
        vectors: In place of an encoder, an .npy file with one ready vector for each step.
        name: The name to give the encoder of your own callable or vectors.
        features: The number of Fourier features, for your own callable or vectors.
        seed: The seed of their projection.
        workers: Local worker threads. By default, one a core.
        beam_args: Beam's own flags.
        store: The store.
    """
    from phistore.commands.catalogue import summary
    from phistore.featurestore.fourier import MAX_FEATURES
    from phistore.featurestore.names import check_name
    from phistore.featurestore.store import Store
    from phistore.pipelines.beam import Beam
    from phistore.pipelines.materialize import materialize_table, set_layout
    from phistore.pipelines.outside import Outside, load_vectors
    from phistore.pipelines.tasks import Executor, in_this_thread

    require_choice("--layout", layout or "compact", ("compact", "expanded"))
    require_range("--features", features, 1, MAX_FEATURES)
    require_range("--seed", seed, 0, MAX_SEED)
    if (encoder is None) == (vectors is None):
        raise PhistoreError("Give either --encoder or --vectors.")
    opened = Store(store)
    data = opened.artifact(dataset, "dataset")
    execute: Executor = in_this_thread
    if isinstance(encoder, str):
        if (name, features, seed) != (None, 8192, 0):
            raise PhistoreError(f"--name, --features and --seed are for your own vectors; {encoder} has its own.")
        execute = Beam(workers, beam_args)
        table = materialize_table(opened, data, opened.artifact(encoder, "encoder"), execute)
    else:
        if name is None:
            raise PhistoreError("Your own encoder or vectors need a --name.")
        if beam_args:
            raise PhistoreError("Your own encoder or vectors run in this process, and take no Beam flags.")
        check_name(name)
        outside = Outside.from_callable(encoder) if encoder else Outside.from_vectors(*load_vectors(vectors), data)
        table = outside.materialize(opened, data, name, features, seed)
    return summary(set_layout(opened, table, layout, execute) if layout else table)
