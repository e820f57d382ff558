"""The error for a name of TensorFlow's that this layer lacks."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

ESCAPE = "A tensor's .numpy() is its NumPy array, and a mapped function may call any Python code and return arrays."


def lack(path: str, way: str) -> AttributeError:
    return AttributeError(f"feedline.tf has no {path}. Use {way}. {ESCAPE}")


def missing(
    module: str, otherwise: str, ways: Mapping[str, str] | None = None, *, like_numpy: bool = False
) -> Callable[[str], Any]:
    """A namespace's `__getattr__`. Its error suggests the name's entry in `ways`, or else `otherwise`.

    A key of `ways` may be several names with spaces between. Each piece of advice follows the word "Use". In a
    namespace that is `like_numpy`, NumPy's function of the same name comes before `otherwise`.
    """
    known = {name: way for names, way in (ways or {}).items() for name in names.split()}

    def __getattr__(name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        same = name.removeprefix("reduce_")
        way = known.get(name) or (f"np.{same}" if like_numpy and callable(vars(np).get(same)) else otherwise)
        raise lack(f"{module.removeprefix('feedline.')}.{name}", way)

    return __getattr__


def missing_member(owner: str, way: str) -> Callable[[Any, str], Any]:
    """Like `missing`, but returns a `__getattr__` for a class."""
    of_namespace = missing(f"tf.{owner}", way)
    return lambda self, name: of_namespace(name)
