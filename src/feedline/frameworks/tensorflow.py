"""Converts a dataset to a `tf.data.Dataset`, and reads the elements of a `tf.data.Dataset`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from feedline.elements.exact import NUMERIC, LossError, cast, is_python
from feedline.elements.ragged import Ragged
from feedline.elements.spec import OBJECT, ArraySpec, as_array, as_dtype, rough_array
from feedline.elements.structure import Json, leaves, located, map_across, map_leaves
from feedline.elements.tensors import to_numpy
from feedline.engine.origin import Origin
from feedline.engine.stage import INFINITE, UNKNOWN
from feedline.frameworks.loader import Loader
from feedline.frameworks.signature import certain_spec
from feedline.persist.anatomy import Opaque

if TYPE_CHECKING:
    from feedline.dataset import Dataset


class Elements:
    """Calling it begins a pass over a `tf.data.Dataset`. `wrap` converts the datasets among its elements."""

    def __init__(self, dataset: Any, wrap: Callable[[Any], Dataset]) -> None:
        self._dataset, self._wrap = dataset, wrap

    def __call__(self) -> Iterator[Any]:
        if not tf.executing_eagerly():
            raise RuntimeError("A tf.data.Dataset can be read only in eager mode, and not in a graph or tf.function.")
        for element in self._dataset:
            yield map_leaves(self._convert, element)

    def _convert(self, leaf: Any) -> Any:
        return self._wrap(leaf) if isinstance(leaf, tf.data.Dataset) else to_numpy(leaf)

    def __feedline_fingerprint__(self) -> Any:
        """A `tf.data.Dataset` cannot be hashed: its graph names files without their versions, and may call Python."""
        return Opaque("a tf.data.Dataset")

    def __reduce__(self) -> Any:
        raise TypeError("A tf.data.Dataset cannot be pickled. Call save(path) on it, and load that.")


def order_varies(dataset: Any) -> bool:
    """Whether a `tf.data.Dataset` may give another order each time it is read.

    It may if a random stage has no seed, or depends on how many iterators the process has made.
    """
    if hasattr(dataset, "_seed2"):
        afresh = getattr(dataset, "_reshuffle_each_iteration", False) or getattr(dataset, "_rerandomize", False)
        if afresh or not (int(dataset._seed) or int(dataset._seed2)):
            return True
    inner = (step.type for each in dataset._functions() for step in each.function.graph.get_operations())
    return any("Shuffle" in name and "Dataset" in name for name in inner) or any(map(order_varies, dataset._inputs()))


def to_tensorflow(dataset: Dataset, origin: Origin, output_signature: Any, state: Json) -> Any:
    feed = Loader(dataset, origin)
    if state is not None:
        feed.load_state_dict(state)
    converted = tf_dataset(dataset, feed.__iter__, output_signature)
    length = dataset.cardinality()
    # A resumed epoch is shorter than later ones, so no finite length is asserted for it.
    if length == INFINITE or (length != UNKNOWN and (state is None or state["ended"])):
        converted = converted.apply(tf.data.experimental.assert_cardinality(length))
    converted.state_dict, converted.report = feed.state_dict, feed.report
    return converted


def tf_dataset(dataset: Dataset, next_pass: Callable[[], Iterable[Any]], signature: Any = None) -> Any:
    """Builds a `tf.data.Dataset` that calls `next_pass` for each new iterator, to get the elements of `dataset`."""
    signature = _tf_signature(dataset, certain_spec(dataset) if signature is None else signature)

    def elements() -> Iterable[Any]:
        for element in next_pass():
            yield map_across(_fitted, [signature, element])

    options = tf.data.Options()
    # Prefetched elements would count as delivered in a checkpoint.
    options.experimental_optimization.inject_prefetch = False
    return tf.data.Dataset.from_generator(elements, output_signature=signature).with_options(options)


def _tf_signature(dataset: Dataset, signature: Any) -> Any:
    def convert(pair: Sequence[Any], path: str) -> Any:
        spec, example = pair
        if isinstance(spec, tf.TypeSpec):
            return spec
        if not isinstance(spec, ArraySpec):
            raise TypeError(
                f"output_signature holds tf.TensorSpec or fl.ArraySpec values, in tuples or dicts: {spec!r}"
            )
        dtype = tf.string if spec.dtype == OBJECT else tf.as_dtype(spec.dtype.newbyteorder("="))
        if isinstance(example := to_numpy(example), Ragged):
            return tf.RaggedTensorSpec(spec.shape, dtype, ragged_rank=len(_taken_apart(example)[1]))
        return tf.TensorSpec(spec.shape, dtype)

    # Only an element shows whether a ragged leaf is one row or a batch, and how many of its axes vary.
    ragged = any(isinstance(spec, ArraySpec) and spec.ragged for spec in leaves(signature))
    return map_across(convert, [signature, dataset.peek() if ragged else map_leaves(lambda _: None, signature)])


def _taken_apart(leaf: Any) -> tuple[Any, list[Any]]:
    splits = []
    while isinstance(leaf, Ragged):
        splits.append(leaf.row_splits)
        leaf = leaf.values
    return as_array(leaf), splits


def _fitted(pair: Sequence[Any], path: str) -> Any:
    spec, leaf = pair[0], to_numpy(pair[1])
    dtype = as_dtype(spec.dtype)
    if is_python(leaf) and dtype.kind in NUMERIC and rough_array(leaf).dtype != OBJECT:
        with suppress(LossError):
            return cast(leaf, dtype)  # Casting directly avoids rounding through float32.
        if dtype.kind in "biu":
            raise _misfit(rough_array(leaf), dtype, path)
    values, splits = _taken_apart(leaf)
    if values.dtype != dtype:
        values = _cast(values, dtype, path)
    if not splits:
        return values
    ragged = tf.RaggedTensor.from_nested_row_splits(tf.constant(values, spec.dtype), splits, validate=False)
    return ragged.to_sparse() if isinstance(spec, tf.SparseTensorSpec) else ragged


def _cast(values: Any, dtype: np.dtype[Any], path: str) -> Any:
    """Casts the values, or raises if they do not fit. TensorFlow would silently turn 0.5 into 0."""
    if OBJECT not in (values.dtype, dtype) or not values.size:
        with suppress(LossError):
            return cast(values, dtype)
    raise _misfit(values, dtype, path)


def _misfit(values: Any, dtype: np.dtype[Any], path: str) -> TypeError:
    return TypeError(
        f"Values of {values.dtype}{located(path)} do not fit the signature's {dtype}. "
        "Give every element the same dtypes, or pass output_signature."
    )
