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
from feedline.stages.batched_map import BatchedMap
from feedline.stages.enumerate import Enumerate
from feedline.stages.filter import Filter
from feedline.stages.ignore_errors import IgnoreErrors
from feedline.stages.interleave import AUTOMATIC_CYCLE, Interleave
from feedline.stages.map import Map, RandomMap
from feedline.stages.parse import Parse
from feedline.stages.scan import Scan
from feedline.stages.unique import Unique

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
        """Calls a function on each element. A tuple is unpacked into its arguments.

        Without `num_parallel_calls` it is called in order, one call at a time. With a number or `fl.AUTOTUNE` it runs
        on workers, each with its own copy of whatever threads cannot share. `executor="thread"` shares everything.
        `synchronous` and `use_unbounded_threadpool` have no effect.

        With `batched=n` the function gets up to `n` elements at once, as arrays for numbers of one shape and as lists
        otherwise. It must return as many rows, and treat each alone. The result is still a dataset of single elements,
        in which a Python list is a row of variable length. `output_signature` describes one of them.

        >>> list(fl.Dataset.range(3).map(lambda x: int(x) * 2, fl.AUTOTUNE))
        [0, 2, 4]
        >>> texts = fl.Dataset.from_tensor_slices(["a", "bc"])
        >>> list(texts.map(lambda batch: {"ids": [list(text.encode()) for text in batch]}, batched=256))
        [{'ids': array([97])}, {'ids': array([98, 99])}]
        """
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
        """`map`, with a `np.random.Generator` as the last argument.

        Its draws depend on the seed, the pass and the element's number alone.

        >>> noisy = fl.Dataset.range(3).random_map(lambda x, rng: x + rng.random(), fl.AUTOTUNE, seed=0)
        >>> list(noisy.iterate(epoch=1)) == list(noisy.iterate(epoch=1)) != list(noisy.iterate(epoch=2))
        True
        """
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
        """Keeps the elements for which `predicate` is true. `num_parallel_calls` and `executor` are as for `map`.

        >>> list(map(int, fl.Dataset.range(5).filter(lambda x: x % 2)))
        [1, 3]
        """
        step = Filter(
            self._call("filter", name),
            UserFunction(check.function("predicate", predicate), Use.of(num_parallel_calls, executor)),
            self._per_element("filter", 0, incidental=True),
            parallel=check.workers(num_parallel_calls),
            executor=check_executor(executor),
        )
        return self._with_step(step)

    def parse_example(self, spec: Any = None, name: str | None = None) -> Dataset:
        """Parses serialised Examples, one by one or in batches. It is vectorised either way.

        >>> records = fl.Dataset.from_tensor_slices([fl.io.encode_example({"x": 7})])
        >>> records.parse_example({"x": fl.io.FixedLenFeature([], "int64")}).batch(1).peek()
        {'x': array([7])}
        """
        from feedline.formats.example.parsing import ExampleParser

        parser = ExampleParser(spec)
        origin = self._call(
            "parse_example", name, spec=spec is not None and f"{zlib.crc32(parser.describe().encode()):08x}"
        )
        return self._with_step(Parse(origin, parser, parallel=AUTOTUNE))

    def flat_map(self, map_func: Callable[..., Any], name: str | None = None) -> Dataset:
        """The elements of the dataset that `map_func` makes of each element, one dataset after another.

        >>> list(map(int, fl.Dataset.range(1, 4).flat_map(fl.Dataset.range)))
        [0, 0, 1, 0, 1, 2]
        """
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
        """Takes `block_length` elements in turn from `cycle_length` datasets (16 by default) that `map_func` makes.

        `num_parallel_calls` opens and reads them ahead on threads, and leaves the order as it is.

        >>> ds = fl.Dataset.range(3).interleave(lambda x: fl.Dataset.from_tensors(x).repeat(2), cycle_length=2)
        >>> list(map(int, ds))
        [0, 1, 0, 1, 2, 2]
        """
        cycle = AUTOMATIC_CYCLE if cycle_length in (None, AUTOTUNE) else check.whole("cycle_length", cycle_length, 1)
        block = 1 if block_length is None else check.whole("block_length", block_length, 1)
        origin = self._call("interleave", name, cycle_length=cycle, block_length=block)
        parallel = check.workers(num_parallel_calls)
        function = self._function("map_func", map_func, Use(parallel is not None, outlives_call=True))
        random = self._per_element("interleave", None, incidental=True, unseedable=True)
        return self._wrap(Interleave(origin, self._stage, cycle, block, random, parallel, deterministic, function))

    def scan(self, initial_state: Any, scan_func: Callable[[Any, Any], Any], name: str | None = None) -> Dataset:
        """Maps with a state: `scan_func(state, element)` returns the new state and the output.

        >>> list(map(int, fl.Dataset.range(4).scan(0, lambda total, x: (total + x, total + x))))
        [0, 1, 3, 6]
        """
        return self._wrap(
            Scan(self._call("scan", name), self._stage, self._function("scan_func", scan_func), initial_state)
        )

    def enumerate(self, start: int = 0, name: str | None = None) -> Dataset:
        """Pairs each element with its number.

        >>> [(int(i), x) for i, x in fl.Dataset.from_tensor_slices(["a", "b"]).enumerate(1)]
        [(1, 'a'), (2, 'b')]
        """
        start = check.whole("start", start)
        return self._wrap(Enumerate(self._call("enumerate", name, start=start), self._stage, start))

    def unique(self, name: str | None = None) -> Dataset:
        """Drops the elements that came before. It remembers each one that it keeps.

        >>> list(fl.Dataset.from_tensor_slices(["a", "b", "a"]).unique())
        ['a', 'b']
        """
        return self._wrap(Unique(self._call("unique", name), self._stage))

    def ignore_errors(
        self, log_warning: bool = False, name: str | None = None, *, max_errors: int | None = None
    ) -> Dataset:
        """Drops each bad element where it fails in an earlier stage. The pass logs the count as it ends.

        An outage, a refused request, a lack of memory, descriptors or disk, and a reader's missing or wrong-format file
        are raised. So is the error after `max_errors` in one pass. `log_warning` logs each error that is skipped.

        >>> list(fl.Dataset.from_tensor_slices(["1", "x", "3"]).map(int).batch(2).ignore_errors())
        [array([1, 3])]
        """
        limit = None if max_errors is None else check.whole("max_errors", max_errors, 0)
        return self._wrap(IgnoreErrors(self._call("ignore_errors", name), self._stage, bool(log_warning), limit))

    def apply(self, transformation_func: Callable[[Any], _Result]) -> _Result:
        """Calls a function on the whole dataset, to keep a chain readable.

        >>> len(fl.Dataset.range(9).apply(lambda ds: ds.batch(3)))
        3
        """
        return transformation_func(self)
