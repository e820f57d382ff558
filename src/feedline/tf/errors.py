"""`tf.errors`: TensorFlow's names for the exceptions that feedline raises."""

from feedline.errors import DataLossError
from feedline.tf._core import missing

OpError, InvalidArgumentError = Exception, ValueError
NotFoundError, AlreadyExistsError, PermissionDeniedError = FileNotFoundError, FileExistsError, PermissionError


class OutOfRangeError(Exception):
    """`get_next` was called after the last element."""


__all__ = [
    "AlreadyExistsError",
    "DataLossError",
    "InvalidArgumentError",
    "NotFoundError",
    "OpError",
    "OutOfRangeError",
    "PermissionDeniedError",
]
__getattr__ = missing(__name__, "Python's own exceptions")
