"""A Minari dataset, as an iterable of episodes."""

import contextlib
import json
import weakref
from collections.abc import Iterator
from typing import Any

from phistore.errors import PhistoreError
from phistore.featurestore.places import Place, files_under, on_disk
from phistore.pipelines.sources.episodes import EpisodeSource, Known
from phistore.spec import Environment

_UNREADABLE = (OSError, ValueError, KeyError, TypeError, AssertionError, RuntimeError)


def minari_folder(path: Place) -> Place | None:
    """The `data` folder of the Minari dataset that `path` is, if it is one."""
    for folder in (path, path / "data"):
        if (folder / "metadata.json").is_file() and ((folder / "main_data.hdf5").exists() or (folder / "0").is_dir()):
            return folder
    return None


def open_minari(folder: Place, known: Known) -> EpisodeSource:
    import minari

    copies = contextlib.ExitStack()
    try:
        # Without these Minari builds the environment, which imports whatever module the file names.
        if not {"observation_space", "action_space"} <= json.loads((folder / "metadata.json").read_bytes()).keys():
            raise ValueError("it does not record its spaces")
        dataset = minari.MinariDataset(copies.enter_context(on_disk(folder)))
    except _UNREADABLE as error:
        raise PhistoreError(f"{folder / 'metadata.json'} is not a readable Minari dataset: {error}.") from None
    weakref.finalize(dataset, copies.close)
    return from_minari(dataset, known, [folder / "metadata.json", *files_under(folder).values()])


def from_minari(dataset: Any, known: Known, files: list[Place] | None = None) -> EpisodeSource:
    from phistore.envs.gym import discrete_actions

    where = files[0].parent if files else dataset.id
    actions = discrete_actions(dataset.action_space, str(where))
    environment, made = known.environment, dataset.env_spec
    if environment is None and made is not None:
        protocol = {
            "kwargs": {key: value for key, value in made.kwargs.items() if key != "render_mode"},
            "max_steps": made.max_episode_steps,
            "wrappers": [wrapper.name for wrapper in made.additional_wrappers],
        }
        environment = Environment("gymnasium", made.id, protocol)

    def episodes() -> Iterator[Any]:
        try:
            yield from dataset.iterate_episodes()
        except _UNREADABLE as error:
            raise PhistoreError(f"The episodes in {where} are cut short or corrupt: {error}.") from None

    return EpisodeSource(episodes(), Known(environment, actions, known.stack), files)
