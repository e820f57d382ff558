"""Finding the elements that keep a batch from being made."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from feedline.elements.chunk import Chunk, Columns, Rows
from feedline.failures import is_skippable, unskippable, with_refusal
from feedline.stages.stacking import Stacked


class Screen(NamedTuple):
    """Tests whether elements can be batched in this `style`, and then parsed if a parser follows."""

    style: Stacked
    usual: list[Chunk]  # One element of the latest sound batch, once there is one.
    parse: Callable[[Any], Any] | None = None

    @property
    def is_plain(self) -> bool:
        """Whether many batches can be tried as one. Padding them all to the longest might not fit in memory."""
        return type(self.style) is Stacked

    def trusts(self, chunk: Chunk) -> bool:
        return isinstance(chunk, Columns) and self.is_plain and self.parse is None

    def error(self, chunk: Chunk) -> Exception | None:
        """Returns the error from batching the chunk, if any.

        If there is none, its first element becomes the `usual` one.
        """
        if not (error := self.attempt(chunk)):
            self.usual[:] = [chunk.slice(0, 1)]
        return error

    def attempt(self, chunk: Chunk) -> Exception | None:
        try:
            batch = self.style.batch(chunk)
            if self.parse:
                self.parse(batch)
        except Exception as error:
            if not is_skippable(error):
                raise
            return error
        return None


class Sorter:
    """Sorts elements into kinds that batch together. The commonest kind wins, and a tie goes to the last batch's."""

    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self.rows: list[Any] = []
        self._kinds: list[list[int]] = []
        self._bad: dict[int, Exception] = {}

    @property
    def best(self) -> list[int]:
        tied = self._commonest()
        return next(filter(self._is_usual, tied), tied[0]) if len(tied) > 1 else next(iter(tied), [])

    @property
    def odd(self) -> int:
        """How many elements are valid alone, but do not batch with the commonest kind."""
        return len(self.rows) - len(self._bad) - len(self.best)

    def add(self, row: Any) -> Exception | None:
        """Adds an element, and returns its error if it would fail in any batch."""
        self.rows.append(row)
        place = len(self.rows) - 1
        if error := self._screen.attempt(Rows([row])):
            return self._bad.setdefault(place, error)
        kinds = sorted(self._kinds, key=len, reverse=True)
        kind = next((kind for kind in kinds if not self._clash(kind[0], place)), None)
        if kind is None:
            self._kinds.append(kind := [])
        kind.append(place)
        return None

    def misfits(self) -> list[tuple[int, Exception]]:
        best = self.best
        places = sorted(place for kind in self._kinds if kind is not best for place in kind)
        found = [(place, error) for place in places if (error := self._clash(best[0], place))]
        if found and len(self._commonest()) > 1 and not self._is_usual(best):
            raise with_refusal(unskippable(found[0][1], "nothing tells which of the elements is the misshapen one"))
        if best:
            self._screen.usual[:] = [Rows([self.rows[best[0]]])]
        return found

    def _commonest(self) -> list[list[int]]:
        most = max(map(len, self._kinds), default=0)
        return [kind for kind in self._kinds if len(kind) == most]

    def _is_usual(self, kind: list[int]) -> bool:
        pairs = (Rows([*chunk.rows(), self.rows[kind[0]]]) for chunk in self._screen.usual)
        return any(not self._screen.attempt(pair) for pair in pairs)

    def _clash(self, one: int, other: int) -> Exception | None:
        return self._screen.attempt(Rows([self.rows[one], self.rows[other]]))
