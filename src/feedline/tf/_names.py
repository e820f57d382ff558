"""The names that `tf` shares with `tf.compat.v1` and `tf.compat.v2`."""

from feedline.tf import (
    _ops,
    data,
    debugging,
    distribute,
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
from feedline.tf._functions import executing_eagerly, function, is_tensor, numpy_function, py_function
from feedline.tf._ops import *  # noqa: F403
from feedline.tf.debugging import Assert, assert_equal, assert_greater, assert_less, assert_rank
from feedline.tf.dtypes import *  # noqa: F403
from feedline.tf.strings import as_string

__all__ = [
    "Assert", "RaggedTensor", "RaggedTensorSpec", "SparseTensor", "SparseTensorSpec", "Tensor", "TensorShape",
    "TensorSpec", "as_string", "assert_equal", "assert_greater", "assert_less", "assert_rank", "convert_to_tensor",
    "data", "debugging", "distribute", "dtypes", "errors", "executing_eagerly", "function", "image", "io", "is_tensor",
    "lookup", "math", "nest", "numpy_function", "py_function", "ragged", "random", "sparse", "strings", "train",
]  # fmt: skip
__all__ += _ops.__all__
__all__ += dtypes.__all__

OTHERWISE = "NumPy on the tensor's array"
WAYS = {
    **_ops.WAYS,
    "bfloat16": "tf.float32 here, and cast the batch in the model",
    "get_logger": "Python's logging",
    "autograph": "the plain function, since nothing is traced",
    "estimator config summary saved_model": "TensorFlow itself for the model, and feed it dataset.to_tensorflow()",
}
