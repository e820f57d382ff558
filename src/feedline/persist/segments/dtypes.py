"""NumPy dtypes as JSON. Only dtypes whose bytes hold no pointers can be described."""

from __future__ import annotations

import importlib
import re
from typing import Any

import numpy as np

from feedline.elements.structure import Json

_PLAIN = re.compile(r"[<>|][biufcSUV]\d{1,9}|[<>][mM]8(\[([1-9]\d{0,8})?[a-zA-Z]{1,2}\])?")


def describe_dtype(dtype: np.dtype[Any]) -> Json:
    """Returns a dtype as JSON. Raises `ValueError` unless parsing the JSON gives the same dtype."""
    description = _describe(dtype)
    if parse_dtype(description) != dtype:
        raise ValueError(f"{dtype} is not a plain dtype")
    return description


def _describe(dtype: Any) -> Json:
    if dtype.subdtype:
        return {"base": _describe(dtype.base), "shape": dtype.shape}
    if dtype.names is not None:
        fields = [(name, _describe(dtype[name]), *dtype.fields[name][1:]) for name in dtype.names]
        return {"fields": fields, "itemsize": dtype.itemsize, "aligned": dtype.isalignedstruct}
    return {"ml_dtypes": dtype.name} if dtype.type.__module__ == "ml_dtypes" else dtype.str


def parse_dtype(description: Json) -> np.dtype[Any]:
    dtype = _parse(description)
    if dtype.subdtype or not dtype.itemsize:
        raise ValueError(f"an array cannot have the dtype {dtype}")
    return dtype


def _parse(description: Json) -> np.dtype[Any]:
    dtype: np.dtype[Any]
    if isinstance(description, str):
        if not _PLAIN.fullmatch(description):
            raise ValueError(f"{description!r} is not a plain dtype")
        dtype = np.dtype(description)
    elif "ml_dtypes" in description:
        kind = getattr(importlib.import_module("ml_dtypes"), description["ml_dtypes"])
        if not issubclass(kind, np.generic):
            raise ValueError(f"{kind} is not a dtype")
        dtype = np.dtype(kind)
    elif "base" in description:
        dtype = np.dtype((_parse(description["base"]), tuple(description["shape"])))
    else:
        dtype = _parse_structure(description)
    return dtype


def _parse_structure(description: Json) -> np.dtype[Any]:
    fields, itemsize = description["fields"], description["itemsize"]
    formats = [_parse(field[1]) for field in fields]
    offsets = [field[2] for field in fields]
    # NumPy checks this too, but in integers that can overflow.
    if not all(0 <= offset <= itemsize - part.itemsize for offset, part in zip(offsets, formats)):
        raise ValueError("a field lies outside its structure")
    layout: Any = {
        "names": [field[0] for field in fields],
        "titles": [field[3] if len(field) > 3 else None for field in fields],
        "formats": formats,
        "offsets": offsets,
        "itemsize": itemsize,
    }
    dtype: np.dtype[Any] = np.dtype(layout, align=bool(description["aligned"]))
    return dtype
