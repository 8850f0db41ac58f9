"""A comparison's settings, from the command line or a TOML file, and the cells that they make."""

import itertools
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from phistore.errors import PhistoreError, require_choice, require_range
from phistore.featurestore.names import check_name
from phistore.models.recipes import NETWORK_ONLY, RECIPES, Recipe
from phistore.spec import Json


@dataclass(frozen=True)
class Method:
    recipe: Recipe
    policy: Literal["linear", "mlp", "pixels"]
    """With "pixels", the cloning loss trains f too."""
    steps: int | None = None
    exclude_first: int = 0
    demos: list[int] | None = None
    episodes: int | None = None
    """These two take the place of the study's, so that a control can cost less."""


def _from_pixels(recipe: Recipe) -> Method:
    """With so few labels, held-out likelihood prefers Adam at a low rate. It is constant, as training stops early."""
    return Method(replace(recipe, optimizer="adam", learning_rate=5e-4, decay=False), "pixels")


METHODS = {
    "fourier": Method(RECIPES["default"], "linear"),
    "vanilla": _from_pixels(NETWORK_ONLY),
    "large": Method(RECIPES["large"], "linear"),
    "paper": Method(RECIPES["paper"], "linear"),
    "energy": Method(RECIPES["energy"], "mlp"),
    "deepmdp": Method(RECIPES["deepmdp"], "mlp"),
    "deepmdp-end2end": _from_pixels(RECIPES["deepmdp"]),
    "dbc": Method(RECIPES["dbc"], "mlp"),
    "dbc-end2end": _from_pixels(RECIPES["dbc"]),
    "untrained": Method(RECIPES["default"], "linear", steps=0),
    "no-contrastive": Method(RECIPES["no-contrastive"], "linear"),
}


@dataclass(frozen=True)
class Game:
    last: int | None = None
    """The teacher's steps: the encoder never sees them, and the demonstrations come from them."""
    teacher: float | None = None
    """The teacher's score."""
    rom: str | None = None


@dataclass(frozen=True)
class Study:
    games: dict[str, Game]
    methods: dict[str, Method]
    demos: list[int]
    seeds: int
    episodes: int
    steps: int | None
    last: int | None
    epsilon: float = 0.001

    def __post_init__(self) -> None:
        require_range("seeds", self.seeds, 1, 1000)
        require_range("episodes", self.episodes, 1, 1_000_000)
        require_range("steps", self.steps, 1)
        require_range("epsilon", self.epsilon, 0, 1)
        for count in self.demos:
            require_range("demos", count, 2, 100_000)
        for name, method in self.methods.items():
            if any(count not in self.demos for count in method.demos or ()):
                raise PhistoreError(
                    f"demos of methods.{name} is {method.demos}; choose among the study's {self.demos}."
                )
        if not (self.games and self.methods and self.demos):
            raise PhistoreError("A comparison needs at least one game, one method and one number of demonstrations.")

    def cells(self) -> list[Json]:
        """Seeds vary slowest, so that a study that is stopped early has one of everything."""
        return [
            {"game": game, "method": name, "demos": demos, "seed": seed}
            for seed, game, (name, method) in itertools.product(range(self.seeds), self.games, self.methods.items())
            for demos in dict.fromkeys(self.demos)
            if demos in (method.demos or self.demos)
        ]


_SETTINGS = {
    "games": dict,
    "methods": dict,
    "demos": list,
    "seeds": int,
    "episodes": int,
    "steps": int,
    "last": int,
    "epsilon": (int, float),
}
_GAME = {"last": int, "teacher": (int, float), "rom": str}
_METHOD = {
    "like": str,
    "steps": int,
    "embedding": int,
    "features": int,
    "exclude_first": int,
    "demos": list,
    "episodes": int,
}


def make_study(settings: Json, path: Path | None = None) -> Study:
    """`settings` has a table for each game and each method. What the file at `path` says takes their place."""
    try:
        if path:
            settings = settings | _checked(tomllib.loads(path.read_text("utf-8-sig")), _SETTINGS, "the file")
        if not all(type(count) is int for count in settings["demos"]):
            raise PhistoreError(f"demos is {settings['demos']}; it must be a list of whole numbers.")
        games = {name: Game(**_checked(value, _GAME, f"games.{name}")) for name, value in settings["games"].items()}
        methods = {name: _method(name, value) for name, value in settings["methods"].items()}
        return Study(**{**settings, "games": games, "methods": methods})
    except (PhistoreError, ValueError) as error:
        raise PhistoreError(f"{path}: {error}" if path else str(error)) from None


def _checked(table: Any, types: dict[str, Any], where: str) -> Json:
    if not isinstance(table, dict):
        raise PhistoreError(f"{where} must be a table.")
    for key, value in table.items():
        require_choice(f"A key of {where}", key, tuple(types))
        if isinstance(value, bool) or not isinstance(value, types[key]):
            raise PhistoreError(f"{key} of {where} is {value!r}, which is of the wrong type.")
    return table


def _method(name: str, table: Any) -> Method:
    """A known method, or a variation of the one that it is `like`."""
    check_name(name)
    options = {**_checked(table, _METHOD, f"methods.{name}")}
    like = options.pop("like", name)
    require_choice("A method", like, tuple(METHODS))
    widths = {key: options.pop(key) for key in ("embedding", "features") if key in options}
    require_range(f"steps of methods.{name}", options.get("steps"), METHODS[like].policy == "pixels")
    require_range(f"episodes of methods.{name}", options.get("episodes"), 1, 1_000_000)
    return replace(METHODS[like], recipe=replace(METHODS[like].recipe, **widths), **options)
