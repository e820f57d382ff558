"""`parse_tensor` refuses bytes with a `ValueError`, or gives a value that survives being serialized again."""

import sys

import atheris
import ml_dtypes  # noqa: F401 (it teaches NumPy bfloat16)
from instrumenting import instrument

from feedline.formats.example import tensor

DTYPES = list(tensor._TYPES)
tensor._LARGEST_FILL = 2**14  # Filling 2 GiB is allowed, and would take up the whole run.


def fuzz(data: bytes) -> None:
    """The first byte picks the dtype that is asked for."""
    dtype = DTYPES[sum(data[:1]) % len(DTYPES)]
    try:
        value = tensor.parse_tensor(data[1:], dtype)
    except ValueError as error:
        assert "tensor" in str(error), "the error should say what is wrong with the tensor"
        return
    serialized = tensor.serialize_tensor(value)
    assert tensor.serialize_tensor(tensor.parse_tensor(serialized, dtype)) == serialized


if __name__ == "__main__":
    instrument(tensor)
    atheris.Setup(sys.argv, fuzz)
    atheris.Fuzz()
