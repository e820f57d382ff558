"""`map(batched=n)`."""

from __future__ import annotations

from dataclasses import field

from feedline.description import tagged
from feedline.elements.batches import RowCountError, alike, as_batch, as_chunk, as_columns
from feedline.elements.chunk import Chunk, Rows, concatenate, merge
from feedline.elements.pace import CHUNK_BYTES
from feedline.elements.ragged import Indices
from feedline.engine.randomness import Draws
from feedline.failures import unskippable
from feedline.stages.map import Map
from feedline.workers.task import Limit, Progress, call_user


@tagged("batched_map")
class BatchedMap(Map):
    """Calls a user's function on up to `most` elements at once. Which of them share a call changes only the speed."""

    most: int = field(default=1, compare=False, kw_only=True)

    @property
    def rows_per_call(self) -> int:
        return self.most

    def apply(self, chunk: Chunk, numbers: Indices, draws: Draws, limit: Limit | None) -> Progress:
        parts: list[Chunk] = []
        done = nbytes = 0
        error = None
        while done < len(chunk) and not error:
            if done and limit and (limit.is_late() or nbytes > 4 * CHUNK_BYTES):
                break
            stop = min(done + (1 if self.function.may_draw else self.most), len(chunk))
            part, count, error, _ = self._up_to_error(chunk.slice(done, stop), numbers[done:stop], draws)
            parts.append(part)
            done, nbytes = done + count, nbytes + part.nbytes()
        return _joined(parts, error)

    def _up_to_error(self, chunk: Chunk, numbers: Indices, draws: Draws) -> Progress:
        """Calls the function on the chunk, and returns the results up to the first element that fails.

        A call that fails is split in halves, so that only the element to blame is lost. So is a call that turns out to
        draw random numbers.
        """
        outcome = self._call(chunk, numbers, draws)
        if isinstance(outcome, Chunk) and (len(chunk) == 1 or not self.function.may_draw):
            return Progress(outcome, len(chunk))
        failure = None if isinstance(outcome, Chunk) else outcome
        if len(chunk) == 1:
            return Progress(Rows([]), 0, failure)
        parts, half = [], len(chunk) // 2
        for start, stop in (0, half), (half, len(chunk)):
            done = self._up_to_error(chunk.slice(start, stop), numbers[start:stop], draws)
            parts.append(done.chunk)
            if done.error:
                return _joined(parts, done.error)
        return Progress(Rows([]), 0, failure) if isinstance(failure, RowCountError) else _joined(parts, None)

    def _call(self, chunk: Chunk, numbers: Indices, draws: Draws) -> Chunk | Exception:
        groups, parts = alike(chunk), []
        for places in groups:
            count = len(places)
            results, error = call_user(
                self.function,
                [as_batch(chunk if len(groups) == 1 else chunk.take(places))],
                numbers[places[:1]],
                draws,
                None,
                lambda result, count=count: as_columns(result, count, self.signature),  # type: ignore[misc]
                random=self.random,
                own=True,
            )
            if error:
                return unskippable(error) if isinstance(error, RowCountError) else error
            parts.append(as_chunk(results[0], count))
        return parts[0] if len(parts) == 1 else merge(parts, groups)


def _joined(parts: list[Chunk], error: BaseException | None) -> Progress:
    chunk = concatenate([part for part in parts if len(part)] or [Rows([])])
    return Progress(chunk, len(chunk), error)
