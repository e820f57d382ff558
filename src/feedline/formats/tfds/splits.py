"""The records that an expression such as `train[:80%]+test` stands for."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import Any, NamedTuple

from feedline.errors import DataLossError
from feedline.formats.tfds.folder import Split
from feedline.storage.failures import unreadable

_TERM = re.compile(r"([\w-]+)(?:\[(.*)\])?")
_BOUND = re.compile(r"(?:(-?[\d_.]+)(%|shard)?)?")
_EXAMPLES = "'train', 'train[:1000]', 'train[10%:20%]', 'train[:2shard]', 'train+test' or 'all'"


class Excerpt(NamedTuple):
    """The records from `start` up to `stop` of a shard that has `length`."""

    path: str
    length: int
    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start

    def miscounted(self, found: int | str) -> DataLossError:
        reason = f"the shard has {found} records, but dataset_info.json says {self.length}. Copy the folder again."
        return unreadable(DataLossError(reason, self.path, 0, 0))


def select(splits: Mapping[str, Split], expression: str) -> list[Excerpt]:
    if not isinstance(expression, str):
        raise TypeError(f"split is one string, such as {_EXAMPLES}, and not {expression!r}.")
    excerpts: list[Excerpt] = []
    for term in "".join(expression.split()).split("+"):
        if term == "all":
            excerpts += (part for split in splits.values() for part in _between(split, 0, sum(split.lengths)))
            continue
        match = _TERM.fullmatch(term)
        if not match or match[1] == "all":
            raise _malformed(term)
        if match[1] not in splits:
            raise ValueError(f"The dataset has no split {match[1]!r}. It has {', '.join(map(repr, splits)) or 'none'}.")
        split = splits[match[1]]
        excerpts += _between(split, *_bounds(term, ":" if match[2] is None else match[2], split.lengths))
    return excerpts


def _malformed(term: str) -> ValueError:
    return ValueError(f"{term!r} is not a split. Write it as {_EXAMPLES}.")


def _bounds(term: str, text: str, lengths: list[int]) -> tuple[int, int]:
    parts = text.split(":")
    bounds = [bound for part in parts if (bound := _BOUND.fullmatch(part))]
    unit = next((bound[2] for bound in bounds if bound[2]), None)  # A unit on either bound applies to both.
    if len(bounds) != len(parts) or not (len(parts) == 2 or (len(parts) == 1 and unit == "shard")):
        raise _malformed(term)
    try:
        numbers: list[Any] = [bound[1] and (float if unit == "%" else int)(bound[1]) for bound in bounds]
    except ValueError:
        raise _malformed(term) from None
    total = sum(lengths)
    limit, what = {"%": (100, "%"), "shard": (len(lengths), " shards"), None: (total, " examples")}[unit]
    if len(numbers) == 1:
        numbers.append(numbers[0] + 1 or None)
    if any(abs(number or 0) > limit for number in numbers):
        raise ValueError(f"{term!r} reaches beyond the split's {limit}{what}.")

    def place(number: float) -> int:
        if unit == "shard":
            return sum(lengths[: int(number)])
        count = round(number * total / 100) if unit == "%" else int(number)
        return count + total if count < 0 else count

    first, last = numbers
    return place(first or 0), total if last is None else place(last)


def _between(split: Split, start: int, stop: int) -> Iterator[Excerpt]:
    for path, length, first in zip(split.paths, split.lengths, accumulate(split.lengths, initial=0)):
        excerpt = Excerpt(path, length, max(start - first, 0), min(stop - first, length))
        if excerpt.size > 0:
            yield excerpt
