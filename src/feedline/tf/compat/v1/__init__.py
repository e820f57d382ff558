"""`tf.compat.v1`: the older spellings that input functions use. There are no graphs or sessions."""

from feedline.tf import _names
from feedline.tf._core import missing
from feedline.tf._names import *  # noqa: F403
from feedline.tf.compat.v1 import _older
from feedline.tf.compat.v1._older import *  # type: ignore[no-redef]  # noqa: F403

__all__: list[str] = []
__all__ += _names.__all__
__all__ += [name for name in _older.__all__ if name not in __all__]
__getattr__ = missing(
    __name__,
    f"TensorFlow 2's spelling, or {_names.OTHERWISE}",
    {
        **_names.WAYS,
        "Session InteractiveSession Graph placeholder disable_eager_execution disable_v2_behavior": "a loop over the "
        "dataset, since there are no graphs",
        "logging flags app": "Python's logging and argparse, or absl",
    },
    like_numpy=True,
)
