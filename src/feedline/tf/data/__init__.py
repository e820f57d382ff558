"""`tf.data`."""

from feedline import AUTOTUNE, INFINITE_CARDINALITY, UNKNOWN_CARDINALITY
from feedline.tf._core import missing
from feedline.tf.data import experimental
from feedline.tf.data._dataset import Dataset
from feedline.tf.data._iterator import Iterator, NumpyIterator
from feedline.tf.data._options import Options, ThreadingOptions
from feedline.tf.data._readers import FixedLengthRecordDataset, TextLineDataset, TFRecordDataset

__all__ = [
    "AUTOTUNE", "INFINITE_CARDINALITY", "UNKNOWN_CARDINALITY", "Dataset", "FixedLengthRecordDataset", "Iterator",
    "NumpyIterator", "Options", "TFRecordDataset", "TextLineDataset", "ThreadingOptions", "experimental",
]  # fmt: skip
__getattr__ = missing(__name__, "the methods of Dataset, which has all of feedline's too")
