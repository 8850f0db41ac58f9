"""`convert`."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, Literal

from phistore.errors import PhistoreError, require_choice, require_range

if TYPE_CHECKING:
    from phistore.featurestore.store import StoreLike
    from phistore.pipelines.sources.episodes import Known
    from phistore.pipelines.sources.source import Source


def convert(
    source: str | os.PathLike[str] | Iterable[Any],
    *,
    name: str | None = None,
    game: str | None = None,
    last: int | None = None,
    fraction: float | None = None,
    seed: int = 0,
    checkpoints: str | Iterable[int] | None = None,
    rewards: Literal["auto", "early", "aligned"] = "auto",
    env: str | None = None,
    actions: int | None = None,
    stack: int | None = None,
    workers: int | None = None,
    dry_run: bool = False,
    beam_args: Sequence[str] = (),
    store: "StoreLike" = None,
) -> dict[str, Any]:
    """Turn logged experience into a dataset of sequence-chunked TFRecords.

    Args:
        source: DQN Replay or Dopamine folders, RL Unplugged files, folders or globs, Minari datasets, or recordings,
            as paths or as s3:// or gs:// URLs. From Python, also an iterable of episodes.
        name: The dataset's name. With {game} and {run} in it, one call makes many; runs that get the same name are
            joined. By default {game}, or {game}-{run} for several runs of a game.
        game: The Atari game, where the path does not say. Among several games, the one to convert.
        last: Keep exactly the last N steps.
        fraction: Keep whole episodes, drawn at random, that make up this share of the steps.
        seed: The seed of that draw.
        checkpoints: Read only these checkpoints, such as 0-4,49.
        rewards: Whether RL Unplugged's rewards are stored one step early.
        env: The Gymnasium id to evaluate in, for Minari data and your own episodes.
        actions: The number of actions, for your own episodes.
        stack: Frames in a state, for Minari data and your own episodes. By default 1, or 4 with a game.
        workers: Local worker threads. By default, one a core.
        dry_run: Write nothing; report steps, bytes to read and write, and missing files.
        beam_args: Beam's own flags.
        store: The store.
    """
    from phistore.commands.catalogue import summary
    from phistore.featurestore.store import Store
    from phistore.pipelines.beam import Beam
    from phistore.pipelines.choice import Choice
    from phistore.pipelines.convert import Conversion
    from phistore.pipelines.sources.episodes import EpisodeSource
    from phistore.pipelines.sources.unplugged import UnpluggedSource

    require_choice("--rewards", rewards, ("auto", "early", "aligned"))
    choice = Choice(last, fraction, None if fraction is None else seed, _checkpoints(checkpoints))
    opened, beam, known = Store(store), Beam(workers, beam_args), _known(game, env, actions, stack)
    found = _sources(source, game, known)
    if (env or actions or stack) and not all(isinstance(one, EpisodeSource) for one in found):
        raise PhistoreError(
            "--env, --actions and --stack are for Minari and your own episodes; Atari logs fix their own."
        )
    if rewards != "auto" and not any(isinstance(one, UnpluggedSource) for one in found):
        raise PhistoreError("--rewards is for RL Unplugged files; this source's rewards are never shifted.")
    named = _by_name(found, name)
    jobs = [Conversion(key, sources, choice, rewards, asdict(known)) for key, sources in named.items()]
    results = [job.dry_run() if dry_run else summary(job.run(opened, beam)) for job in jobs]
    return results[0] if len(results) == 1 else {"datasets": results}


def _checkpoints(given: str | Iterable[int] | None) -> tuple[int, ...] | None:
    if given is None:
        return None
    text = given if isinstance(given, str) else ",".join(map(str, given))
    numbers: set[int] = set()
    for part in text.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,5})(?:-([0-9]{1,5}))?\s*", part)
        if not match or int(match[1]) > int(match[2] or match[1]):
            raise PhistoreError(f"--checkpoints is {text!r}; give numbers and rising ranges, such as 0-4,49.")
        numbers.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return tuple(sorted(numbers))


def _known(game: str | None, env: str | None, actions: int | None, stack: int | None) -> "Known":
    from phistore.envs.games import game_named
    from phistore.pipelines.sources.episodes import MAX_ACTIONS, Known

    require_range("--actions", actions, 1, MAX_ACTIONS)
    require_range("--stack", stack, 1, 16)
    if game and env:
        raise PhistoreError("Give --game for Atari under DQN's protocol, or --env for a Gymnasium id, but not both.")
    if game:
        spec = game_named(game).spec(legacy_rom=False)
        return Known(spec.environment, spec.actions, stack or spec.stack)
    if env:
        from phistore.envs.gym import describe

        return Known(*describe(env), stack or 1)
    return Known(None, actions, stack or 1)


def _sources(source: Any, game: str | None, known: "Known") -> list["Source"]:
    from phistore.envs.games import game_named
    from phistore.featurestore.places import locate
    from phistore.pipelines.sources.discovery import discover
    from phistore.pipelines.sources.episodes import EpisodeSource
    from phistore.pipelines.sources.minari_data import from_minari

    paths = source if isinstance(source, list | tuple) else [source]
    if paths and all(isinstance(path, str | os.PathLike) for path in paths):
        return discover([locate(path) for path in paths], game_named(game) if game else None, known)
    if not isinstance(source, Iterable) or isinstance(source, dict):
        raise PhistoreError(f"The source is a {type(source).__name__}. Give a path, or an iterable of episodes.")
    return [from_minari(source, known) if hasattr(source, "iterate_episodes") else EpisodeSource(source, known)]


def _by_name(sources: list["Source"], template: str | None) -> dict[str, list["Source"]]:
    from phistore.featurestore.names import check_name

    if not sources:
        raise PhistoreError("The files given are all unfinished downloads.")
    games = [source.environment for source in sources]
    if template is None and None in games:
        raise PhistoreError("This data names no environment to call the dataset after. Give it a --name.")
    if template is None:
        template = "{game}" if len(set(games)) == len(games) else "{game}-{run}"
    named: dict[str, list[Source]] = {}
    for source in sources:
        game = re.sub(r"[^a-z0-9.-]", "_", (source.environment or "").lower())
        name = template.replace("{game}", game).replace("{run}", source.run)
        check_name(name)
        group = named.setdefault(name, [])
        if group and group[0].environment != source.environment:
            raise PhistoreError(
                f"The source holds both {group[0].environment} and {source.environment}. "
                "Choose one with --game, or put {game} in --name."
            )
        group.append(source)
    return named
