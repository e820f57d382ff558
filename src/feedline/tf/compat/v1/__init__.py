"""`tf.compat.v1`."""
from feedline.tf._core import missing

__all__ = []
__getattr__ = missing(__name__, "x")
