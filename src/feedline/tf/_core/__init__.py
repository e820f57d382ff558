"""What every namespace builds on: dtypes, shapes, tensors and the error for a missing name.

An operation is a NumPy function under `@op`, which reads its arguments with `array`.
"""

from feedline.tf._core.composite import RaggedTensor, SparseTensor
from feedline.tf._core.dtypes import DType, as_dtype
from feedline.tf._core.missing import missing
from feedline.tf._core.shape import TensorShape
from feedline.tf._core.tensor import Array, Tensor, array, arrays
from feedline.tf._core.wrapping import convert_to_tensor, op, wrap

__all__ = [
    "Array",
    "DType",
    "RaggedTensor",
    "SparseTensor",
    "Tensor",
    "TensorShape",
    "array",
    "arrays",
    "as_dtype",
    "convert_to_tensor",
    "missing",
    "op",
    "wrap",
]
