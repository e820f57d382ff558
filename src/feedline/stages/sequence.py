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
    """Reads a sequence, which stands in place of the function."""

    def apply(self, chunk: Chunk, numbers: Indices, draws: Draws, limit: Limit | None) -> Progress:
        items = self._read_at_once([int(index) for index in chunk.rows()], numbers, draws) if self._in_bulk else None
        return super().apply(chunk, numbers, draws, limit) if items is None else Progress(Rows(items), len(items))

    def bound(self, function: Callable[..., Any], numbers: Indices, draws: Draws) -> Callable[..., Any]:
        return lambda index: _plain(function(int(index)))

    @property
    def _in_bulk(self) -> bool:
        """Draws are seeded for each element, so a sequence that makes any is read one at a time."""
        if not _has_getitems(type(self.function.target)) or self.origin.state(_Bulk).is_refused:
            return False
        if not arrow_rows.format_of(self.function.target) and _formats_whole_batches(self.function.target):
            return False
        return not self.function.may_draw

    def _read_at_once(self, indices: list[int], numbers: Indices, draws: Draws) -> list[Any] | None:
        """With `None`, reading one at a time finds the item that fails."""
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
            own=not format or format["type"] == "custom",  # Other rows of Arrow are copies already.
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
    """Some `__getitems__` return a collated batch, and some only loop over a `__getitem__` that reuses its buffer."""
    if not isinstance(items, list) or len(items) != len(indices):
        return None
    places = [place for item in items for place in set(map(_address, [item, *leaves(item)])) if place]
    return list(map(_plain, items)) if len(set(places)) == len(places) else None


def _address(value: Any) -> int:
    """Where its content lies, or 0 if that cannot change."""
    if isinstance(value, np.ndarray):
        return value.size and int(value.ctypes.data)
    if getattr(value, "is_cpu", False) and not value.is_sparse:
        return int(value.data_ptr())
    return 0 if value is None or isinstance(value, (str, bytes, int, float, tuple, np.generic)) else id(value)


def _has_getitems(kind: type) -> bool:
    """One that is inherited from above the class's own `__getitem__` may bypass that."""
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
    """A Zarr array has a shape and no `__len__`."""
    return len(sequence) if hasattr(sequence, "__len__") else int(sequence.shape[0])


def _data_of(sequence: Any) -> Any:
    """What tells it from another of its length, such as the same rows after a shuffle or a split with no seed."""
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
        # A cache's key has the whole sequence, from the step that reads it.
        return {
            "length": length_of(self.sequence),
            "elements": Content(_data_of(self.sequence), lambda: ""),
        }
