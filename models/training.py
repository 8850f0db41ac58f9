"""The job that makes an encoder. It loads Keras only if there is training left to do."""

import gc
from dataclasses import asdict

from phistore.errors import require_range
from phistore.featurestore.artifact import Artifact
from phistore.featurestore.dataset import Dataset
from phistore.featurestore.job import job
from phistore.featurestore.names import check_name
from phistore.featurestore.store import Store
from phistore.models.recipes import Hardware, Training


def make_encoder(store: Store, dataset: Dataset, name: str, config: Training, hardware: Hardware) -> Artifact:
    check_name(name)
    among = f"for the {len(dataset):,} steps of {dataset.artifact.ref},"
    require_range(f"--exclude-last, {among}", config.exclude_last, 0, len(dataset) - 2)
    require_range(f"--exclude-first, {among}", config.exclude_first, 0, max(0, len(dataset) - config.exclude_last - 66))
    with job(store, "encoder", name, (dataset.artifact,), asdict(config)) as this:
        if finished := this.finished():
            return finished
        from phistore.models.trainer import fit

        encoder = fit(this, dataset, config, hardware)
    gc.collect()  # a model's graphs are in reference cycles, and would pile up over the cells of a study
    return encoder
