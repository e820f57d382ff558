"""The methods that make and unmake batches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline.dataset import arguments as check
from feedline.dataset.base import Recipe
from feedline.elements.spec import as_dtype
from feedline.engine.options import AUTOTUNE
from feedline.engine.stage import Stage, declared_spec
from feedline.functions.use import Use
from feedline.stages.batch import Collate, Group, Regroup
from feedline.stages.buckets import Buckets
from feedline.stages.distribute import Mask, Unmask
from feedline.stages.interleave import Interleave
from feedline.stages.keyed_windows import KeyedWindows
from feedline.stages.packing.best_fit import BestFit
from feedline.stages.packing.causal import CAUSAL_LM, CausalExamples
from feedline.stages.packing.rows import Pack
from feedline.stages.packing.splitting import PackSplitting
from feedline.stages.packing.token_batches import SortedTokenBatches, TokenBatches, as_length
from feedline.stages.stacking import Jagged, Padded, Stacked
from feedline.stages.transform import Transform
from feedline.stages.unbatch import Unbatch
from feedline.stages.windows import Windows

if TYPE_CHECKING:
    from feedline.dataset import Dataset


def _multiple(value: int | None) -> int | None:
    return None if value is None else check.whole("pad_to_multiple_of", value, 1)


class Batching(Recipe):
    def _groups(self, kind: str, name: str | None, batch_size: int, drop_remainder: bool, **arguments: Any) -> Group:
        size, drop = check.whole("batch_size", batch_size, 1), bool(drop_remainder)
        return Group(
            self._call(kind, name, batch_size=size, drop_remainder=drop, **arguments), self._stage, (size,), drop
        )

    def _length(self, length: Any) -> Any:
        return self._function("length", length) if callable(length) else length

    def _collated(self, groups: Stage, style: Stacked) -> Dataset:
        return self._wrap(Transform.of(groups, Collate(groups.origin, style, parallel=AUTOTUNE)))

    def batch(
        self,
        batch_size: int,
        drop_remainder: bool = False,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
        *,
        collate_fn: Callable[[list[Any]], Any] | None = None,
    ) -> Dataset:
        """Stacks consecutive elements, or passes them as a list to `collate_fn`.

        >>> list(fl.Dataset.range(5).batch(3))
        [array([0, 1, 2]), array([3, 4])]
        """
        groups = self._groups("batch", name, batch_size, drop_remainder)
        parallel = check.workers(num_parallel_calls) or (AUTOTUNE if collate_fn is None else None)
        function = None if collate_fn is None else self._function("collate_fn", collate_fn, Use.of(parallel))
        step = Collate(groups.origin, Stacked(), function, parallel=parallel, deterministic=deterministic)
        return self._wrap(Transform.of(groups, step))

    def padded_batch(
        self,
        batch_size: int,
        padded_shapes: Any = None,
        padding_values: Any = None,
        drop_remainder: bool = False,
        name: str | None = None,
        *,
        pad_to_multiple_of: int | None = None,
    ) -> Dataset:
        """Batches arrays of different sizes by padding them to `padded_shapes`, or to the largest.

        `pad_to_multiple_of` rounds the first axis up, so that a compiler sees few shapes.

        >>> fl.Dataset.range(1, 3).map(np.arange).padded_batch(2, padding_values=-1).peek().tolist()
        [[0, -1], [0, 1]]
        """
        style = Padded(padded_shapes, padding_values, _multiple(pad_to_multiple_of))
        style = style.keeping(declared_spec(self._stage)) if style.multiple else style
        return self._collated(
            self._groups("padded_batch", name, batch_size, drop_remainder, multiple=style.multiple), style
        )

    def ragged_batch(
        self, batch_size: int, drop_remainder: bool = False, row_splits_dtype: Any = np.int64, name: str | None = None
    ) -> Dataset:
        """Batches arrays of different lengths as `fl.Ragged`. A leaf whose shape is declared and fixed stays dense.

        >>> fl.Dataset.range(1, 3).map(np.arange).ragged_batch(2).peek().to_list()
        [[0], [0, 1]]
        """
        style = Jagged(declared_spec(self._stage), as_dtype(row_splits_dtype))
        return self._collated(self._groups("ragged_batch", name, batch_size, drop_remainder), style)

    def sparse_batch(self, batch_size: int, row_shape: Any = None, name: str | None = None) -> Dataset:
        """`ragged_batch`. `row_shape` has no effect.

        >>> fl.Dataset.range(1, 3).map(np.arange).sparse_batch(2).peek().to_list()
        [[0], [0, 1]]
        """
        return self.ragged_batch(batch_size, name=name)

    def unbatch(self, name: str | None = None) -> Dataset:
        """Splits each element along its first axis.

        >>> list(map(int, fl.Dataset.range(3).batch(2).unbatch()))
        [0, 1, 2]
        """
        return self._wrap(Unbatch(self._call("unbatch", name), self._stage))

    def rebatch(
        self, batch_size: int | Sequence[int], drop_remainder: bool = False, name: str | None = None
    ) -> Dataset:
        """Cuts batches to another size, or to several sizes in turn.

        >>> [len(batch) for batch in fl.Dataset.range(7).batch(3).rebatch([2, 1, 4])]
        [2, 1, 4]
        """
        sizes = tuple(check.whole("batch_size", size, 1) for size in np.atleast_1d(batch_size))
        if not sizes:
            raise ValueError("batch_size must hold at least one size.")
        origin = self._call("rebatch", name, batch_size=list(sizes), drop_remainder=bool(drop_remainder))
        return self._collated(Regroup(origin, Unbatch(origin, self._stage), sizes, bool(drop_remainder)), Stacked())

    def window(
        self,
        size: int,
        shift: int | None = None,
        stride: int = 1,
        drop_remainder: bool = False,
        name: str | None = None,
    ) -> Dataset:
        """Sliding windows, each with a dataset in place of every leaf.

        >>> [list(map(int, window)) for window in fl.Dataset.range(4).window(3, 1, drop_remainder=True)]
        [[0, 1, 2], [1, 2, 3]]
        """
        size, stride = check.whole("size", size, 1), check.whole("stride", stride, 1)
        shift, drop = size if shift is None else check.whole("shift", shift, 1), bool(drop_remainder)
        origin = self._call("window", name, size=size, shift=shift, stride=stride, drop_remainder=drop)
        return self._wrap(Windows(origin, self._stage, size, shift, stride, drop, self._wrap))

    def group_by_window(
        self,
        key_func: Callable[..., Any],
        reduce_func: Callable[[Any, Any], Any],
        window_size: int | None = None,
        window_size_func: Callable[[Any], Any] | None = None,
        name: str | None = None,
    ) -> Dataset:
        """Collects elements by an integer key, and gives the elements of `reduce_func(key, window)` as each fills.

        >>> list(fl.Dataset.range(4).group_by_window(lambda x: x % 2, lambda key, window: window.batch(2), 2))
        [array([0, 2]), array([1, 3])]
        """
        if (window_size is None) == (window_size_func is None):
            raise ValueError("Pass one of window_size and window_size_func.")
        size = None if window_size is None else check.whole("window_size", window_size, 1)
        origin = self._call("group_by_window", name, window_size=size)
        sizing = size or check.function("window_size_func", window_size_func)
        windows = KeyedWindows(origin, self._stage, self._function("key_func", key_func), sizing, self._wrap)
        random = self._per_element("group_by_window", None, incidental=True, unseedable=True)
        return self._wrap(
            Interleave(origin, windows, 1, 1, random, None, None, self._function("reduce_func", reduce_func))
        )

    def bucket_by_sequence_length(
        self,
        element_length_func: Any,
        bucket_boundaries: Sequence[int],
        bucket_batch_sizes: Sequence[int],
        padded_shapes: Any = None,
        padding_values: Any = None,
        pad_to_bucket_boundary: bool = False,
        no_padding: bool = False,
        drop_remainder: bool = False,
        name: str | None = None,
    ) -> Dataset:
        """Padded batches of elements of similar length.

        In place of a function, `element_length_func` may be the key of the leaf to measure, which is faster.
        `pad_to_bucket_boundary` leaves alone the axes that are declared as fixed. If the shapes are not declared, it
        pads the first axis, and any other in which the elements of a batch differ.

        >>> ds = fl.Dataset.from_generator(lambda: [[1], [2, 2, 2], [3], [4, 4]])
        >>> [batch.tolist() for batch in ds.bucket_by_sequence_length(len, [2], [2, 2])]
        [[[1], [3]], [[2, 2, 2], [4, 4, 0]]]
        """
        boundaries = [check.whole("A boundary", boundary) for boundary in bucket_boundaries]
        sizes = [check.whole("A batch size", size, 1) for size in bucket_batch_sizes]
        if len(sizes) != len(boundaries) + 1 or boundaries != sorted(boundaries):
            raise ValueError("bucket_boundaries must rise, and bucket_batch_sizes must be one longer.")
        flags = {"pad_to_bucket_boundary": bool(pad_to_bucket_boundary), "drop_remainder": bool(drop_remainder)}
        origin = self._call("bucket_by_sequence_length", name, boundaries=boundaries, batch_sizes=sizes, **flags)
        length = self._length(element_length_func)
        groups = Buckets(origin, self._stage, length, tuple(boundaries), tuple(sizes), *flags.values())
        style = Padded(padded_shapes, padding_values)
        style = style.keeping(declared_spec(self._stage)) if pad_to_bucket_boundary else style
        return self._collated(groups, Stacked() if no_padding else style)

    def batch_by_tokens(
        self,
        length_fn: Any,
        max_tokens: float,
        *,
        padding_values: Any = None,
        sort_window: int | None = None,
        name: str | None = None,
    ) -> Dataset:
        """Padded batches of consecutive elements, each as large as `max_tokens` allows, padding included.

        `length_fn` is a function of an element, or the key of a leaf: an array, whose first axis is measured, or a
        number. Lengths and `max_tokens` may be floats, such as seconds. `padding_values` is as in `padded_batch`.
        `sort_window` sorts that many elements at a time by length and batches each lot alone, which saves padding.
        `name` labels the stage in reports and errors.

        >>> ds = fl.Dataset.from_generator(lambda: [[1], [3, 3, 3], [2, 2]])
        >>> [batch.shape for batch in ds.batch_by_tokens(len, 4, sort_window=100)]
        [(2, 2), (1, 3)]
        """
        most, length = as_length(max_tokens, "max_tokens"), self._length(length_fn)
        if not most:
            raise ValueError("max_tokens must be above 0.")
        window = None if sort_window is None else check.whole("sort_window", sort_window, 1)
        origin = self._call("batch_by_tokens", name, max_tokens=most, sort_window=window)
        arguments = origin, self._stage, length, most
        groups = SortedTokenBatches(*arguments, window) if window else TokenBatches(*arguments)
        return self._collated(groups, Padded(None, padding_values))

    def pack(
        self,
        length: int | dict[Any, int],
        *,
        split: bool = False,
        bins: int = 1,
        format: str | None = None,
        pad_value: Any = 0,
        drop_remainder: bool = False,
        name: str | None = None,
    ) -> Dataset:
        """Fills rows of `length` from dicts of 1-D arrays, and adds `<key>_segment_ids` and `<key>_positions`.

        Args:
            length: The length of a row, or a dict with one for each key.
            split: Joins the examples end to end and cuts where a row ends. Otherwise they stay whole.
            bins: How many rows are open at once. An example goes to the fullest that has room for it. With 1, the
                order is kept. It has no effect with `split`, whose rows are all full.
            format: `"causal_lm"` takes `input_ids` and optional `labels`, and gives `input_ids`, `labels` and
                `position_ids` as int64. The labels are -100 on padding and on each example's first token. Call a
                transformers model with `use_cache=False`, or the examples of a row attend to each other.
            pad_value: One value, or a dict by key. `labels` beside `input_ids` get -100, unless the dict names them
                or the one value is negative.
            drop_remainder: Leaves out the last row if it is not full.
            name: The name of this stage in reports and errors.

        >>> row = fl.Dataset.from_generator(lambda: [{"t": [5, 6]}, {"t": [7]}]).pack(4).peek()
        >>> {key: value.tolist() for key, value in row.items()}
        {'t': [5, 6, 7, 0], 't_segment_ids': [1, 1, 2, 0], 't_positions': [0, 1, 0, 0]}
        >>> chats = fl.Dataset.from_sequence([{"input_ids": [5, 6]}, {"input_ids": [7, 8]}])
        >>> chats.pack(5, bins=32, format="causal_lm").peek()["labels"].tolist()
        [-100, 6, -100, 8, -100]
        """
        if format not in (None, CAUSAL_LM):
            raise ValueError(f"format must be None or {CAUSAL_LM!r}, not {format!r}.")
        if isinstance(length, dict) and not format:
            length = {key: check.whole("length", value, 1) for key, value in length.items()}
            if split and len(set(length.values())) != 1:
                raise ValueError("With split=True every key must have the same length, to be cut at one place.")
        else:
            length = check.whole("length", length, 1)
        best_fit, drop = check.whole("bins", bins, 1) > 1 and not split, bool(drop_remainder)
        origin = self._call(
            "pack", name, length=length, split=bool(split), bins=best_fit and bins, format=format, drop_remainder=drop
        )
        masks = [dealing.mask_key for _, dealing in self._stage.dealings() if dealing.remainder == "pad"]
        input = Transform.of(self._stage, Unmask(origin, masks[-1])) if masks else self._stage
        input = Transform.of(input, CausalExamples(origin)) if format else input
        arguments = origin, input, length, pad_value, drop, format
        packed = BestFit(*arguments, int(bins)) if best_fit else (PackSplitting if split else Pack)(*arguments)
        return self._wrap(Mask(origin, packed, masks[-1], has_fillers=False) if masks else packed)
