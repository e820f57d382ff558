"""TensorFlow's spellings and results for input functions, on NumPy: `import feedline.tf as tf`."""

from feedline.tf import _ops, dtypes
from feedline.tf._core import RaggedTensor, SparseTensor, Tensor, TensorShape, convert_to_tensor, missing
from feedline.tf._ops import *  # noqa: F403
from feedline.tf.dtypes import *  # noqa: F403

__all__ = [
    "RaggedTensor",
    "SparseTensor",
    "Tensor",
    "TensorShape",
    "convert_to_tensor",
    "dtypes",
]
__all__ += _ops.__all__
__all__ += dtypes.__all__
__getattr__ = missing(__name__, "NumPy on the tensor's array", _ops.WAYS)
