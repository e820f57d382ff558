"""`tf.compat.v1.python_io`."""

from __future__ import annotations

from typing import Any

import feedline as fl
from feedline.tf._core import missing
from feedline.tf.io import TFRecordOptions, TFRecordWriter

__all__ = ["TFRecordCompressionType", "TFRecordOptions", "TFRecordWriter", "tf_record_iterator"]
__getattr__ = missing(__name__, "tf.io")


class TFRecordCompressionType:
    NONE, ZLIB, GZIP = range(3)


def tf_record_iterator(path: Any, options: Any = None) -> fl.Iterator:
    return iter(fl.TFRecordDataset([path], TFRecordOptions.get_compression_type_string(options)))
