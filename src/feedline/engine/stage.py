"""A stage: one frozen node of a recipe."""

from __future__ import annotations

import operator
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from enum import Enum
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from feedline.elements.chunk import Chunk
from feedline.elements.ragged import Indices
from feedline.elements.spec import spec_of
from feedline.engine.frozen import Frozen
from feedline.engine.origin import Origin
from feedline.engine.position import Detail, Position
from feedline.engine.randomness import Draws, Randomness, distinct
from feedline.errors import NoRandomAccessError

if TYPE_CHECKING:
    from feedline.engine.cursor import Context
    from feedline.engine.options import Options
    from feedline.engine.ranks import Ranks
    from feedline.stages.partitioning.share import Share
    from feedline.workers.task import Step

INFINITE = -1
UNKNOWN = -2

Output = Generator[tuple[Chunk, Detail | None], None, None]
Probe = Callable[["Stage"], Any]  # Computes a stage's first element.


class Change(Enum):
    """How a pipeline may differ from the one that saved a state."""

    BATCH_SIZE = "another batch size"
    LENGTH = "a longer take"
    FILES = "more files"
    WEIGHTS = "other weights"
    REMAINDER = "another remainder"


class Dealing(NamedTuple):
    """How a `distribute` divides elements among ranks."""

    ranks: Ranks
    remainder: str
    name: str  # The same on every rank.
    of_partitions: bool = False
    mask_key: Any = "mask"


