"""The methods that change elements."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from feedline.dataset import arguments as check
from feedline.dataset.base import Recipe
from feedline.elements.spec import as_signature
from feedline.engine.options import AUTOTUNE, check_executor
from feedline.functions.use import Use
from feedline.functions.user import UserFunction

if TYPE_CHECKING:
    from feedline.dataset import Dataset

_Result = TypeVar("_Result")


class Transforming(Recipe):
    def map(
        self,
        map_func: Callable[..., Any],
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        synchronous: bool | None = None,
        use_unbounded_threadpool: bool = False,
        name: str | None = None,
        *,
        executor: str = "auto",
        output_signature: Any = None,
        batched: int | None = None,
    ) -> Dataset:
        """Calls a function on each element, and gives the results.

        For a slow function, pass `fl.AUTOTUNE` to run it in parallel. The results keep their order. Each worker gets
        its own copy of whatever the function uses that threads cannot safely share. For a function that needs random
        numbers, use `random_map`.

        Args:
            map_func: Any Python function that takes an element and returns the new one. An element that is a tuple is
                passed as separate arguments.
            num_parallel_calls: How many workers call the function at once. Pass `fl.AUTOTUNE` to let feedline choose.
                By default it is called on one element at a time, in order.
            deterministic: Pass `False` to let parallel workers deliver elements as they finish, in any order. Such a
                pipeline cannot be checkpointed. By default the order is kept, unless `fl.Options` says otherwise.
            synchronous: Has no effect. It is accepted so that code written for TensorFlow runs unchanged.
            use_unbounded_threadpool: Has no effect. It is accepted so that code written for TensorFlow runs unchanged.
            name: A label for this stage in reports and error messages.
            executor: Where the workers run: `"thread"`, `"process"`, `"ray"` for a Ray cluster, or `"auto"` to let
                feedline choose. With `"thread"`, the workers share everything that the function uses.
            output_signature: An `fl.ArraySpec` for each array in one result, in the results' structure. It declares
                their shapes and dtypes to later stages. Python numbers and lists are converted to those dtypes, and
                arrays are left as they are.
            batched: Pass a number to call the function on up to that many elements at once, which suits tokenizers. It
                gets arrays for numbers of one shape, and lists for anything else. It must return one row for each
                element, and no row may depend on the others. The dataset still gives single elements, and a row that is
                a Python list counts as having a variable length.

        Examples:
            >>> list(fl.Dataset.range(3).map(lambda x: int(x) * 2, fl.AUTOTUNE))
            [0, 2, 4]
            >>> texts = fl.Dataset.from_tensor_slices(["a", "bc"])
            >>> list(texts.map(lambda batch: {"ids": [list(text.encode()) for text in batch]}, batched=256))
            [{'ids': array([97])}, {'ids': array([98, 99])}]
        """
        from feedline.stages.batched_map import BatchedMap
        from feedline.stages.map import Map

        if isinstance(batched, bool):
            raise TypeError(f"batched is the most elements in a call, such as batched=256, and not {batched}.")
        kind = Map if batched is None else partial(BatchedMap, most=check.whole("batched", batched, 1))
        step = kind(
            self._call("map", name),
            UserFunction(check.function("map_func", map_func), Use.of(num_parallel_calls, executor)),
            self._per_element("map", 0, incidental=True),
            None if output_signature is None else as_signature(output_signature),
            parallel=check.workers(num_parallel_calls),
            executor=check_executor(executor),
            deterministic=deterministic,
        )
        return self._with_step(step)

    def random_map(
        self,
        fn: Callable[..., Any],
        num_parallel_calls: int | None = None,
        *,
        seed: int | None = None,
        deterministic: bool | None = None,
        executor: str = "auto",
        output_signature: Any = None,
        name: str | None = None,
    ) -> Dataset:
        """Like `map`, for a function that needs random numbers, such as data augmentation.

        The numbers depend only on the seed, the epoch and the element's position. So they are new in each epoch, and
        the same with any number of workers or after resuming from a checkpoint.

        Args:
            fn: A function that takes an element and then a `np.random.Generator`, and returns the new element. An
                element that is a tuple is passed as separate arguments.
            num_parallel_calls: How many workers call the function at once. Pass `fl.AUTOTUNE` to let feedline choose.
                By default it is called on one element at a time, in order.
            seed: An integer that makes the result the same in every run. By default, feedline picks one.
            deterministic: Pass `False` to let parallel workers deliver elements as they finish, in any order. Such a
                pipeline cannot be checkpointed. By default the order is kept, unless `fl.Options` says otherwise.
            executor: Where the workers run: `"thread"`, `"process"`, `"ray"` for a Ray cluster, or `"auto"` to let
                feedline choose.
            output_signature: An `fl.ArraySpec` for each array in one result, as for `map`.
            name: A label for this stage in reports and error messages.

        Examples:
            >>> noisy = fl.Dataset.range(3).random_map(lambda x, rng: x + rng.random(), fl.AUTOTUNE, seed=0)
            >>> list(noisy.iterate(epoch=1)) == list(noisy.iterate(epoch=1)) != list(noisy.iterate(epoch=2))
            True
        """
        from feedline.stages.map import RandomMap

        step = RandomMap(
            self._call("random_map", name, seed=check.seed(seed)),
            UserFunction(check.function("fn", fn), Use.of(num_parallel_calls, executor, seed)),
            self._per_element("random_map", seed),
            None if output_signature is None else as_signature(output_signature),
            parallel=check.workers(num_parallel_calls),
            executor=check_executor(executor),
            deterministic=deterministic,
        )
        return self._with_step(step)

    def filter(
        self,
        predicate: Callable[..., Any],
        name: str | None = None,
        *,
        num_parallel_calls: int | None = None,
        executor: str = "auto",
    ) -> Dataset:
        """Keeps only the elements that pass a test.

        Args:
            predicate: A function that takes an element and returns true to keep it. An element that is a tuple is
                passed as separate arguments.
            name: A label for this stage in reports and error messages.
            num_parallel_calls: How many workers call the function at once. Pass `fl.AUTOTUNE` to let feedline choose.
                By default it is called on one element at a time, in order.
            executor: Where the workers run: `"thread"`, `"process"`, `"ray"` for a Ray cluster, or `"auto"` to let
                feedline choose.

        Examples:
            >>> list(map(int, fl.Dataset.range(5).filter(lambda x: x % 2)))
            [1, 3]
        """
        from feedline.stages.filter import Filter

        step = Filter(
            self._call("filter", name),
            UserFunction(check.function("predicate", predicate), Use.of(num_parallel_calls, executor)),
            self._per_element("filter", 0, incidental=True),
            parallel=check.workers(num_parallel_calls),
            executor=check_executor(executor),
        )
        return self._with_step(step)

    def parse_example(self, spec: Any = None, name: str | None = None) -> Dataset:
        """Parses serialized `tf.train.Example` records into dicts of arrays.

        It can go before or after `batch`. Either way, it parses many records at a time.

        Args:
            spec: A dict from each feature's name to its description, such as `fl.io.FixedLenFeature([], "int64")`.
                `fl.io.infer_schema` can work one out. By default every feature is read, as a 1-D array for each record.
            name: A label for this stage in reports and error messages.

        Examples:
            >>> records = fl.Dataset.from_tensor_slices([fl.io.encode_example({"x": 7})])
            >>> records.parse_example({"x": fl.io.FixedLenFeature([], "int64")}).batch(1).peek()
            {'x': array([7])}
        """
        from feedline.formats.example.parsing import ExampleParser
        from feedline.stages.parse import Parse

        parser = ExampleParser(spec)
        origin = self._call(
            "parse_example", name, spec=spec is not None and f"{zlib.crc32(parser.describe().encode()):08x}"
        )
        return self._with_step(Parse(origin, parser, parallel=AUTOTUNE))

    def flat_map(self, map_func: Callable[..., Any], name: str | None = None) -> Dataset:
        """Turns each element into a dataset, and gives the elements of those datasets, one dataset after another.

        Args:
            map_func: A function that takes an element and returns a `Dataset`. An element that is a tuple is passed as
                separate arguments.
            name: A label for this stage in reports and error messages.

        Examples:
            >>> list(map(int, fl.Dataset.range(1, 4).flat_map(fl.Dataset.range)))
            [0, 0, 1, 0, 1, 2]
        """
        from feedline.stages.interleave import Interleave

        function = self._function("map_func", map_func)
        random = self._per_element("flat_map", None, incidental=True, unseedable=True)
        return self._wrap(Interleave(self._call("flat_map", name), self._stage, 1, 1, random, None, None, function))

    def interleave(
        self,
        map_func: Callable[..., Any],
        cycle_length: int | None = None,
        block_length: int | None = None,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> Dataset:
        """Turns each element into a dataset, and takes elements from several of those datasets in turn.

        Use it to mix the records of many files. When one dataset ends, the next one takes its place.

        Args:
            map_func: A function that takes an element, such as a path, and returns a `Dataset`.
            cycle_length: How many datasets take turns at a time. By default, or with `fl.AUTOTUNE`, 16.
            block_length: How many elements to take from a dataset in each turn. By default, 1.
            num_parallel_calls: How many threads open and read the datasets ahead of time, or `fl.AUTOTUNE` to let
                feedline choose. It does not change the order. By default, nothing is read in parallel.
            deterministic: Pass `False` to let parallel workers deliver elements as they finish, in any order. Such a
                pipeline cannot be checkpointed. By default the order is kept, unless `fl.Options` says otherwise.
            name: A label for this stage in reports and error messages.

        Examples:
            >>> ds = fl.Dataset.range(3).interleave(lambda x: fl.Dataset.from_tensors(x).repeat(2), cycle_length=2)
            >>> list(map(int, ds))
            [0, 1, 0, 1, 2, 2]
        """
        from feedline.stages.interleave import AUTOMATIC_CYCLE, Interleave

        cycle = AUTOMATIC_CYCLE if cycle_length in (None, AUTOTUNE) else check.whole("cycle_length", cycle_length, 1)
        block = 1 if block_length is None else check.whole("block_length", block_length, 1)
        origin = self._call("interleave", name, cycle_length=cycle, block_length=block)
        parallel = check.workers(num_parallel_calls)
        function = self._function("map_func", map_func, Use(parallel is not None, outlives_call=True))
        random = self._per_element("interleave", None, incidental=True, unseedable=True)
        return self._wrap(Interleave(origin, self._stage, cycle, block, random, parallel, deterministic, function))

    def scan(self, initial_state: Any, scan_func: Callable[[Any, Any], Any], name: str | None = None) -> Dataset:
        """Like `map`, but carries a value from each element to the next, such as a running total.

        Args:
            initial_state: The value that each epoch starts with.
            scan_func: A function that takes `(state, element)` and returns `(new_state, output)`. The dataset gives the
                outputs.
            name: A label for this stage in reports and error messages.

        Examples:
            >>> list(map(int, fl.Dataset.range(4).scan(0, lambda total, x: (total + x, total + x))))
            [0, 1, 3, 6]
        """
        from feedline.stages.scan import Scan

        return self._wrap(
            Scan(self._call("scan", name), self._stage, self._function("scan_func", scan_func), initial_state)
        )

    def enumerate(self, start: int = 0, name: str | None = None) -> Dataset:
        """Numbers the elements, and gives `(number, element)` pairs.

        Args:
            start: The number of the first element.
            name: A label for this stage in reports and error messages.

        Examples:
            >>> [(int(i), x) for i, x in fl.Dataset.from_tensor_slices(["a", "b"]).enumerate(1)]
            [(1, 'a'), (2, 'b')]
        """
        from feedline.stages.enumerate import Enumerate

        start = check.whole("start", start)
        return self._wrap(Enumerate(self._call("enumerate", name, start=start), self._stage, start))

    def unique(self, name: str | None = None) -> Dataset:
        """Drops every element that is equal to an earlier one in the same epoch.

        It remembers each element that it keeps, so it needs memory for all of them.

        Args:
            name: A label for this stage in reports and error messages.

        Examples:
            >>> list(fl.Dataset.from_tensor_slices(["a", "b", "a"]).unique())
            ['a', 'b']
        """
        from feedline.stages.unique import Unique

        return self._wrap(Unique(self._call("unique", name), self._stage))

    def ignore_errors(
        self, log_warning: bool = False, name: str | None = None, *, max_errors: int | None = None
    ) -> Dataset:
        """Skips the elements that fail in any earlier stage, such as corrupt images, and carries on.

        An element is dropped where it fails, so batches stay full. The number skipped is logged when the epoch ends.

        Errors that are not the fault of one element are still raised: a network outage, a denied request, a lack of
        memory, file descriptors or disk space, and a reader's file that is missing or in the wrong format.

        Args:
            log_warning: Whether to log each error that is skipped.
            name: A label for this stage in reports and error messages.
            max_errors: How many errors to skip in one epoch. The next one is raised. Set it, so that a bug in your
                function cannot skip every element. By default there is no limit.

        Examples:
            >>> list(fl.Dataset.from_tensor_slices(["1", "x", "3"]).map(int).batch(2).ignore_errors())
            [array([1, 3])]
        """
        from feedline.stages.ignore_errors import IgnoreErrors

        limit = None if max_errors is None else check.whole("max_errors", max_errors, 0)
        return self._wrap(IgnoreErrors(self._call("ignore_errors", name), self._stage, bool(log_warning), limit))

    def apply(self, transformation_func: Callable[[Any], _Result]) -> _Result:
        """Calls a function on the whole dataset and returns its result. Use it to reuse several stages in a chain.

        Args:
            transformation_func: A function that takes this dataset, and usually returns a new one.

        Examples:
            >>> len(fl.Dataset.range(9).apply(lambda ds: ds.batch(3)))
            3
        """
        return transformation_func(self)
