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
from feedline.stages.arrays import ArrayRows
from feedline.stages.generator import FromTensorFlow, Generator
from feedline.stages.permute import Permute
from feedline.stages.random import RandomIntegers
from feedline.stages.range import counting
from feedline.stages.sequence import IndicesOf, Item, length_of
from feedline.stages.slices import Slices, leading_length
from feedline.stages.transform import Transform
from feedline.storage.patterns import expand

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
        """The numbers of Python's `range`.

        >>> list(map(int, fl.Dataset.range(1, 8, 3)))
        [1, 4, 7]
        """
        numbers = range(*args)
        origin = Origin(
            "range", name, start=numbers.start or None, stop=numbers.stop, step=numbers.step != 1 and numbers.step
        )
        return cls._wrap(counting(origin, len(numbers), numbers.start, numbers.step, as_dtype(output_type)))

    @classmethod
    def counter(cls, start: float = 0, step: float = 1, dtype: Any = np.int64, name: str | None = None) -> Dataset:
        """Counts for ever.

        >>> list(map(int, fl.Dataset.counter(10, -2).take(3)))
        [10, 8, 6]
        """
        if as_dtype(dtype).kind != "f":
            start, step = check.whole("start", start), check.whole("step", step)
        return cls._wrap(
            counting(Origin("counter", name, start=start, step=step), INFINITE, start, step, as_dtype(dtype))
        )

    @classmethod
    def random(
        cls, seed: int | None = None, rerandomize_each_iteration: bool | None = None, name: str | None = None
    ) -> Dataset:
        """Endless random integers below 2**32. They differ on each pass unless `rerandomize_each_iteration=False`.

        >>> int(fl.Dataset.random(seed=1).peek()) == int(fl.Dataset.random(seed=1).peek())
        True
        """
        fresh = rerandomize_each_iteration is not False
        origin = Origin("random", name, seed=check.seed(seed), fixed=not fresh)
        return cls._wrap(RandomIntegers(origin, Randomness("random", seed, fresh=fresh)))

    @classmethod
    def from_tensors(cls, tensors: Any, name: str | None = None) -> Dataset:
        """One element.

        >>> fl.Dataset.from_tensors([1, 2]).get_single_element()
        array([1, 2])
        """
        return cls._wrap(Slices.of_element(Origin("from_tensors", name), tensors))

    @classmethod
    def from_tensor_slices(cls, tensors: Any, name: str | None = None) -> Dataset:
        """An element for each row of arrays, which may be nested. They are copied only as they are read.

        A list of datasets gives those datasets, for `flat_map` or `interleave`.

        >>> features, label = fl.Dataset.from_tensor_slices(([[1, 2], [3, 4]], ["a", "b"]))[1]
        >>> features, label
        (array([3, 4]), 'b')
        """
        stage = Slices.of_arrays(Origin("from_tensor_slices", name), tensors)
        stage.origin.arguments["length"] = stage.size()
        return cls._wrap(stage)

    @classmethod
    def from_array(cls, array: Any, name: str | None = None) -> Dataset:
        """The rows of an array that need not fit in memory, read lazily along its own chunks.

        `array` is a memmap, an HDF5 dataset, a Zarr array or anything else with a `shape`, a `dtype` and slicing, or a
        dict or tuple of them. `name` labels the stage in reports and errors.

        >>> np.save("rows.npy", np.arange(6).reshape(3, 2))
        >>> fl.Dataset.from_array(np.load("rows.npy", mmap_mode="r"))[1]
        array([2, 3])
        """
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
        """What `generator(*args)` yields, called anew for each pass. With a signature, elements are cast and checked.

        A generator that the call made is closed when the pass ends. One that was made elsewhere stays open, and the
        next pass goes on with it, after whatever `prefetch` or a parallel stage had read ahead.

        A resume replays the generator, and raises if it gives other elements. `ignore_errors` does not skip what the
        generator itself raises.

        >>> list(fl.Dataset.from_generator(lambda: iter("ab")))
        ['a', 'b']
        """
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
        """The elements of `dataset`, a `tf.data.Dataset`, as NumPy values. It keeps its length and its spec.

        TensorFlow runs it, in this process. A resume replays it, and raises if it gives other elements, so shuffle
        after this stage. `name` labels the stage in reports and errors.

        >>> import tensorflow as tf
        >>> ds = fl.Dataset.from_tensorflow(tf.data.Dataset.range(5).batch(2))
        >>> len(ds), ds.element_spec, ds.peek()
        (3, ArraySpec(shape=(None,), dtype=int64), array([0, 1]))
        """
        if "tensorflow" not in sys.modules or not isinstance(dataset, sys.modules["tensorflow"].data.Dataset):
            raise TypeError(f"from_tensorflow needs a tf.data.Dataset, not {type(dataset).__name__}.")
        from feedline.frameworks.tensorflow import Elements, order_varies

        function = UserFunction(Elements(dataset, cls.from_tensorflow))
        signature, length = as_signature(dataset.element_spec), int(dataset.cardinality())
        return cls._wrap(FromTensorFlow(Origin("from_tensorflow", name), function, (), signature, length, order_varies(dataset)))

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
        """The items of anything with `__len__` and `__getitem__`, such as a torch or Hugging Face dataset.

        `seed` is for what `obj` draws: from the global generators, and from any that it keeps. If `obj` has
        `__getitems__` and draws nothing, many items are read in one call.

        >>> list(fl.Dataset.from_sequence(["a", "b", "c"], fl.AUTOTUNE).skip(1))
        ['b', 'c']
        """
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
        """The paths that match one or more patterns, as `str`. They are shuffled unless `shuffle=False`.

        With no `seed`, the order is the same in every process if `shard` follows. `distribute` needs a seed.

        >>> open("a.txt", "w").close()
        >>> list(fl.Dataset.list_files("*.txt"))
        ['a.txt']
        """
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
        """What `save` wrote, in its order and with random access. The last three arguments have no effect.

        The parts that ranks saved come one after another. A missing part raises.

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
