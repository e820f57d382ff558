"""`tf.random.experimental`."""

from feedline.tf._core import missing
from feedline.tf.random._draws import fold_in as stateless_fold_in
from feedline.tf.random._draws import split as stateless_split
from feedline.tf.random._draws import stateless_shuffle

__all__ = ["stateless_fold_in", "stateless_shuffle", "stateless_split"]
__getattr__ = missing(__name__, "np.random")
