"""A reader's batches as a tf.data.Dataset."""

from typing import Any

from phistore.featurestore.samples import Batches
from phistore.models.backend import prefetched, tensorflow


def tf_dataset(batches: Batches) -> Any:
    """The same batches in the same order, prefetched. Their first axis is static where they never end."""
    tf = tensorflow()
    size = batches.size if batches.epochs is None else None
    signature = {name: tf.TensorSpec((size, *value.shape), value.dtype) for name, value in batches.samples[0].items()}
    return prefetched(batches.__iter__, signature)
