"""The array and math operations at the top of `tf`, which has every name in this `__all__`."""

from feedline.tf._ops import arithmetic, control, making, picking, reductions, shaping
from feedline.tf._ops.arithmetic import *  # noqa: F403
from feedline.tf._ops.control import *  # noqa: F403
from feedline.tf._ops.making import *  # noqa: F403
from feedline.tf._ops.picking import *  # noqa: F403
from feedline.tf._ops.reductions import *  # noqa: F403
from feedline.tf._ops.shaping import *  # noqa: F403

newaxis = None

__all__ = ["newaxis"]
__all__ += arithmetic.__all__
__all__ += control.__all__
__all__ += making.__all__
__all__ += picking.__all__
__all__ += reductions.__all__
__all__ += shaping.__all__

# Advice for missing names at the top of `tf`.
WAYS = {
    "Variable TensorArray": "a NumPy array or a list",
    "keras": "Keras itself for the model, and NumPy for what its preprocessing layers do",
    "signal": "np.fft, scipy.signal or librosa",
    "audio": "soundfile.read(io.BytesIO(data))",
    "linalg": "np.linalg",
    "bitwise": "the operators &, | and ^, or np.left_shift and np.right_shift",
    "nn": "tf.math.softmax, tf.math.l2_normalize or NumPy",
    "strided_slice": "a slice, as in x[start:stop:step]",
    "to_float to_int32 to_int64": "tf.cast",
    "random_uniform random_normal random_crop": "tf.random.uniform, tf.random.normal or tf.image.random_crop",
}
