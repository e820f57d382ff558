"""What TFRecord files hold."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from feedline.cli.records.reading import Advance, check_rereadable, compression_of, read_batches, unwatched
from feedline.cli.records.survey import Span, Survey
from feedline.storage import files
from feedline.storage.patterns import expand

_SAMPLE_BYTES = 128 << 20


@dataclass(frozen=True)
class FileSummary:
    path: str
    compression: str
    bytes: int
    records: int


@dataclass(frozen=True)
class Inspection:
    """The counts and sizes are of all records, and `survey` may be of a sample."""

    files: list[FileSummary]
    sizes: Span
    record_bytes: int
    survey: Survey

    @property
    def records(self) -> int:
        return sum(file.records for file in self.files)

    def spec_source(self) -> str:
        """Python that defines what parses the surveyed records, or "" if they have no features."""
        names = {"context": False, "sequence": True} if self.survey.kinds["sequence_example"] else {"spec": False}
        lines = []
        for name, of_lists in names.items():
            rules = self.survey.spec(of_lists).items()
            lines += [f"{name} = {{", *(f"    {key!r}: fl.io.{rule!r}," for key, rule in rules), "}"]
        return "\n".join(lines) if self.survey.features or self.survey.feature_lists else ""


class _RandomSample:
    """A uniform sample, bounded in number and in bytes. It keeps the records that get the smallest random numbers."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._random = np.random.default_rng(0)
        self._cutoff = 1.0
        self._held: list[tuple[float, bytes]] = []
        self._bytes = 0

    def add(self, records: list[bytes]) -> None:
        lots = self._random.random(len(records))
        for index in np.flatnonzero(lots < self._cutoff).tolist():
            self._held.append((lots[index], records[index]))
            self._bytes += len(records[index])
        if len(self._held) > 2 * self._limit or self._bytes > 2 * _SAMPLE_BYTES:
            self._trim()

    def _trim(self) -> None:
        self._held.sort()
        while len(self._held) > self._limit or (self._bytes > _SAMPLE_BYTES and len(self._held) > 1):
            self._cutoff, record = self._held.pop()
            self._bytes -= len(record)

    def records(self) -> list[bytes]:
        self._trim()
        return [record for _, record in self._held]


def inspect(patterns: Sequence[str], sample: int | None = 10_000, advance: Advance = unwatched) -> Inspection:
    """Reads every record, and surveys the features of `sample` of them drawn at random, or of all for `None`.

    >>> found = inspect(fl.io.write_tfrecords([{"x": 1}, {"x": 5}], "data.tfrecord"))
    >>> found.records, found.survey.features["x"].numbers
    (2, Span(low=1, high=5))
    """
    summaries, sizes, record_bytes, survey = [], Span(), 0, Survey()
    drawn = _RandomSample(sample) if sample else None
    check_rereadable(paths := expand(patterns))
    for path in paths:
        count = 0
        for batch in read_batches([path], advance):
            lengths = list(map(len, batch))
            sizes.add(min(lengths), max(lengths))
            record_bytes += sum(lengths)
            count += len(batch)
            (drawn or survey).add(batch)
        summaries.append(FileSummary(path, compression_of(path), files.stat(path).size, count))
    if drawn:
        survey.add(drawn.records())
    return Inspection(summaries, sizes, record_bytes, survey)
