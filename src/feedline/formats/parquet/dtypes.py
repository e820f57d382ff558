"""The one dtype that holds a leaf's values in all the files."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from feedline.formats.arrow import EXACT_IN_FLOAT
from feedline.formats.parquet.casts import family, tick
from feedline.formats.parquet.survey import Footer, Statistics, measured, survives
from feedline.formats.parquet.types import Leaf, lacks_null
from feedline.storage.progress import for_each_file

_Result = TypeVar("_Result")

# INT96 has no statistics. Up to this many bytes of a column are read to learn whether its dates fit in nanoseconds.
_INT96_BYTES = 256 << 20
_NANOS, _MICROS = "datetime64[ns]", "datetime64[us]"


class Part(NamedTuple):
    """A leaf in one file."""

    footer: Footer
    leaf: Leaf

    @property
    def is_int96(self) -> bool:
        return self.leaf.name in self.footer.int96_bytes

    @property
    def dtype(self) -> str:
        return _NANOS if self.is_int96 else self.leaf.dtype

    @property
    def statistics(self) -> Statistics:
        return self.footer.statistics.get(self.leaf.name, Statistics(None, None))


def _each(function: Callable[[Part], _Result], parts: Sequence[Part]) -> list[_Result]:
    """Calls a function that reads files on each part, in threads if there are several parts."""
    by_path = {part.footer.path: part for part in parts}
    return for_each_file(lambda path: function(by_path[path]), [part.footer.path for part in parts], len(parts) > 1)


def _measure(parts: Sequence[Part]) -> None:
    _each(lambda part: measured(*part), parts)


def common_dtype(parts: Sequence[Part]) -> str:
    """Returns a dtype that holds the values of all the parts. Raises if there is none."""
    parts = [part for part in parts if part.dtype != "null"]
    kinds = {part.dtype: part for part in reversed(parts)}
    if len(kinds) < 2 and not any(part.is_int96 for part in parts):
        return next(iter(kinds), "null")
    if "str" in kinds and all(part.leaf.is_decimal or part.dtype == "str" for part in parts):
        return "str"  # Long decimals are read as text, so the short ones must be too.
    for part in kinds.values():
        if family(part.dtype) != family(parts[0].dtype):
            raise _conflict(parts[0], part)
    misfits = []
    for dtype in _candidates(list(kinds), parts):
        misfit = _misfit(parts, dtype)
        if misfit is None:
            return dtype
        misfits.append(misfit)
    other = next((part for part in [*misfits, *parts] if part.dtype != misfits[0].dtype), parts[0])
    raise _conflict(misfits[0], other)


def _conflict(first: Part, second: Part) -> ValueError:
    name = first.leaf.name
    return ValueError(
        f"Column {name!r} is {first.dtype} in {first.footer.path} and {second.dtype} in {second.footer.path}, and no "
        f"type holds the values of both. Pass dtypes={{{name!r}: ...}} to choose one, or leave it out with columns=."
    )


def _candidates(kinds: list[str], parts: Sequence[Part]) -> list[str]:
    """The dtypes to try as the common one, best first."""
    if family(kinds[0]) != "number":
        coarser = [_MICROS] if any(part.is_int96 for part in parts) else []
        return sorted({*kinds, *coarser}, key=tick)
    promoted = np.result_type(*kinds)
    if promoted.kind != "f" or not any(map(lacks_null, kinds)):
        return [promoted.name]
    return ["int64", "uint64"] if all(map(lacks_null, kinds)) else [promoted.name, "int64", "uint64"]


def _misfit(parts: Sequence[Part], dtype: str) -> Part | None:
    """A part with a value that `dtype` does not hold. Rows are read only where the footers leave a doubt."""
    int96 = [part for part in parts if part.is_int96]
    if dtype == _NANOS and sum(part.footer.int96_bytes[part.leaf.name] for part in int96) > _INT96_BYTES:
        return int96[0]
    verdicts = [_fits(part, dtype) for part in parts]
    if False in verdicts:
        return parts[verdicts.index(False)]
    doubtful = [part for part, verdict in zip(parts, verdicts) if verdict is None]
    read = _each(lambda part: survives(part.footer.path, part.leaf, dtype), doubtful)
    return next((part for part, fits in zip(doubtful, read) if not fits), None)


def _fits(part: Part, dtype: str) -> bool | None:
    own, bounds = part.leaf.dtype, part.statistics.bounds
    if own == dtype:
        return True
    if family(own) != "number":
        if bounds is None or tick(own) < tick(dtype):
            return None
        return max(-bounds[0], bounds[1]) * (tick(own) // tick(dtype)) < 2**63
    if not lacks_null(own):
        return None if lacks_null(dtype) else True
    low, high = bounds or (np.iinfo(own).min, np.iinfo(own).max)
    least, most = (np.iinfo(dtype).min, np.iinfo(dtype).max) if lacks_null(dtype) else (-EXACT_IN_FLOAT, EXACT_IN_FLOAT)
    return bool(least <= low and high <= most) or (None if bounds is None else False)


def needs_nan(parts: Sequence[Part], has_gaps: bool) -> bool:
    """Whether an integer or boolean leaf has a null, and no value that is too large for a float.

    `has_gaps` means that some files lack the leaf, which counts as having nulls.
    """
    whole = [part for part in parts if lacks_null(part.dtype)]
    has_gaps = has_gaps or any(part.dtype == "null" for part in parts)
    if not (has_gaps or any(part.statistics.has_null for part in whole)):
        _measure([part for part in whole if part.statistics.has_null is None])
        if not any(part.statistics.has_null for part in whole):
            return False
    wide = [part for part in whole if part.dtype.endswith("64")]
    _measure([part for part in wide if part.statistics.bounds is None])
    return all(abs(end) < EXACT_IN_FLOAT for part in wide for end in part.statistics.bounds or ())
