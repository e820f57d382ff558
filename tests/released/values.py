"""Elements in a form that can be stored and compared."""

import hashlib
import json
from itertools import islice

import feedline as fl


def plain(value):
    """JSON that does not depend on the version of NumPy."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    if isinstance(value, fl.Ragged):
        return plain(value.to_list())
    if hasattr(value, "tolist"):  # The arrays of NumPy, torch and JAX.
        return plain(value.tolist())
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value


def digest(elements):
    """The number of elements, and a hash of their values in order."""
    values = plain(list(elements))
    return f"{len(values)}:{hashlib.sha256(json.dumps(values).encode()).hexdigest()[:16]}"


def digest_of_pass(iterator):
    """An endless pass is cut short."""
    with iterator:
        return digest(islice(iterator, 500))
