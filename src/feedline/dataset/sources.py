"""The methods that begin a pipeline."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline.dataset import arguments as check
from feedline.dataset.base import Recipe
from feedline.elements.chunk import Columns
from feedline.elements.spec import ArraySpec, as_dtype, as_signature, object_array
from feedline.elements.structure import is_branch, leaves, map_leaves, rebuild
from feedline.engine.options import check_executor
from feedline.engine.origin import Origin
from feedline.engine.randomness import Randomness
from feedline.engine.stage import INFINITE, Stage
from feedline.functions.use import Use
from feedline.functions.user import UserFunction

if TYPE_CHECKING:
    from feedline.dataset import Dataset


def _legacy_signature(types: Any, shapes: Any) -> Any:
    if not is_branch(types):
        return ArraySpec(shapes, types)
    keys = types if isinstance(types, dict) else range(len(types))
    return rebuild(types, [_legacy_signature(types[key], None if shapes is None else shapes[key]) for key in keys])


class Sources(Recipe):
    @classmethod
    def range(cls, *args: int, output_type: Any = np.int64, name: str | None = None) -> Dataset:
        """Makes a dataset of evenly spaced numbers, like Python's `range`.

        Args:
            *args: `stop`, or `start, stop`, or `start, stop, step`. The numbers end before `stop`.
            output_type: The NumPy dtype of the numbers.
            name: A label for this stage in reports and error messages.

        Examples:
            >>> list(map(int, fl.Dataset.range(1, 8, 3)))
            [1, 4, 7]
        """
        from feedline.stages.range import counting

        numbers = range(*args)
        origin = Origin(
            "range", name, start=numbers.start or None, stop=numbers.stop, step=numbers.step != 1 and numbers.step
        )
        return cls._wrap(counting(origin, len(numbers), numbers.start, numbers.step, as_dtype(output_type)))

    @classmethod
    def counter(cls, start: float = 0, step: float = 1, dtype: Any = np.int64, name: str | None = None) -> Dataset:
        """Makes a dataset that counts for ever. Use `take` to end it.

        Args:
            start: The first number.
            step: What is added to get each next number.
            dtype: The NumPy dtype of the numbers. Choose a float type if `start` or `step` is a float.
            name: A label for this stage in reports and error messages.

        Examples:
            >>> list(map(int, fl.Dataset.counter(10, -2).take(3)))
            [10, 8, 6]
        """
        from feedline.stages.range import counting

        if as_dtype(dtype).kind != "f":
            start, step = check.whole("start", start), check.whole("step", step)
        return cls._wrap(
            counting(Origin("counter", name, start=start, step=step), INFINITE, start, step, as_dtype(dtype))
        )

    @classmethod
    def random(
        cls, seed: int | None = None, rerandomize_each_iteration: bool | None = None, name: str | None = None
    ) -> Dataset:
        """Makes an endless dataset of random integers from 0 to `2**32 - 1`.

        Args:
            seed: An integer that makes the result the same in every run. By default, feedline picks one.
            rerandomize_each_iteration: Pass `False` to get the same numbers in every epoch. By default each epoch has
                new ones.
            name: A label for this stage in reports and error messages.

        Examples:
            >>> int(fl.Dataset.random(seed=1).peek()) == int(fl.Dataset.random(seed=1).peek())
            True
        """
        from feedline.stages.random import RandomIntegers

        fresh = rerandomize_each_iteration is not False
        origin = Origin("random", name, seed=check.seed(seed), fixed=not fresh)
        return cls._wrap(RandomIntegers(origin, Randomness("random", seed, fresh=fresh)))

    @classmethod
    def from_tensors(cls, tensors: Any, name: str | None = None) -> Dataset:
        """Makes a dataset with exactly one element. For an element per row, use `from_tensor_slices`.

        Args:
            tensors: The element: an array, a number or a string, or a tuple or dict of those. A list becomes an array.
            name: A label for this stage in reports and error messages.

        Examples:
            >>> fl.Dataset.from_tensors([1, 2]).get_single_element()
            array([1, 2])
        """
        from feedline.stages.slices import Slices

        return cls._wrap(Slices.of_element(Origin("from_tensors", name), tensors))

    @classmethod
    def from_tensor_slices(cls, tensors: Any, name: str | None = None) -> Dataset:
        """Makes a dataset with one element for each row of arrays that are in memory.

        Rows are copied only as they are read, so the arrays are not held twice.

        Args:
            tensors: An array or a list, or a tuple or dict of those that all have the same length. Each element has the
                same structure, with one row in place of each array. A list of datasets gives those datasets, for
                `flat_map` or `interleave`.
            name: A label for this stage in reports and error messages.

        Examples:
            >>> features, label = fl.Dataset.from_tensor_slices(([[1, 2], [3, 4]], ["a", "b"]))[1]
            >>> features, label
            (array([3, 4]), 'b')
        """
        from feedline.stages.slices import Slices

        stage = Slices.of_arrays(Origin("from_tensor_slices", name), tensors)
        stage.origin.arguments["length"] = stage.size()
        return cls._wrap(stage)

    @classmethod
    def from_array(cls, array: Any, name: str | None = None) -> Dataset:
        """Makes a dataset of the rows of an array on disk, which may be larger than memory.

        Rows are read as they are needed. An array that is stored in chunks is read a chunk at a time.

        Args:
            array: A NumPy memmap, an HDF5 dataset, a Zarr array, or anything else that has a `shape` and a `dtype` and
                can be sliced. It may also be a dict or tuple of such arrays, all with the same length.
            name: A label for this stage in reports and error messages.

        Examples:
            >>> np.save("rows.npy", np.arange(6).reshape(3, 2))
            >>> fl.Dataset.from_array(np.load("rows.npy", mmap_mode="r"))[1]
            array([2, 3])
        """
        from feedline.stages.arrays import ArrayRows
        from feedline.stages.slices import Slices, leading_length

        for leaf in leaves(array):
            if not all(hasattr(leaf, attribute) for attribute in ("shape", "dtype", "__getitem__")):
                raise TypeError(
                    f"from_array needs arrays, with a shape and a dtype, and not {type(leaf).__name__}. Of an HDF5 or "
                    "Zarr group, pass a dict of its arrays. For lists, use from_tensor_slices."
                )
        origin = Origin("from_array", name, length=(length := leading_length(array, "from_array")))
        if all(
            isinstance(leaf, np.ndarray) and leaf.dtype.isnative and leaf.dtype.kind not in "SUT"
            for leaf in leaves(array)
        ):
            return cls._wrap(Slices.of_arrays(origin, array))
        return cls._wrap(ArrayRows(origin, map_leaves(lambda leaf: leaf, array), length))

    @classmethod
    def from_generator(
        cls,
        generator: Callable[..., Iterable[Any]],
        output_types: Any = None,
        output_shapes: Any = None,
        args: Iterable[Any] | None = None,
        output_signature: Any = None,
        name: str | None = None,
    ) -> Dataset:
        """Makes a dataset of what a Python generator yields.

        Pass a function that makes a new generator each time, and that yields the same elements each time. Shuffle with
        a later stage. To resume from a checkpoint, feedline runs the generator again from its start, and raises
        `CheckpointError` if it gives other elements. `ignore_errors` does not skip what the generator itself raises.

        The generator is closed when the epoch ends. If the function returns one that was made elsewhere, that one stays
        open, and the next epoch continues it, after whatever `prefetch` or a parallel stage had read ahead.

        Args:
            generator: A function that returns a generator or any other iterable. It is called at the start of each
                epoch.
            output_types: The older way to declare dtypes: one for each array, in the elements' structure. Prefer
                `output_signature`.
            output_shapes: The shapes that go with `output_types`, in the same structure.
            args: The positional arguments to call `generator` with.
            output_signature: An `fl.ArraySpec` for each array, in the elements' structure. Elements are then converted
                to those dtypes and their shapes are checked. By default they are taken as they come.
            name: A label for this stage in reports and error messages.

        Examples:
            >>> list(fl.Dataset.from_generator(lambda: iter("ab")))
            ['a', 'b']
        """
        from feedline.stages.generator import Generator

        if output_signature is not None:
            output_signature = as_signature(output_signature)
        elif output_types is not None:
            output_signature = _legacy_signature(
                map_leaves(lambda t: tuple(t) if isinstance(t, list) else t, output_types), output_shapes
            )
        function = UserFunction(check.function("generator", generator))
        return cls._wrap(
            Generator(Origin("from_generator", name), function, tuple(() if args is None else args), output_signature)
        )

    @classmethod
    def from_tensorflow(cls, dataset: Any, name: str | None = None) -> Dataset:
        """Makes a dataset of the elements of a `tf.data.Dataset`, as NumPy values, with the same length and spec.

        TensorFlow runs its own stages, in this process. Shuffle after this stage and not before: to resume from a
        checkpoint, feedline reads the TensorFlow dataset again, and raises `CheckpointError` if it gives other
        elements.

        Args:
            dataset: The `tf.data.Dataset` to read.
            name: A label for this stage in reports and error messages.

        Examples:
            >>> import tensorflow as tf
            >>> ds = fl.Dataset.from_tensorflow(tf.data.Dataset.range(5).batch(2))
            >>> len(ds), ds.element_spec, ds.peek()
            (3, ArraySpec(shape=(None,), dtype=int64), array([0, 1]))
        """
        from feedline.stages.generator import FromTensorFlow

        if "tensorflow" not in sys.modules or not isinstance(dataset, sys.modules["tensorflow"].data.Dataset):
            raise TypeError(f"from_tensorflow needs a tf.data.Dataset, not {type(dataset).__name__}.")
        from feedline.frameworks.tensorflow import Elements, order_varies

        function = UserFunction(Elements(dataset, cls.from_tensorflow))
        signature, length = as_signature(dataset.element_spec), int(dataset.cardinality())
        return cls._wrap(
            FromTensorFlow(Origin("from_tensorflow", name), function, (), signature, length, order_varies(dataset))
        )

    @classmethod
    def from_sequence(
        cls,
        obj: Any,
        num_parallel_calls: int | None = None,
        *,
        executor: str = "auto",
        seed: int | None = None,
        name: str | None = None,
    ) -> Dataset:
        """Makes a dataset of the items of a list, a PyTorch dataset, a Hugging Face dataset or another sequence.

        Args:
            obj: Anything with `__len__` and `__getitem__`. If it also has `__getitems__` and uses no random numbers,
                many items are read in one call.
            num_parallel_calls: How many workers read items at once. Pass `fl.AUTOTUNE` to let feedline choose. By
                default there are no parallel calls.
            executor: Where the workers run: `"thread"`, `"process"`, `"ray"` for a Ray cluster, or `"auto"` to let
                feedline choose.
            seed: An integer that makes the random numbers which `obj` uses, such as for augmentation, the same in every
                run. It covers the global generators of `random`, NumPy and PyTorch, and any that `obj` keeps. It does
                not shuffle.
            name: A label for this stage in reports and error messages.

        Examples:
            >>> list(fl.Dataset.from_sequence(["a", "b", "c"], fl.AUTOTUNE).skip(1))
            ['b', 'c']
        """
        from feedline.stages.sequence import IndicesOf, Item, length_of
        from feedline.stages.transform import Transform

        if not ((hasattr(obj, "__len__") or getattr(obj, "shape", None)) and hasattr(obj, "__getitem__")):
            raise TypeError(
                f"from_sequence needs __len__ and __getitem__, which {type(obj).__name__} lacks. Use from_generator."
            )
        origin = Origin("from_sequence", name, length=length_of(obj), seed=check.seed(seed))
        random = Randomness("from_sequence", seed, incidental=True)
        parallel = check.workers(num_parallel_calls)
        function = UserFunction(obj, Use.of(parallel, executor, seed), method="__getitem__")
        step = Item(origin, function, random, parallel=parallel, executor=check_executor(executor))
        return cls._wrap(Transform.of(IndicesOf(origin, obj), step))

    @classmethod
    def list_files(
        cls, file_pattern: Any, shuffle: bool | None = None, seed: int | None = None, name: str | None = None
    ) -> Dataset:
        """Makes a dataset of the paths that match a pattern, as `str`. They are shuffled unless you turn that off.

        Args:
            file_pattern: A glob pattern such as `"data/*.jpg"`, local or remote, or a list of patterns.
            shuffle: Pass `False` to get the paths in sorted order. By default each epoch has a new random order.
            seed: An integer that makes the order the same in every run. Pass one if `distribute` follows. If `shard`
                follows, every process gets the same order even without it.
            name: A label for this stage in reports and error messages.

        Examples:
            >>> open("a.txt", "w").close()
            >>> list(fl.Dataset.list_files("*.txt"))
            ['a.txt']
        """
        from feedline.stages.permute import Permute
        from feedline.stages.slices import Slices
        from feedline.storage.patterns import expand

        paths, shuffled = sorted(expand(file_pattern)), shuffle is None or bool(shuffle)
        origin = Origin("list_files", name, files=len(paths), shuffle=shuffled, seed=check.seed(seed))
        stage: Stage = Slices(origin, Columns(object_array(paths), len(paths)))
        return cls._wrap(Permute(origin, stage, Randomness("list_files", seed)) if shuffled else stage)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        element_spec: Any = None,
        compression: str | None = None,
        reader_func: Any = None,
        wait: bool = False,
    ) -> Dataset:
        """Opens a dataset that `save` wrote. It has the same order, and random access.

        If several ranks saved it, their parts come one after another, and a missing part is an error.

        Args:
            path: The local folder that was given to `save`.
            element_spec: What the result reports as its `element_spec`. Leave it out to have it found from the data.
                The elements are not checked against it.
            compression: Has no effect. It is accepted so that code written for TensorFlow runs unchanged.
            reader_func: Has no effect. It is accepted so that code written for TensorFlow runs unchanged.
            wait: Has no effect. It is accepted so that code written for TensorFlow runs unchanged.

        Examples:
            >>> fl.Dataset.range(3).save("numbers")
            >>> int(fl.Dataset.load("numbers")[2])
            2
        """
        from feedline.stages.caching.saved import load

        stage = load(
            Origin("load"), os.path.abspath(path), None if element_spec is None else as_signature(element_spec)
        )
        stage.origin.arguments["length"] = stage.size()
        return cls._wrap(stage)
