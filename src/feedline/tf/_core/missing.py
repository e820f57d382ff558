"""The error for a name of TensorFlow's that this layer lacks."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

ESCAPE = "A tensor's .numpy() is its NumPy array, and a mapped function may call any Python code and return arrays."


def lack(path: str, way: str) -> AttributeError:
    return AttributeError(f"feedline.tf has no {path}. Use {way}. {ESCAPE}")


def missing(module: str, otherwise: str, ways: Mapping[str, str] | None = None) -> Callable[[str], Any]:
    """A namespace's `__getattr__`. It advises a name's entry in `ways`, NumPy's name if it is the same, or `otherwise`.

    A key of `ways` may be several names with spaces between. Each piece of advice follows the word "Use".
    """
    known = {name: way for names, way in (ways or {}).items() for name in names.split()}

    def __getattr__(name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        same = name.removeprefix("reduce_")
        way = known.get(name) or (f"np.{same}" if callable(vars(np).get(same)) else otherwise)
        raise lack(f"{module.removeprefix('feedline.')}.{name}", way)

    return __getattr__
