"""`from_sequence`: the items of anything with a length."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.description import Content, tagged
from feedline.elements.chunk import Chunk, Columns, Rows
from feedline.elements.ragged import Indices
from feedline.elements.structure import leaves
from feedline.engine.origin import State
from feedline.engine.randomness import Draws
from feedline.stages import arrow_rows
from feedline.stages.arrays import rows_per_read
from feedline.stages.map import Map
from feedline.stages.table import Table
from feedline.workers.task import Limit, Progress, call_user

_READERS = ("__getitem__", "__getitems__")
_UNCHANGING = {str, bytes, int, float, bool, type(None)}


@tagged("item")
class Item(Map):
    """Reads a sequence's items by index. The sequence takes the place of the map's function."""

    def apply(self, chunk: Chunk, numbers: Indices, draws: Draws, limit: Limit | None) -> Progress:
        items = self._read_at_once([int(index) for index in chunk.rows()], numbers, draws) if self._in_bulk else None
        return super().apply(chunk, numbers, draws, limit) if items is None else Progress(Rows(items), len(items))

    def bound(self, function: Callable[..., Any], numbers: Indices, draws: Draws) -> Callable[..., Any]:
        return lambda index: _plain(function(int(index)))

    @property
    def _in_bulk(self) -> bool:
        """Whether many items can be read in one call. Draws are seeded per element, so a sequence that draws cannot."""
        if not _has_getitems(type(self.function.target)) or self.origin.state(_Bulk).is_refused:
            return False
        if not arrow_rows.format_of(self.function.target) and _formats_whole_batches(self.function.target):
            return False
        return not self.function.may_draw

    def _read_at_once(self, indices: list[int], numbers: Indices, draws: Draws) -> list[Any] | None:
        """Reads the items in one call. Returns `None` if they must be read one at a time, as to find one that fails."""
        from feedline.functions.instance import through

        def read(method: Any) -> Callable[[list[int]], Any]:
            return lambda wanted: _items_of(method.__self__, wanted)

        format = arrow_rows.format_of(self.function.target)
        results, error = call_user(
            self.function,
            [indices],
            numbers,
            draws,
            None,
            random=self.random,
            own=not format or format["type"] == "custom",  # Rows in Arrow's other formats are copies already.
            adapt=lambda ready: through(ready, read),
        )
        if not error and results[0] is None and len(set(indices)) == len(indices):
            self.origin.state(_Bulk).is_refused = True
        return None if error or not self._in_bulk else results[0]

    @property
    def looks_up(self) -> bool:
        return True

    @property
    def rows_per_read(self) -> int:
        return rows_per_read(self.function.target)


@dataclass
class _Bulk(State):
    is_refused: bool = False


def _plain(item: Any) -> Any:
    """Any kind of dict becomes a plain one, which a cache can store."""
    return dict(item) if isinstance(item, dict) and type(item) is not dict else item


def _items_of(sequence: Any, indices: list[int]) -> list[Any] | None:
    if not (format := arrow_rows.format_of(sequence)):
        return _if_separate(sequence.__getitems__(indices), indices)
    rows = arrow_rows.read_rows(sequence, indices)
    if format["type"] == "custom" and not {type(value) for row in rows for value in row.values()} <= _UNCHANGING:
        return _if_separate(rows, indices)
    return rows


def _if_separate(items: Any, indices: list[int]) -> list[Any] | None:
    """Returns the items if they are a list with a separate object for each index, or else `None`.

    Some `__getitems__` return a collated batch, and some only loop over a `__getitem__` that reuses its buffer.
    """
    if not isinstance(items, list) or len(items) != len(indices):
        return None
    places = [place for item in items for place in set(map(_address, [item, *leaves(item)])) if place]
    return list(map(_plain, items)) if len(set(places)) == len(places) else None


def _address(value: Any) -> int:
    """Returns the address of a value's content, or 0 if the value is immutable."""
    if isinstance(value, np.ndarray):
        return value.size and int(value.ctypes.data)
    if getattr(value, "is_cpu", False) and not value.is_sparse:
        return int(value.data_ptr())
    return 0 if value is None or isinstance(value, (str, bytes, int, float, tuple, np.generic)) else id(value)


def _has_getitems(kind: type) -> bool:
    """Whether the class has a usable `__getitems__`. One inherited from above its `__getitem__` may bypass that."""
    first = next((base for base in kind.__mro__ if not vars(base).keys().isdisjoint(_READERS)), object)
    return callable(vars(first).get("__getitems__"))


def _formats_whole_batches(sequence: Any) -> bool:
    """Whether it is or wraps a Hugging Face dataset with a format or a transform, which sees a call's rows together."""
    if not (kind := arrow_rows.dataset_class()):
        return False
    pending, seen = [sequence], set()
    while pending:
        if id(part := pending.pop()) in seen:
            continue
        seen.add(id(part))
        if isinstance(part, kind):
            if part.format["type"] is not None:
                return True
            continue
        # PyTorch's Subset and StackDataset keep what they wrap under these names.
        attributes = getattr(part, "__dict__", {})
        several = attributes.get("datasets")
        several = (
            several.values() if isinstance(several, dict) else several if isinstance(several, (list, tuple)) else ()
        )
        pending += [inner for inner in (attributes.get("dataset"), *several) if _has_getitems(type(inner))]
    return False


def length_of(sequence: Any) -> int:
    """Returns the length of a sequence. A Zarr array has a shape and no `__len__`."""
    return len(sequence) if hasattr(sequence, "__len__") else int(sequence.shape[0])


def _data_of(sequence: Any) -> Any:
    """Returns data that tells this sequence from another of equal length, such as its rows in another order.

    A shuffle or a split with no seed gives such a sequence.
    """
    if (kind := arrow_rows.dataset_class()) and isinstance(sequence, kind):
        return arrow_rows.sample_of(sequence)
    torch = sys.modules.get("torch.utils.data")
    if torch and isinstance(sequence, torch.Subset):
        return np.asarray(sequence.indices), _data_of(sequence.dataset)
    if torch and isinstance(sequence, torch.ConcatDataset):
        return list(map(_data_of, sequence.datasets))
    return getattr(sequence, "__feedline_data__", sequence)


@tagged("indices_of")
class IndicesOf(Table):
    """The indices of a sequence, however long it is when a pass begins."""

    sequence: Any
    gives_indices = True

    def size(self, count_files: bool = False) -> int:
        return length_of(self.sequence)

    def gather(self, indices: Indices, draws: Draws) -> Chunk:
        return Columns(indices.copy(), len(indices))

    def described_arguments(self) -> dict[str, Any]:
        # The digest is empty because the step that reads the sequence already puts all of it in a cache's key.
        return {
            "length": length_of(self.sequence),
            "elements": Content(_data_of(self.sequence), lambda: ""),
        }
