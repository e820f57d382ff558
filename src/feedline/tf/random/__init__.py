"""`tf.random`. In a dataset's function, draws come from the element's seed. The numbers are not TensorFlow's own."""

from feedline.tf._core import missing
from feedline.tf.random import experimental
from feedline.tf.random._draws import (
    categorical,
    fold_in,
    gamma,
    normal,
    poisson,
    set_seed,
    shuffle,
    split,
    stateless_categorical,
    stateless_normal,
    stateless_truncated_normal,
    stateless_uniform,
    truncated_normal,
    uniform,
)

__all__ = [
    "categorical",
    "experimental",
    "fold_in",
    "gamma",
    "normal",
    "poisson",
    "set_seed",
    "shuffle",
    "split",
    "stateless_categorical",
    "stateless_normal",
    "stateless_truncated_normal",
    "stateless_uniform",
    "truncated_normal",
    "uniform",
]
__getattr__ = missing(
    __name__,
    "np.random, whose draws a dataset seeds for each element",
    {"Generator": "tf.random.uniform and its like, which a dataset seeds for each element"},
)
