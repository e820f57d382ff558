"""Giving what a user's function returns the dtypes that its signature declares."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from copy import copy
from typing import Any

from feedline.elements.exact import NUMERIC, PYTHON_DTYPES, Array, DType, LossError, cast, leaf_types
from feedline.elements.structure import is_branch, located, rebuild


def as_declared(value: Any, dtype: DType, source: str, path: str) -> Array:
    """Returns a copy of a leaf in `dtype`. `source` begins any error's message, as in "The generator yielded"."""
    try:
        return cast(value, dtype)
    except LossError as error:
        wider = "np.float64" if dtype.kind == "f" and dtype.itemsize < 8 else "a dtype that holds them"
        raise TypeError(f"{source} {error}{located(path)}. Declare {wider}, or convert the values first.") from None


def converter(signature: Any, path: str = "") -> Callable[[Any], Any] | None:
    """A function that gives an element's Python numbers, and lists of them, their declared dtypes.

    All else passes as it is, even if it is not like the signature. `None` if the signature declares no numbers.

    >>> converter({"time": fl.ArraySpec([2], "float64")})({"time": [0.5, 2], "other": 1})
    {'time': array([0.5, 2. ]), 'other': 1}
    """
    if signature is None:
        return None
    if not is_branch(signature):
        return _leaf_converter(signature.dtype, path) if signature.dtype.kind in NUMERIC else None
    named = isinstance(signature, dict)
    places = signature if named else range(len(signature))
    parts = [(key, part) for key in places if (part := converter(signature[key], f"{path}[{key!r}]"))]

    def convert(element: Any) -> Any:
        if not (
            isinstance(element, Mapping) if named else isinstance(element, tuple) and len(element) == len(signature)
        ):
            return element
        changed = None
        for key, part in parts:
            if (not named or key in element) and (value := part(element[key])) is not element[key]:
                if changed is None:  # Change a copy, since the function may still hold what it returned.
                    changed = _copy_of(element) if named else list(element)
                changed[key] = value
        return element if changed is None else changed if named else rebuild(element, changed)

    return convert if parts else None


def _copy_of(mapping: Mapping[Any, Any]) -> Any:
    return copy(mapping) if isinstance(mapping, dict) else dict(mapping)


def _leaf_converter(dtype: DType, path: str) -> Callable[[Any], Any]:
    def convert(leaf: Any) -> Any:
        if type(leaf) in PYTHON_DTYPES:
            return as_declared(leaf, dtype, "The function returned", path)[()]
        if type(leaf) is list and leaf_types(leaf) <= PYTHON_DTYPES.keys():
            return as_declared(leaf, dtype, "The function returned", path)
        return leaf

    return convert
