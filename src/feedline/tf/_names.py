"""The names that `tf` shares with `tf.compat.v1` and `tf.compat.v2`."""

from feedline.tf import (
    _ops,
    data,
    debugging,
    dtypes,
    errors,
    image,
    io,
    lookup,
    math,
    nest,
    ragged,
    random,
    sparse,
    strings,
    train,
)
from feedline.tf._core import RaggedTensor, SparseTensor, Tensor, TensorShape, convert_to_tensor
from feedline.tf._core.specs import RaggedTensorSpec, SparseTensorSpec, TensorSpec
from feedline.tf._functions import function, numpy_function, py_function
from feedline.tf._ops import *  # noqa: F403
from feedline.tf.debugging import Assert
from feedline.tf.dtypes import *  # noqa: F403
from feedline.tf.strings import as_string

__all__ = [
    "RaggedTensor", "RaggedTensorSpec", "SparseTensor", "SparseTensorSpec", "Tensor", "TensorShape", "TensorSpec",
    "convert_to_tensor", "data", "dtypes", "errors", "function", "io", "nest", "numpy_function", "py_function",
    "sparse", "train",
]  # fmt: skip
__all__ += ["Assert", "as_string", "debugging", "image", "lookup", "math", "ragged", "random", "strings"]
__all__ += _ops.__all__
__all__ += dtypes.__all__

OTHERWISE = "NumPy on the tensor's array"
WAYS = {
    **_ops.WAYS,
    "distribute": "dataset.distribute(), which gives each rank its share",
    "estimator config summary saved_model": "TensorFlow itself for the model, and feed it dataset.to_tensorflow()",
}
