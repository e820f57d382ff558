"""`tf.compat.v2`, which is `tf`."""

from feedline.tf import _names
from feedline.tf._core import missing
from feedline.tf._names import *  # noqa: F403

__all__: list[str] = []
__all__ += _names.__all__
__getattr__ = missing(__name__, _names.OTHERWISE, _names.WAYS, like_numpy=True)