class Stage(Frozen):
    """One node of a recipe.

    A subclass needs only `run`. What else it declares lets it be planned, resumed and read by index more cheaply.
    """

    origin: Origin

    # It picks and orders elements without looking at them, so it does the same to their indices.
    reorders: ClassVar[bool] = False
    # It gives all its input in an order that `permutation` computes, and is read only by index.
    permutes: ClassVar[bool] = False
    # It resumes by reading again some input that it had read before.
    replays: ClassVar[bool] = False
    # Its position follows from counts alone, so it is the same on ranks that have taken as many steps.
    goes_by_count: ClassVar[bool] = False
    # It stores its input's elements for later passes.
    caches: ClassVar[bool] = False
    # It plans its input itself, when and where that is needed.
    plans_input: ClassVar[bool] = False
    # It can be partitioned: one partition of each input is enough to give one partition of its output.
    divisible: ClassVar[bool] = False
    # Its position includes the furthest position of its input that any output so far has depended on.
    tells_reach: ClassVar[bool] = False
    # Its random access needs an index or a full cache, which a plain pass would not.
    needs_index: ClassVar[bool] = False
    # Its `gather` reads files, so it may wait or fail. It holds no data that would have to be sent to a worker.
    reads_files: ClassVar[bool] = False
    # It computes its elements from their numbers, at almost no cost.
    gives_indices: ClassVar[bool] = False
    # It turns each element into a dataset or a file, and gives the elements of those.
    flattens: ClassVar[bool] = False
    # The stages before it drop their failed elements.
    absorbs_errors: ClassVar[bool] = False

    @property
    def inputs(self) -> tuple[Stage, ...]:
        return ()

    def with_inputs(self, inputs: tuple[Stage, ...]) -> Self:
        return replace(self)

    def run(self, ctx: Context, at: Position) -> Output:
        """Yields chunks from `at` on, of about `ctx.want` elements, each with the detail of its positions."""
        raise NotImplementedError

    def seeks(self, ctx: Context) -> bool:
        """Whether `run` takes a position with no detail. If not, the cursor replays from the start."""
        return False

    def resume_cost(self, at: Position) -> float:
        """Estimates the work, in elements, that `run` does to reach `at`. Opening its inputs is not included."""
        return 0

    def size(self, count_files: bool = False) -> int:
        """The number of elements, `INFINITE` or `UNKNOWN`. No data is read unless `count_files`."""
        return UNKNOWN

    def spec(self, probe: Probe) -> Any:
        return spec_of(probe(self))

    def explain(self, options: Options) -> str:
        """How it runs, for `Dataset.explain`."""
        return ""

    # Random access.

    @property
    def has_access(self) -> bool:
        """Whether it can be `indexed`, given that its inputs can."""
        return False

    def check_access(self, for_split: bool = False) -> None:
        """Raises `NoRandomAccessError` if `indexed` would fail or, with `for_split`, if `split` cannot use indices."""
        if not self.has_access:
            raise NoRandomAccessError(f"{self.origin} can only be read in order")
        for stage in self.inputs:
            stage.check_access(for_split)

    def indexed(self, ctx: Context) -> Stage:
        """Returns this stage ready for `gather`, with indexes built and caches filled. The result's size is known."""
        return self.with_inputs(tuple(stage.indexed(ctx) for stage in self.inputs))

    def gather(self, indices: Indices, draws: Draws) -> Chunk:
        """The elements at `indices`, of which there is at least one, and all are in range."""
        raise NotImplementedError

    def permutation(self, total: int) -> Stage:
        """For a stage that `permutes`: returns a stage that gives the permuted indices of `total` elements."""
        raise NotImplementedError

    # For the planner.

    def planned(self, ctx: Context) -> tuple[Stage, Context]:
        """The stage that runs in its place, and the context in which its inputs are planned."""
        return self, ctx

    def as_table(self, ctx: Context) -> Stage | None:
        """An `indexed` stage with the same elements, if it has one ready."""
        return None

    def by_reference(self, stride: int) -> tuple[Stage, Step] | None:
        """Returns a stage that gives references in place of elements, and a step that reads the references.

        Returns `None` unless that is cheaper when only one element in `stride` is read.
        """
        return None

    @property
    def partitions(self) -> int:
        """How many times it runs its input, if it is a `partition`."""
        return 0

    @property
    def mixes(self) -> tuple[Stage, ...]:
        """The inputs of a mixture, whose proportions the report shows."""
        return ()

    @property
    def chosen_from(self) -> tuple[Stage, ...]:
        """The inputs whose elements it mixes without looking at them."""
        return ()

    def over_indices(self, tables: tuple[Stage, ...]) -> tuple[Stage, Stage]:
        """Given the `chosen_from` inputs as tables, returns one table of them all and a stage of indices into it."""
        raise NotImplementedError

    def inputs_needed(self, count: int, lenient: bool) -> int | None:
        """Returns how many elements of each input its first `count` outputs need, or `None` if that is not certain."""
        return None

    def tolerant(self) -> Stage:
        """This stage as it must run when failed elements are dropped."""
        return self

    @property
    def ignores_order(self) -> bool:
        """Whether each output depends on its own input alone, and not on that input's number."""
        return False

    @property
    def rows_per_read(self) -> int | None:
        """For a source that is read by index: how many consecutive rows cost no more to read than one. 0 in memory."""
        return None

    @property
    def takes(self) -> int | None:
        """For a `take`: how many elements it gives at most. Below 0, it gives all."""
        return None

    @property
    def keeps_one_in(self) -> int:
        """For a stage that keeps every nth element: n."""
        return 1

    @property
    def repetitions(self) -> int | None:
        """For a `repeat`: how many times it reads its input. Below 0, it never ends."""
        return None

    @property
    def inputs_per_output(self) -> int:
        """How many inputs make one output."""
        return 1

    @property
    def shuffles_itself(self) -> bool:
        """Whether another library gives it an order that differs between passes or processes."""
        return False

    @property
    def lists_files(self) -> bool:
        """Whether its elements are file names themselves, and not rows that contain file names."""
        return False

    @property
    def runs_function_inline(self) -> bool | None:
        """Whether reading it calls a user's function on the reader's thread, or `None` if its inputs decide."""
        return True if self.calls_user else None

    # For partitions.

    def partitioned(self, share: Share) -> Stage | None:
        """The pipeline of one partition, or `None` if it needs the whole stream."""
        return self.with_inputs(tuple(map(share.of, self.inputs))) if self.divisible else None

    def in_blocks(self, random: Randomness) -> Stage | None:
        """Returns this recipe with its sources read in shuffled blocks, or `None` if they cannot be."""
        inputs = [input.in_blocks(random) for input in self.inputs] if self.divisible and not self.plans_input else []
        return self.with_inputs(tuple(filter(None, inputs))) if inputs and all(inputs) else None

    # For checkpoints.

    def formerly(self, arguments: dict[str, Any]) -> tuple[Stage, Change] | None:
        """Returns this stage as it was with a checkpoint's `arguments`, and the kind of change.

        Returns `None` if a pass cannot resume across that change.
        """
        return None

    def remaining(self, at: Position) -> int:
        """The number of elements after a position, `INFINITE` or `UNKNOWN`.

        After a resume with other ranks or another batch size, that is not the size minus the position's count.
        """
        size = self.size()
        if size >= 0 and self.carries_position and (left := self.inputs[0].remaining(at)) >= 0:
            return left
        return size if size < 0 else size - at.done

    @property
    def carries_position(self) -> bool:
        """Whether its position is its input's, or follows from that alone."""
        return False

    @property
    def runs_steps(self) -> bool:
        """Whether it works on each element alone. It keeps their order, and may drop those that fail."""
        return False

    def may_lose_order(self, options: Options) -> bool:
        return False

    def checked_files(self) -> Sequence[str]:
        """Those of its `files` whose sizes a checkpoint holds."""
        return self.files()

    # For ranks.

    @property
    def dealing(self) -> Dealing | None:
        return None

    @property
    def stand_in_rank(self) -> tuple[int, int] | None:
        """The rank and the world size that hold for its pipeline in place of the launcher's."""
        return None

    def with_rank(self, rank: tuple[int, int] | None) -> Stage:
        """Returns this stage with the rank and world size filled in, where it would otherwise look them up."""
        return self

    def dealings(self) -> list[tuple[Stage, Dealing]]:
        return [(stage, dealing) for stage in self.walk() if (dealing := stage.dealing)]

    @property
    def passes_holes(self) -> bool:
        """Whether a `HOLE` for a failed element can pass through this stage, or arise in it, and keep its place."""
        return self.reorders or not self.inputs

    @property
    def calls_user(self) -> bool:
        return False

    @property
    def share(self) -> int | None:
        """Which rank's or shard's elements this stage picks."""
        return None

    @property
    def pick(self) -> object:
        """Identifies the `share` as the user gave it, without looking up the rank."""
        return self.share

    def arrays(self) -> Sequence[Any]:
        """The user's own arrays that this stage reads, which may be changed in place."""
        return ()

    def rewritten(self, change: Callable[[Stage], Stage]) -> Stage:
        """The recipe with `change` applied to each stage, sources first. What does not change stays the same object."""
        inputs = tuple(input.rewritten(change) for input in self.inputs)
        return change(self if all(map(operator.is_, inputs, self.inputs)) else self.with_inputs(inputs))

    def shares(self) -> list[int]:
        return [share for stage in self.walk() if (share := stage.share) is not None]

    def urls(self) -> Sequence[Any]:
        """Values among its elements that may be URLs, which a later stage may read."""
        return ()

    def files(self) -> Sequence[str]:
        """The files that this stage reads or names."""
        return ()

    def walk(self) -> Iterator[Stage]:
        """Iterates over the recipe's stages, with the sources first and this stage last."""
        order, pending = [], [self]
        while pending:
            order.append(pending.pop())
            pending += order[-1].inputs
        return reversed(order)

    @cached_property
    def chain_length(self) -> int:
        """The length of the longest chain of stages that ends here."""
        return 1 + max((input.chain_length for input in self.inputs), default=0)

    @cached_property
    def has_weights(self) -> bool:
        """Whether this stage or an earlier one is a mixture whose weights a resume may change."""
        return any(input.has_weights for input in self.inputs)

    def all_randomness(self) -> list[Randomness]:
        """Returns the sources of randomness in the recipe.

        Those that version 1 had come first, since its checkpoints and caches list their seeds in this order.
        """
        sources = distinct(source for stage in self.walk() for source in stage.randomness)
        return sorted(sources, key=lambda source: source.follows is not None)


