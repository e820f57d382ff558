"""`tf.data.Dataset`: feedline's, with tensors where the user meets its elements, and with TensorFlow's defaults."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

import feedline as fl
from feedline.dataset import _call_site
from feedline.dataset import arguments as check
from feedline.elements.structure import is_branch, map_leaves
from feedline.engine.origin import State
from feedline.engine.randomness import Randomness, building
from feedline.engine.stage import Stage
from feedline.functions import keyed
from feedline.functions.analysis import Analysis
from feedline.functions.reach import Reach
from feedline.functions.use import IN_ORDER, Use
from feedline.functions.user import UserFunction
from feedline.functions.variables import is_users_function
from feedline.stages.filter import Filter
from feedline.stages.map import Map
from feedline.storage.patterns import as_patterns, expand
from feedline.tf._core import RaggedTensor, SparseTensor, Tensor, array
from feedline.tf._core.composite import sparse_of
from feedline.tf._core.elements import call, sliced, stored, tensors
from feedline.tf._core.specs import specs_of
from feedline.tf.data._iterator import Iterator, NumpyIterator
from feedline.tf.data._options import Options, in_effect
from feedline.tf.data._steps import TensorFilter, TensorMap, is_pure
from feedline.tf.data._traced import TracedFunction


def _on_tensors(name: str, function: Any) -> Callable[..., Any]:
    """Wraps a user's function so that it gets tensors.

    The wrapper is a `partial`, since feedline looks through those to pickle, hash and analyse the function.
    """
    own = getattr(type(check.function(name, function)), "__call__", None)  # noqa: B004
    return partial(call, types.MethodType(own, function) if own and is_users_function(own) else function)


def _unwrapped(value: Any) -> Any:
    """Arrays in place of the tensors in an argument, which otherwise stays as it is."""
    if type(value) is list:
        return list(map(_unwrapped, value))
    if is_branch(value):
        return map_leaves(_unwrapped, value)
    if isinstance(value, (Tensor, RaggedTensor)):
        return stored(value)
    return value.encode() if isinstance(value, str) else value


def _generate(generator: Callable[..., Iterable[Any]], *arguments: Any) -> Iterable[Any]:
    for item in generator(*arguments):
        yield _yielded(item)


def _yielded(item: Any) -> Any:
    """Unwraps the tensors in a generator's item. A list of numbers is left for the signature to convert."""
    return item if type(item) is list and item and type(item[-1]) in (int, float) else _unwrapped(item)


def _gives_seeds(reach: Reach) -> bool:
    """Whether some call has a `seed=`. Python keeps the names of a call's keywords as a constant."""
    codes = (function.__code__ for function, _ in reach.calls)
    return any("seed" in each for code in codes for each in code.co_consts if type(each) is tuple)


def _converting(name: str) -> Any:
    """Wraps a method of `fl.Dataset` so that its arguments may hold tensors and `str`."""
    method = getattr(fl.Dataset, name)

    @functools.wraps(method)
    def converting(self: Dataset, *arguments: Any, name: str | None = None, **keywords: Any) -> Any:
        values = {key: _unwrapped(value) for key, value in keywords.items()}
        return method(self, *map(_unwrapped, arguments), name=name, **values)

    return converting


def _of_arrays(name: str) -> Any:
    """Wraps a method of `fl.Dataset` so that it sees NumPy elements, and not tensors."""

    @functools.wraps(getattr(fl.Dataset, name))
    def method(self: Dataset, *arguments: Any, **keywords: Any) -> Any:
        return getattr(fl.Dataset(self._stage), name)(*arguments, **keywords)

    return method


@dataclass
class _Given(State):
    options: Options | None = None


