"""phistore turns logged experience into features once, so that every later experiment is cheap."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from phistore.commands.browsing import gif as gif
    from phistore.commands.browsing import neighbours as neighbours
    from phistore.commands.browsing import select as select
    from phistore.commands.catalogue import delete as delete
    from phistore.commands.catalogue import list as list
    from phistore.commands.catalogue import show as show
    from phistore.commands.catalogue import verify as verify
    from phistore.commands.conversion import convert as convert
    from phistore.commands.diagnosis import diagnose as diagnose
    from phistore.commands.evaluation import evaluate as evaluate
    from phistore.commands.exporting import export as export
    from phistore.commands.exporting import reverb_signature as reverb_signature
    from phistore.commands.learning import materialize as materialize
    from phistore.commands.learning import train as train
    from phistore.commands.policies import bc as bc
    from phistore.commands.policies import lcb as lcb
    from phistore.envs.player import Player as Player
    from phistore.errors import DamagedError as DamagedError
    from phistore.errors import HandedOver as HandedOver
    from phistore.errors import PhistoreError as PhistoreError
    from phistore.experiments.comparison import compare as compare
    from phistore.experiments.comparison import report as report
    from phistore.experiments.demo import demo as demo
    from phistore.experiments.reproduction import reproduce as reproduce
    from phistore.featurestore.dataset import Dataset as Dataset
    from phistore.featurestore.store import Store as Store
    from phistore.featurestore.table import Table as Table
    from phistore.models.agent import Agent as Agent
    from phistore.models.recipes import RECIPES as RECIPES
    from phistore.models.tf_data import tf_dataset as tf_dataset

# Each name is imported when it is first used, so that reading a store never loads TensorFlow or Beam.
_HOMES = {
    "commands.browsing": ("gif", "neighbours", "select"),
    "commands.catalogue": ("delete", "list", "show", "verify"),
    "commands.conversion": ("convert",),
    "commands.diagnosis": ("diagnose",),
    "commands.evaluation": ("evaluate",),
    "commands.exporting": ("export", "reverb_signature"),
    "commands.learning": ("materialize", "train"),
    "commands.policies": ("bc", "lcb"),
    "envs.player": ("Player",),
    "errors": ("DamagedError", "HandedOver", "PhistoreError"),
    "experiments.comparison": ("compare", "report"),
    "experiments.demo": ("demo",),
    "experiments.reproduction": ("reproduce",),
    "featurestore.dataset": ("Dataset",),
    "featurestore.store": ("Store",),
    "featurestore.table": ("Table",),
    "models.agent": ("Agent",),
    "models.recipes": ("RECIPES",),
    "models.tf_data": ("tf_dataset",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"phistore.{module}"), name)
    raise AttributeError(f"module 'phistore' has no attribute {name!r}")


def __dir__() -> "tuple[str, ...]":
    return tuple(name for names in _HOMES.values() for name in names)
