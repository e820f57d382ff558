"""`tf.dtypes`."""

from feedline.tf._core import DType, as_dtype, missing
from feedline.tf._core.dtypes import BY_NAME

bool = BY_NAME["bool"]
int8, int16, int32, int64 = (BY_NAME[f"int{bits}"] for bits in (8, 16, 32, 64))
uint8, uint16, uint32, uint64 = (BY_NAME[f"uint{bits}"] for bits in (8, 16, 32, 64))
half, float32, double = float16, _, float64 = [BY_NAME[f"float{bits}"] for bits in (16, 32, 64)]
complex64, complex128 = BY_NAME["complex64"], BY_NAME["complex128"]
string = BY_NAME["string"]

__all__ = [
    "DType", "as_dtype", "bool", "complex64", "complex128", "double", "float16", "float32", "float64", "half", "int8",
    "int16", "int32", "int64", "string", "uint8", "uint16", "uint32", "uint64",
]  # fmt: skip
__getattr__ = missing(__name__, "one of NumPy's dtypes")
