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

if TYPE_CHECKING:
    from feedline.dataset import Dataset
    from feedline.stages.batch import Group
    from feedline.stages.stacking import Stacked


def _multiple(value: int | None) -> int | None:
    return None if value is None else check.whole("pad_to_multiple_of", value, 1)


class Batching(Recipe):
    def _groups(self, kind: str, name: str | None, batch_size: int, drop_remainder: bool, **arguments: Any) -> Group:
        from feedline.stages.batch import Group

        size, drop = check.whole("batch_size", batch_size, 1), bool(drop_remainder)
        return Group(
            self._call(kind, name, batch_size=size, drop_remainder=drop, **arguments), self._stage, (size,), drop
        )

    def _length(self, length: Any) -> Any:
        return self._function("length", length) if callable(length) else length

    def _collated(self, groups: Stage, style: Stacked) -> Dataset:
        from feedline.stages.batch import Collate
        from feedline.stages.transform import Transform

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
        """Combines consecutive elements into batches, by stacking their arrays along a new first axis.

        A batch has the same structure as an element: dicts give a dict of arrays, and tuples a tuple. For arrays that
        differ in shape, use `padded_batch` or `ragged_batch`.

        Args:
            batch_size: The number of elements in each batch.
            drop_remainder: Whether to leave out the last batch if it has fewer than `batch_size` elements.
            num_parallel_calls: How many workers build batches at once, or `fl.AUTOTUNE` to let feedline choose. By
                default, stacking is tuned automatically, and a `collate_fn` is called for one batch at a time.
            deterministic: Pass `False` to let parallel calls of `collate_fn` deliver their batches as they finish, in
                any order. Such a pipeline cannot be checkpointed.
            name: A label for this stage in reports and error messages.
            collate_fn: A function that takes a list of elements and returns the batch, as in PyTorch. It replaces the
                stacking.

        Examples:
            >>> list(fl.Dataset.range(5).batch(3))
            [array([0, 1, 2]), array([3, 4])]
        """
        from feedline.stages.batch import Collate
        from feedline.stages.stacking import Stacked
        from feedline.stages.transform import Transform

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
        """Combines consecutive elements into batches, and pads their arrays at the end to make them the same shape.

        Args:
            batch_size: The number of elements in each batch.
            padded_shapes: The shape to pad each array to, without the batch axis, such as `[128]`. For elements that
                are dicts or tuples, pass a dict or tuple of shapes. An axis that is `None` is padded to the longest in
                the batch, as all are by default. An array that does not fit is an error.
            padding_values: The value to pad with, or a dict or tuple with one for each array. By default, 0 or an empty
                string. In a dict with `input_ids`, the `labels` are padded with -100, so that the loss ignores the
                padding, unless you name them here or the one value is negative.
            drop_remainder: Whether to leave out the last batch if it has fewer than `batch_size` elements.
            name: A label for this stage in reports and error messages.
            pad_to_multiple_of: Rounds the padded length of each array's first axis up to a multiple of this number, so
                that a compiled model sees fewer different shapes.

        Examples:
            >>> fl.Dataset.range(1, 3).map(np.arange).padded_batch(2, padding_values=-1).peek().tolist()
            [[0, -1], [0, 1]]
        """
        from feedline.stages.stacking import Padded

        style = Padded(padded_shapes, padding_values, _multiple(pad_to_multiple_of))
        style = style.keeping(declared_spec(self._stage)) if style.multiple else style
        return self._collated(
            self._groups("padded_batch", name, batch_size, drop_remainder, multiple=style.multiple), style
        )

    def ragged_batch(
        self, batch_size: int, drop_remainder: bool = False, row_splits_dtype: Any = np.int64, name: str | None = None
    ) -> Dataset:
        """Combines arrays of different lengths into `fl.Ragged` batches, with no padding.

        Single numbers, and arrays whose shape is declared as fixed, are stacked as by `batch`.

        Args:
            batch_size: The number of elements in each batch.
            drop_remainder: Whether to leave out the last batch if it has fewer than `batch_size` elements.
            row_splits_dtype: The integer dtype of each `Ragged`'s `row_splits`.
            name: A label for this stage in reports and error messages.

        Examples:
            >>> fl.Dataset.range(1, 3).map(np.arange).ragged_batch(2).peek().to_list()
            [[0], [0, 1]]
        """
        from feedline.stages.stacking import Jagged

        style = Jagged(declared_spec(self._stage), as_dtype(row_splits_dtype))
        return self._collated(self._groups("ragged_batch", name, batch_size, drop_remainder), style)

    def sparse_batch(self, batch_size: int, row_shape: Any = None, name: str | None = None) -> Dataset:
        """The same as `ragged_batch`. feedline uses `fl.Ragged` where TensorFlow has sparse tensors.

        Args:
            batch_size: The number of elements in each batch.
            row_shape: Has no effect. It is accepted so that code written for TensorFlow runs unchanged.
            name: A label for this stage in reports and error messages.

        Examples:
            >>> fl.Dataset.range(1, 3).map(np.arange).sparse_batch(2).peek().to_list()
            [[0], [0, 1]]
        """
        return self.ragged_batch(batch_size, name=name)

    def unbatch(self, name: str | None = None) -> Dataset:
        """Splits each batch along its first axis, and gives the rows as separate elements.

        Args:
            name: A label for this stage in reports and error messages.

        Examples:
            >>> list(map(int, fl.Dataset.range(3).batch(2).unbatch()))
            [0, 1, 2]
        """
        from feedline.stages.unbatch import Unbatch

        return self._wrap(Unbatch(self._call("unbatch", name), self._stage))

    def rebatch(
        self, batch_size: int | Sequence[int], drop_remainder: bool = False, name: str | None = None
    ) -> Dataset:
        """Changes the batch size of a dataset that is already batched.

        Args:
            batch_size: The new batch size, or a list of sizes to use in turn.
            drop_remainder: Whether to leave out the last batch if it is short.
            name: A label for this stage in reports and error messages.

        Examples:
            >>> [len(batch) for batch in fl.Dataset.range(7).batch(3).rebatch([2, 1, 4])]
            [2, 1, 4]
        """
        from feedline.stages.batch import Regroup
        from feedline.stages.stacking import Stacked
        from feedline.stages.unbatch import Unbatch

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
        """Groups consecutive elements into windows, which may overlap. Each window is a small dataset.

        If the elements are tuples or dicts, a window is a tuple or dict of datasets. To turn windows of numbers into
        arrays, follow this with `flat_map(lambda window: window.batch(size))`.

        Args:
            size: The number of elements in each window.
            shift: How many elements to move forward from one window to the next. By default, `size`.
            stride: The step between the elements within a window. With 2, a window has every second element.
            drop_remainder: Whether to leave out the last windows if they have fewer than `size` elements.
            name: A label for this stage in reports and error messages.

        Examples:
            >>> [list(map(int, window)) for window in fl.Dataset.range(4).window(3, 1, drop_remainder=True)]
            [[0, 1, 2], [1, 2, 3]]
        """
        from feedline.stages.windows import Windows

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
        """Collects elements that have the same key into groups, and passes each group to a function when it is full.

        Groups that are not full are passed on when the input ends. Give either `window_size` or `window_size_func`.

        Args:
            key_func: A function that takes an element and returns its key, an integer.
            reduce_func: A function that takes a key and a dataset of that group's elements, and returns a dataset, such
                as `window.batch(8)`. The elements of that dataset are the output.
            window_size: The number of elements in a full group.
            window_size_func: A function that takes a key and returns the size of a full group for that key.
            name: A label for this stage in reports and error messages.

        Examples:
            >>> list(fl.Dataset.range(4).group_by_window(lambda x: x % 2, lambda key, window: window.batch(2), 2))
            [array([0, 2]), array([1, 3])]
        """
        from feedline.stages.interleave import Interleave
        from feedline.stages.keyed_windows import KeyedWindows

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
        """Sorts elements into buckets by length, and makes padded batches from each, so that little padding is needed.

        Args:
            element_length_func: A function that takes an element and returns its length. You can instead pass the key
                of the field to measure, which is faster.
            bucket_boundaries: The lengths at which a new bucket starts, in rising order. `[10, 20]` makes three
                buckets: below 10, from 10 to 19, and 20 or more.
            bucket_batch_sizes: The batch size for each bucket, so one more number than there are boundaries.
            padded_shapes: The shapes to pad to, as for `padded_batch`.
            padding_values: The values to pad with, as for `padded_batch`.
            pad_to_bucket_boundary: Whether to pad to the longest length that the bucket allows, rather than to the
                longest in the batch. Every length must then be below the last boundary. Axes that are declared as fixed
                are not padded. If no shapes are declared, the first axis is padded, and any other in which the elements
                of a batch differ.
            no_padding: Whether to stack the elements as `batch` does, with no padding.
            drop_remainder: Whether to leave out the last batch of each bucket if it is short.
            name: A label for this stage in reports and error messages.

        Examples:
            >>> ds = fl.Dataset.from_generator(lambda: [[1], [2, 2, 2], [3], [4, 4]])
            >>> [batch.tolist() for batch in ds.bucket_by_sequence_length(len, [2], [2, 2])]
            [[[1], [3]], [[2, 2, 2], [4, 4, 0]]]
        """
        from feedline.stages.buckets import Buckets
        from feedline.stages.stacking import Padded, Stacked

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
        """Makes padded batches that are limited by their total length, so that short elements make larger batches.

        Args:
            length_fn: A function that takes an element and returns its length, or the key of a field. That field is an
                array, whose first axis is measured, or a number. Lengths may be floats, such as seconds of audio.
            max_tokens: The limit for a batch's number of elements times its longest length. So padding counts too. An
                element that exceeds it alone is an error, so cut or filter those first.
            padding_values: The values to pad with, as for `padded_batch`.
            sort_window: Pass a number to sort that many elements at a time by length before they are batched, which
                saves padding. No batch mixes two such windows. By default the order is kept.
            name: A label for this stage in reports and error messages.

        Examples:
            >>> ds = fl.Dataset.from_generator(lambda: [[1], [3, 3, 3], [2, 2]])
            >>> [batch.shape for batch in ds.batch_by_tokens(len, 4, sort_window=100)]
            [(2, 2), (1, 3)]
        """
        from feedline.stages.packing.token_batches import SortedTokenBatches, TokenBatches, as_length
        from feedline.stages.stacking import Padded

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
        """Packs several short examples into each row of a fixed length, so that little of a batch is padding.

        The examples are dicts of 1-D arrays, such as token ids. Each key gets two more: `<key>_segment_ids` numbers the
        examples in the row from 1, with 0 for padding, and `<key>_positions` counts from 0 within each example. Follow
        this with `batch`.

        Args:
            length: The length of a row, or a dict with a length for each key.
            split: Whether to join the examples end to end and cut them wherever a row ends. By default each example
                stays whole, the rest of a row is padded, and an example that is longer than a row is an error.
            bins: How many rows to fill at once. Each example goes to the fullest row that has room for it, so more bins
                leave less padding. With 1, the order is kept. It has no effect with `split`.
            format: Pass `"causal_lm"` to get rows for a transformers language model, in place of the keys above. The
                examples need `input_ids` and may have `labels`. The rows have `input_ids`, `labels` and `position_ids`,
                as int64. The labels are -100 on padding and on each example's first token. Call the model with
                `use_cache=False`, or else the examples in a row attend to each other.
            pad_value: The value to pad with, or a dict with one for each key. In a dict with `input_ids`, the `labels`
                are padded with -100, unless you name them here or the one value is negative.
            drop_remainder: Whether to leave out the last row if it is not full.
            name: A label for this stage in reports and error messages.

        Examples:
            >>> row = fl.Dataset.from_generator(lambda: [{"t": [5, 6]}, {"t": [7]}]).pack(4).peek()
            >>> {key: value.tolist() for key, value in row.items()}
            {'t': [5, 6, 7, 0], 't_segment_ids': [1, 1, 2, 0], 't_positions': [0, 1, 0, 0]}
            >>> chats = fl.Dataset.from_sequence([{"input_ids": [5, 6]}, {"input_ids": [7, 8]}])
            >>> chats.pack(5, bins=32, format="causal_lm").peek()["labels"].tolist()
            [-100, 6, -100, 8, -100]
        """
        from feedline.stages.distribute import Mask, Unmask
        from feedline.stages.packing.best_fit import BestFit
        from feedline.stages.packing.causal import CAUSAL_LM, CausalExamples
        from feedline.stages.packing.rows import Pack
        from feedline.stages.packing.splitting import PackSplitting
        from feedline.stages.transform import Transform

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
