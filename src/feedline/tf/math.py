"""`tf.math`."""

from feedline.tf._core import missing
from feedline.tf._ops.arithmetic import (
    abs, acos, add, add_n, asin, atan, atan2, ceil, cos, divide, divide_no_nan, equal, exp, expm1, floor, floordiv,
    floormod, greater, greater_equal, is_finite, is_inf, is_nan, less, less_equal, log, log1p, logical_and, logical_not,
    logical_or, logical_xor, maximum, minimum, mod, multiply, negative, not_equal, pow, reciprocal, round, rsqrt,
    sigmoid, sign, sin, sqrt, square, squared_difference, subtract, tan, tanh, truediv,
)  # fmt: skip
from feedline.tf._ops.picking import top_k
from feedline.tf._ops.reductions import (
    argmax, argmin, bincount, count_nonzero, cumprod, cumsum, l2_normalize, reduce_all, reduce_any, reduce_max,
    reduce_mean, reduce_min, reduce_prod, reduce_std, reduce_sum, reduce_variance, softmax,
)  # fmt: skip

__all__ = [
    "abs", "acos", "add", "add_n", "argmax", "argmin", "asin", "atan", "atan2", "bincount", "ceil", "cos",
    "count_nonzero", "cumprod", "cumsum", "divide", "divide_no_nan", "equal", "exp", "expm1", "floor", "floordiv",
    "floormod", "greater", "greater_equal", "is_finite", "is_inf", "is_nan", "l2_normalize", "less", "less_equal",
    "log", "log1p", "logical_and", "logical_not", "logical_or", "logical_xor", "maximum", "minimum", "mod", "multiply",
    "negative", "not_equal", "pow", "reciprocal", "reduce_all", "reduce_any", "reduce_max", "reduce_mean", "reduce_min",
    "reduce_prod", "reduce_std", "reduce_sum", "reduce_variance", "round", "rsqrt", "sigmoid", "sign", "sin", "softmax",
    "sqrt", "square", "squared_difference", "subtract", "tan", "tanh", "top_k", "truediv",
]  # fmt: skip
__getattr__ = missing(__name__, "NumPy or scipy.special")