class Unary(Stage):
    input: Stage

    @property
    def inputs(self) -> tuple[Stage, ...]:
        return (self.input,)

    def with_inputs(self, inputs: tuple[Stage, ...]) -> Self:
        return replace(self, input=inputs[0])

    def spec(self, probe: Probe) -> Any:
        return self.input.spec(probe)


class Transparent(Unary):
    """A stage whose elements and positions are its input's."""

    has_access = carries_position = divisible = True

    def run(self, ctx: Context, at: Position) -> Output:
        with ctx.open(self.input, at) as source:
            for chunk, mark in source:
                yield chunk, mark.detail

    def seeks(self, ctx: Context) -> bool:
        return True

    def size(self, count_files: bool = False) -> int:
        return self.input.size(count_files)

    def gather(self, indices: Indices, draws: Draws) -> Chunk:
        return self.input.gather(indices, draws)

    @property
    def passes_holes(self) -> bool:
        return True


class Nary(Stage):
    sources: tuple[Stage, ...]

    @property
    def inputs(self) -> tuple[Stage, ...]:
        return self.sources

    def with_inputs(self, inputs: tuple[Stage, ...]) -> Self:
        return replace(self, sources=inputs)


class _Undeclared(Exception):
    pass


def declared_spec(stage: Stage) -> Any:
    """The spec if it is known without computing an element, or else `None`."""

    def refuse(stage: Stage) -> Any:
        raise _Undeclared

    try:
        return stage.spec(refuse)
    except _Undeclared:
        return None


def stage_of(dataset: Any, needed_by: str) -> Stage:
    stage = getattr(dataset, "_stage", None)
    if not isinstance(stage, Stage):
        raise TypeError(
            f"{needed_by} must be a feedline Dataset, not {type(dataset).__name__}. "
            "Dataset.from_tensor_slices and Dataset.from_generator make one."
        )
    return stage