class Dataset(fl.Dataset):
    """A dataset of tensors, with the methods of `tf.data.Dataset` and all of feedline's.

    `fl.Dataset.zip(ds)` is the same pipeline with NumPy elements.
    """

    @staticmethod
    def _wrap(stage: Stage) -> Dataset:
        if keyed.get_seed() is not None and not building.depth:
            # A state restores these seeds, so a dataset that is built again in one process can still resume.
            for source in stage.all_randomness():
                if not (source.seeded or source.agreed or source.passes):
                    source.seed, source.agreed = keyed.next_key() >> 16, True
        return Dataset(stage)

    def _function(self, name: str, value: Any, use: Use = IN_ORDER) -> UserFunction:
        if name == "collate_fn":
            return super()._function(name, value, use)
        return TracedFunction(super()._function(name, _on_tensors(name, value), use))

    def __iter__(self) -> Any:
        self._iterated_at = _call_site()
        return Iterator(fl.Iterator(self._stage))

    def iterate(self, **options: Any) -> Any:
        return Iterator(super().iterate(**options))

    def as_numpy_iterator(self) -> Any:
        return NumpyIterator(fl.Iterator(self._stage))

    def __getitem__(self, index: int) -> Any:
        return tensors(super().__getitem__(index))

    def peek(self) -> Any:
        return tensors(super().peek())

    def get_single_element(self, name: str | None = None) -> Any:
        return tensors(super().get_single_element(name))

    def cardinality(self) -> Any:
        return tensors(np.int64(super().cardinality()))

    def fingerprint(self) -> Any:
        return tensors(super().fingerprint())

    @property
    def element_spec(self) -> Any:
        return specs_of(super().element_spec)

    to_keras, to_torch, to_jax, to_tensorflow = map(_of_arrays, ("to_keras", "to_torch", "to_jax", "to_tensorflow"))
    padded_batch, bucket_by_sequence_length = map(_converting, ("padded_batch", "bucket_by_sequence_length"))

    @classmethod
    def from_tensors(cls, tensors: Any, name: str | None = None) -> Any:
        return super().from_tensors(stored(tensors), name)

    @classmethod
    def from_tensor_slices(cls, tensors: Any, name: str | None = None) -> Any:
        return super().from_tensor_slices(map_leaves(sliced, tensors), name)

    @classmethod
    def from_generator(
        cls,
        generator: Callable[..., Iterable[Any]],
        output_types: Any = None,
        output_shapes: Any = None,
        args: Iterable[Any] | None = None,
        output_signature: Any = None,
        name: str | None = None,
    ) -> Any:
        if output_types is None and output_signature is None:
            raise TypeError("from_generator needs output_signature, a tf.TensorSpec for each part of an element.")
        arguments = [array(value)[()] for value in (() if args is None else args)]
        function = partial(_generate, check.function("generator", generator))
        return super().from_generator(function, output_types, output_shapes, arguments, output_signature, name)

    @classmethod
    def list_files(
        cls, file_pattern: Any, shuffle: Any = None, seed: int | None = None, name: str | None = None
    ) -> Any:
        patterns = as_patterns(_unwrapped(file_pattern))
        return super().list_files(list(filter(_matches, patterns[1:] and patterns)) or patterns, shuffle, seed, name)

    @classmethod
    def random(cls, seed: Any = None, rerandomize_each_iteration: Any = None, name: str | None = None) -> Any:
        return super().random(seed, _is_fresh(seed, rerandomize_each_iteration), name)

    @classmethod
    def sample_from_datasets(
        cls,
        datasets: Any,
        weights: Any = None,
        seed: int | None = None,
        stop_on_empty_dataset: bool = False,
        rerandomize_each_iteration: bool | None = None,
        *more: Any,
        **options: Any,
    ) -> Any:
        fresh = _is_fresh(seed, rerandomize_each_iteration)
        return super().sample_from_datasets(datasets, weights, seed, stop_on_empty_dataset, fresh, *more, **options)

    def map(self, map_func: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        return self._calling(fl.Dataset.map, _on_tensors("map_func", map_func), arguments, options)

    def filter(self, predicate: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        return self._calling(fl.Dataset.filter, _on_tensors("predicate", predicate), arguments, options)

    def _calling(self, method: Any, function: Any, arguments: Any, options: Any) -> Dataset:
        analysis = Analysis(function)
        # As in TensorFlow, unseeded draws differ in each dataset that is built. feedline's own would follow the seeds
        # of the earlier stages.
        unseeded = analysis.reach.keyed and keyed.get_seed() is None and not _gives_seeds(analysis.reach)
        added = method(_Unseeded(self._stage) if unseeded else self, function, *arguments, **options)
        (step,) = added._stage.steps
        step = replace(step, function=TracedFunction(step.function))
        kind = {Map: TensorMap, Filter: TensorFilter}.get(type(step))
        return Dataset(replace(added._stage, steps=(kind(**vars(step), pure=is_pure(analysis)) if kind else step,)))

    def scan(self, initial_state: Any, scan_func: Callable[[Any, Any], Any], name: str | None = None) -> Any:
        return super().scan(_state(initial_state), scan_func, name)

    def reduce(self, initial_state: Any, reduce_func: Callable[[Any, Any], Any], name: str | None = None) -> Any:
        return tensors(super().reduce(_state(initial_state), _on_tensors("reduce_func", reduce_func), name))

    def group_by_window(
        self, key_func: Any, reduce_func: Any, window_size: Any = None, window_size_func: Any = None, name: Any = None
    ) -> Any:
        sizing = window_size_func and _on_tensors("window_size_func", window_size_func)
        return super().group_by_window(key_func, reduce_func, window_size, sizing, name)

    def rejection_resample(self, class_func: Any, *arguments: Any, **options: Any) -> Any:
        """Drops elements at random to reach a target distribution of classes, and gives `(class, element)` pairs.

        As in TensorFlow, `class_func` is called again on each kept element, so that the class keeps its dtype.
        """
        resampled = super().rejection_resample(class_func, *arguments, **options)
        return resampled.map(partial(_with_class, class_func))

    def sparse_batch(self, batch_size: int, row_shape: Any = None, name: str | None = None) -> Any:
        lengths = array(_unwrapped(row_shape), "int64").tolist()
        return self.map(partial(_as_sparse, lengths)).batch(batch_size, name=name)

    def with_options(self, options: Any, name: str | None = None) -> Any:
        if not isinstance(options, Options):
            return super().with_options(options, name)
        result = super().with_options(in_effect(options), name)
        result._stage.origin.state(_Given).options = Options().merge(options)
        return result

    def options(self) -> Any:
        given = (stage.origin.state(_Given).options for stage in self._stage.walk())
        return functools.reduce(Options.merge, filter(None, given), Options())


class _Unseeded(Dataset):
    def _per_element(self, kind: str, seed: int | None, **options: Any) -> Randomness:
        return super()._per_element(kind, None, **options)


def _state(initial: Any) -> Any:
    return stored(tuple(initial) if type(initial) is list else initial)


def _with_class(class_func: Any, _: Any, element: Any) -> tuple[Any, Any]:
    return class_func(*element) if type(element) is tuple else class_func(element), element


def _is_fresh(seed: Any, rerandomize: Any) -> bool:
    return bool(rerandomize) or (seed is None and keyed.get_seed() is None)


def _matches(pattern: str) -> bool:
    """Whether a pattern matches any file. Given several patterns, TensorFlow ignores those that match nothing."""
    try:
        return bool(expand(pattern))
    except FileNotFoundError:
        return False


def _as_sparse(lengths: list[int], row: Any) -> SparseTensor:
    indices, values, shape = sparse_of(array(row)).parts()
    if len(lengths) != len(shape) or any(0 <= most < have for most, have in zip(lengths, shape)):
        raise ValueError(f"An element of shape {row.shape} does not fit the row_shape {lengths}.")
    return SparseTensor(indices, values, [have if most < 0 else most for most, have in zip(lengths, shape)])
