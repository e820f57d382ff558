"""A quick checksum of data that is the same in every process, for telling whether a resumed run has the same data."""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from feedline.elements.ragged import Ragged
from feedline.elements.tensors import form_of, parts_of

_WHOLE_BYTES, _SAMPLED_ROWS, _SAMPLED_ITEMS, _DEEPEST = 256 << 20, 1024, 100_000, 8
_LONGEST_PATH = 4096


def spread(items: Any, most: int) -> Any:
    """At most about so many of the items, evenly spaced."""
    return items[:: max(1, len(items) // most)]


def _parts(value: Any, items: int, nbytes: int, depth: int = 0) -> Iterator[Any]:
    """Yields the strings and buffers to checksum. Other objects are left out, as their text may differ by process."""
    if isinstance(value, (str, bytes)):
        yield value
    elif isinstance(value, os.PathLike):
        yield os.fspath(value)
    elif isinstance(value, (int, float, complex)):
        yield format(value, "x" if isinstance(value, int) else "")
    elif depth > _DEEPEST:
        return
    elif isinstance(value, Ragged):
        yield from _parts((value.values, value.row_splits), items, nbytes, depth + 1)
    elif isinstance(value, dict):
        for key in sorted(value, key=str)[:items]:
            yield from (f"{part!r}:" for part in _parts(key, items, nbytes, depth + 1) if isinstance(part, str))
            yield from _parts(value[key], items, nbytes, depth + 1)
    elif isinstance(value, (list, tuple)) or (isinstance(value, np.ndarray) and value.dtype == object):
        sample: Sequence[Any] = spread(value.ravel() if isinstance(value, np.ndarray) else value, items)
        for item in sample:
            yield from _parts(item, max(16, items // len(sample)), max(1024, nbytes // len(sample)), depth + 1)
    elif isinstance(value, (np.ndarray, np.generic)) and value.dtype.names:  # The padding between fields is arbitrary.
        records: Any = np.asarray(value)
        yield from _parts({name: records[name] for name in value.dtype.names}, items, nbytes, depth + 1)
    elif isinstance(value, (np.ndarray, np.generic)) and not value.dtype.hasobject:
        array = np.atleast_1d(value)
        if value.ndim:
            yield f"{array.dtype.kind}{array.shape}"
        if array.nbytes > nbytes:
            array = spread(array, _SAMPLED_ROWS)
            array = array if array.nbytes <= nbytes else array.flat[:: array.nbytes // nbytes]
        yield np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    elif form_of(value):
        yield from _parts(parts_of(value), items, nbytes, depth + 1)
    elif getattr(value, "is_cpu", False) and not value.is_sparse:
        yield from _parts(spread(value.detach().reshape(-1), _SAMPLED_ROWS).tolist(), items, nbytes, depth + 1)


def glance(element: Any, checksum: int = 0) -> int:
    """Returns the checksum of one element, continued from `checksum`."""
    for part in _parts(element, 64, 64 << 10):
        checksum = zlib.crc32(part.encode(errors="replace") if isinstance(part, str) else part, checksum)
    return checksum


def glance_at_data(data: Any) -> int:
    """Returns the checksum of a whole source. The folder that its paths share is left out, so that files may move."""
    parts = [
        os.fsdecode(part) if isinstance(part, bytes) else part for part in _parts(data, _SAMPLED_ITEMS, _WHOLE_BYTES)
    ]
    folder = shared_folder([part for part in parts if isinstance(part, str) and "/" in part])
    checksum = 0
    for part in parts:
        bits = part.removeprefix(folder).encode(errors="backslashreplace") if isinstance(part, str) else part
        checksum = zlib.crc32(b"\0", zlib.crc32(bits, checksum))
    return checksum


def files_named_in(data: Any, most: int) -> list[str]:
    """Returns the local files that a sample of a source's strings name.

    If under a quarter of them are files, they are taken for ordinary words, and none is returned.
    """
    texts = (part for part in _parts(data, most, 1024) if isinstance(part, (str, bytes)) and len(part) < _LONGEST_PATH)
    distinct = dict.fromkeys(texts)
    files = [os.fsdecode(text) for text in distinct if os.path.isfile(text)]
    return files if 4 * len(files) >= len(distinct) else []


def shared_folder(paths: Sequence[str]) -> str:
    start = os.path.commonprefix(list(paths))  # noqa: RUF071  URLs are among them, so it is cut below.
    return start[: start.rfind("/") + 1]
