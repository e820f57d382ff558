"""`batch_by_tokens`."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from feedline.description import tagged
from feedline.elements.chunk import Chunk, Columns, concatenate
from feedline.elements.ragged import Ragged
from feedline.elements.structure import leaves
from feedline.engine.cursor import Context
from feedline.engine.position import Detail, Mark, Position
from feedline.engine.stage import Output
from feedline.failures import unskippable
from feedline.functions.user import UserFunction
from feedline.stages.batch import Groups
from feedline.stages.packing.greedy import Greedy
from feedline.stages.sequential import Judge, by_calling, by_element, judged
from feedline.workers.task import Job, Limit

_MOST_CHANNELS, _FEWEST_SAMPLES = 8, 256
_DECIMAL = re.compile(r"\s*\d+(\.\d*)?\s*")


def as_length(value: Any, name: str = "A length") -> float:
    """An integer stays one."""
    if type(value) is not int:
        if not hasattr(value, "__float__") or np.ndim(value):
            raise TypeError(f"{name} must be a number, not {value!r}.")
        try:
            value = operator.index(value)
        except TypeError:
            value = float(value)
    if not 0 <= value < math.inf:
        raise ValueError(f"{name} must be finite and not negative, and is {value}.")
    return value  # type: ignore[no-any-return]


def _by_key(key: Any) -> Judge:
    seen_text = False

    def measure(element: Any) -> float:
        nonlocal seen_text
        leaf = element if key is None else element[key]
        # Real text may be a number now and then, but hardly from its first element on.
        if not seen_text and isinstance(leaf, (str, bytes)):
            _refuse_decimal(leaf if isinstance(leaf, str) else leaf.decode(errors="replace"))
            seen_text = True
        return len(leaf) if getattr(leaf, "ndim", hasattr(leaf, "__len__")) else as_length(leaf)

    def judge(job: Job, limit: Limit) -> tuple[Any, BaseException | None]:
        if isinstance(job.chunk, Columns):
            column = job.chunk.tree if key is None else job.chunk.tree[key]
            if isinstance(column, Ragged):
                return column.row_lengths().tolist(), None
        return by_element(measure)(job, limit)

    return judge


def _refuse_decimal(text: str) -> None:
    if _DECIMAL.fullmatch(text):
        raise unskippable(
            TypeError(
                f"The length is the text {text!r}, which would be measured in characters. Pass a function that "
                'converts it, such as lambda e: float(e["duration"]).'
            )
        )


def _shape(leaf: Any) -> tuple[Any, ...]:
    """Of a leaf with two or more axes."""
    if isinstance(leaf, (list, Ragged)):
        return (len(leaf), len(leaf[0])) if len(leaf) and isinstance(leaf[0], (list, np.ndarray)) else ()
    return tuple(leaf.shape) if getattr(leaf, "ndim", 0) > 1 else ()


class _AxisCheck:
    """Notices that the length is that of a first axis of features or channels, while time is a later axis."""

    def __init__(self) -> None:
        self._suspects: set[tuple[Any, ...]] | None = None  # The first element's shapes that begin with its length.

    def first_fault(self, chunk: Chunk, lengths: list[float]) -> tuple[int, Exception] | None:
        for index, length in enumerate(lengths if self._suspects != set() else ()):
            shapes = {_shape(leaf) for leaf in leaves(chunk.slice(index, index + 1).rows()[0])}
            shapes = {shape for shape in shapes if shape[:1] == (length,)}
            if self._suspects is None:
                self._suspects = shapes
            may_be_audio = any(map(_is_like_audio, shapes))
            self._suspects = {
                shape for shape in self._suspects if shape[0] == length or (may_be_audio and _is_like_audio(shape))
            }
            if not self._suspects:
                break
            if (others := _unlike(shapes, self._suspects)) and (missing := _unlike(self._suspects, shapes)):
                return index, unskippable(
                    ValueError(
                        f"The length is that of the first axis, but the shapes {min(missing)} and {min(others)} differ "
                        "in a later one, so max_tokens would not hold. Measure that axis, as in "
                        'lambda e: e["mel"].shape[-1], or put time first.'
                    )
                )
        return None


def _is_like_audio(shape: tuple[Any, ...]) -> bool:
    """Whether it may be channels by samples. Then the first axis varies too, as between mono and stereo."""
    return len(shape) == 2 and shape[0] <= _MOST_CHANNELS and shape[1] >= _FEWEST_SAMPLES


def _unlike(shapes: set[tuple[Any, ...]], others: set[tuple[Any, ...]]) -> set[tuple[Any, ...]]:
    return {shape for shape in shapes if all(shape[1:] != other[1:] for other in others)}


@tagged("token_batches")
class TokenBatches(Greedy):
    length: Any
    most_tokens: float

    def run(self, ctx: Context, at: Position) -> Output:
        for groups, detail, _ in self.groups(ctx, at):
            yield groups, detail

    def judge(self) -> Judge:
        measure = by_calling(self.length, as_length) if isinstance(self.length, UserFunction) else _by_key(self.length)
        axes = _AxisCheck()

        def bounded(job: Job, limit: Limit) -> tuple[Any, BaseException | None]:
            lengths, error = measure(job, limit)
            if max(lengths, default=0) > self.most_tokens:
                index = next(index for index, length in enumerate(lengths) if length > self.most_tokens)
                reason = f"An element of {lengths[index]} tokens exceeds max_tokens={self.most_tokens}."
                lengths, error = lengths[:index], ValueError(f"{reason} Cut or filter it first.")
            fault = axes.first_fault(job.chunk, lengths)
            return (lengths[: fault[0]], fault[1]) if fault else (lengths, error)

        return bounded

    def fitter(self) -> Callable[[Any], bool]:
        count, longest = 0, 0.0
        least = min(1, self.most_tokens)  # What an empty element counts as, so that a batch of them ends too.

        def overflows(length: float) -> bool:
            nonlocal count, longest
            count, longest = count + 1, max(longest, length)
            if count * (longest or least) <= self.most_tokens:
                return False
            count, longest = 1, length
            return True

        return overflows

    @property
    def calls_user(self) -> bool:
        return bool(self.functions)


@tagged("sorted_token_batches")
class SortedTokenBatches(TokenBatches):
    """The detail is where a window begins, and how many of its elements have been given out."""

    window: int
    replays = True

    def run(self, ctx: Context, at: Position) -> Output:
        used = at.detail[2] if at.detail else 0
        for members, lengths, start, end in self._windows(ctx, at.inner()):
            order = np.argsort(lengths, kind="stable")[used:]
            if len(order):
                overflows = self.fitter()
                cuts = [index for index, place in enumerate(order.tolist()) if overflows(lengths[place])]
                splits = [0, *cuts, len(order)]
                detail = self._detail(start, end, [used + split for split in splits[:-1]])
                yield Groups(members.take(order), np.array(splits)), detail
            used = 0

    def _windows(self, ctx: Context, at: Position) -> Iterator[tuple[Chunk, list[float], Mark, Mark]]:
        held, lengths, start = list[Chunk](), list[float](), Mark(at.done, lambda k: at.detail)
        with ctx.open(self.input, at) as source:
            for piece, found in judged(ctx, self, source, self.judge()):
                while found:
                    count = min(len(found), self.window - len(lengths))
                    taken, piece = piece.split(count)
                    held.append(taken.chunk)
                    lengths += found[:count]
                    found, end = found[count:], piece.mark
                    if len(lengths) == self.window:
                        yield concatenate(held), lengths, start, end
                        held, lengths, start = [], [], end
        if held:
            yield concatenate(held), lengths, start, end

    def _detail(self, start: Mark, end: Mark, used: list[int]) -> Detail:
        mixed = self.input.has_weights

        def detail(k: int) -> Any:
            if k == len(used):
                return [*end.position(0), 0]
            # Above a mixture, no weights may change within a window that has been begun.
            return [*start.position(0), used[k], *([end.position(0)] if mixed else [])]

        return detail

    def resume_cost(self, at: Position) -> float:
        return self.window
