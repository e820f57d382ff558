"""TensorFlow's spellings and results for input functions, on NumPy: `import feedline.tf as tf`.

>>> import feedline.tf as tf
>>> ds = tf.data.Dataset.from_tensor_slices(["a", "b"]).map(lambda name: tf.cast(name == "b", tf.int32)).batch(2)
>>> next(iter(ds)).numpy()
array([0, 1], dtype=int32)
"""

from feedline.tf import _names, compat
from feedline.tf._core import missing
from feedline.tf._names import *  # noqa: F403

__all__ = ["compat"]
__all__ += _names.__all__
__getattr__ = missing(__name__, _names.OTHERWISE, _names.WAYS, like_numpy=True)
__version__ = "2.21.0+feedline"  # The release whose results this follows.
