"""`tf.data.experimental`."""

from feedline import AUTOTUNE, INFINITE_CARDINALITY, UNKNOWN_CARDINALITY
from feedline.tf._core import missing
from feedline.tf.data._options import (
    AutoShardPolicy,
    AutotuneAlgorithm,
    AutotuneOptions,
    DistributeOptions,
    ExternalStatePolicy,
    OptimizationOptions,
    ThreadingOptions,
)
from feedline.tf.data.experimental import _older
from feedline.tf.data.experimental._makers import CsvDataset, make_batched_features_dataset, make_csv_dataset
from feedline.tf.data.experimental._older import *  # noqa: F403

__all__ = [
    "AUTOTUNE", "INFINITE_CARDINALITY", "UNKNOWN_CARDINALITY", "AutoShardPolicy", "AutotuneAlgorithm",
    "AutotuneOptions", "CsvDataset", "DistributeOptions", "ExternalStatePolicy", "OptimizationOptions",
    "ThreadingOptions", "make_batched_features_dataset", "make_csv_dataset",
]  # fmt: skip
__all__ += _older.__all__
__getattr__ = missing(
    __name__,
    "the methods of Dataset, with NumPy in their functions",
    {
        "service": 'fl.Options(executor="ray")',
        "pad_to_cardinality": 'dataset.distribute(remainder="pad")',
        "SqlDataset": "Dataset.from_generator over a sqlite3 cursor",
        "group_by_reducer Reducer": "Dataset.reduce, or a dict in a loop over the dataset",
        "prefetch_to_device copy_to_device": "dataset.to_torch(device=...) or dataset.to_jax(sharding)",
    },
)
