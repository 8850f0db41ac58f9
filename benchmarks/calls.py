"""phistore as it is used from Python. Each function is called in a process of its own."""

import importlib
import itertools
import time

import numpy as np

import phistore
from benchmarks.measuring import rate, seconds
from benchmarks.peers import BATCH
from phistore.models.runs import RunSampler

_KERAS = ("phistore.models.backend",)
_LIBRARIES = {
    "convert": ("apache_beam", "cv2", "phistore.pipelines.convert", "phistore.pipelines.sources.discovery"),
    "train": _KERAS,
    "materialize": ("apache_beam", *_KERAS),
    "bc": ("phistore.models.bc",),
    "lcb": ("apache_beam", "scipy.linalg"),
    "evaluate": ("ale_py", *_KERAS),
    **dict.fromkeys(("verify", "diagnose", "compare"), _KERAS),
}


def command(name, arguments, options):
    """The seconds that a public function takes once its libraries are imported, as a peer's are."""
    for module in ("phistore.featurestore.store", *_LIBRARIES.get(name, ())):
        importlib.import_module(module)
    start = time.perf_counter()
    result = getattr(phistore, name)(*arguments, **options)
    return time.perf_counter() - start, result


def _draws(rows):
    return itertools.cycle(np.random.default_rng(0).integers(len(rows), size=(4096, BATCH)))


def training_batches(store):
    dataset = phistore.Store(store).dataset("data")
    batches = RunSampler(dataset, range(len(dataset)), phistore.RECIPES["default"], 0).batches()
    return rate(lambda: sum(next(batches)["real"].sum() for _ in range(8)), 8 * BATCH)


def bare_encoder(store):
    """States a second through f alone, from frames in memory, in as many threads as materialize has."""
    from concurrent.futures import ThreadPoolExecutor

    from phistore.models.encoder import Network
    from phistore.pipelines.beam import cores

    opened = phistore.Store(store)
    network, frames = Network.of(opened.artifact("f")), opened.dataset("data").frames(slice(8192 + 3))
    with ThreadPoolExecutor(cores()) as pool:
        return rate(lambda: [*pool.map(lambda _: [*network.runs([frames])], range(cores()))], 8192 * cores())


def gather(store, table, column):
    rows = phistore.Store(store).features(table)
    values, draws = getattr(rows, column), _draws(rows)
    rows.embedding[::8]  # maps the files
    return rate(lambda: values[next(draws)], BATCH)


def encode_again(store):
    """Rows of phi a second without a table: from states read at random, and from states that are in memory."""
    from phistore.models.agent import Featurizer

    opened = phistore.Store(store)
    dataset, featurizer = opened.dataset("data"), Featurizer(opened.artifact("f"))
    draws = _draws(dataset)
    ready = dataset.stacks(next(draws))
    return rate(lambda: featurizer.phi(dataset.stacks(next(draws))), BATCH), rate(lambda: featurizer.phi(ready), BATCH)


def readers(store):
    """Transitions of embeddings a second, by each way of reading them, and the seconds that a selection takes."""
    import torch

    table = phistore.Store(store).features("data:f")
    source = table.transitions("embedding")
    ours = iter(source.batches(BATCH, epochs=None))
    shuffled = torch.utils.data.RandomSampler(source, replacement=True, num_samples=1 << 40)
    loaded = iter(torch.utils.data.DataLoader(source, BATCH, sampler=shuffled))
    whole = iter(
        torch.utils.data.DataLoader(source, None, sampler=torch.utils.data.BatchSampler(shuffled, BATCH, True))
    )
    return {
        "`.batches()`": rate(lambda: next(ours), BATCH),
        "DataLoader": rate(lambda: next(loaded), BATCH),
        "DataLoader with a batch sampler": rate(lambda: next(whole), BATCH),
    }, seconds(lambda: table.by_return(top=0.5).sample(1000).embedding[:])
