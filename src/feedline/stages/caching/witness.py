"""What happens while a cache is filled that bears on whether it may be used again."""

from __future__ import annotations

import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from feedline.elements.structure import Json
from feedline.engine.cursor import Context
from feedline.engine.origin import Origin
from feedline.engine.stage import Stage
from feedline.failures import is_lasting
from feedline.functions.analysis import Analysis, strings_in
from feedline.functions.kinds import ATOMS, Kind, attributes_of
from feedline.functions.user import UserFunction
from feedline.functions.watch import Probe, Watch, checksum, probes
from feedline.stages.ignore_errors import IgnoreErrors
from feedline.storage import remote
from feedline.storage.reads import WRITTEN, Reads, first_change, recording

AFTER = "after"  # Stands for an `ignore_errors` that follows the cache.
_TEMPORARY = re.compile(r"(.*/)?tmp\w{8}[^/]*")
_COMPILED_READERS = frozenset({
    "read_parquet", "scan_parquet", "read_table", "ParquetFile", "ParquetDataset", "dataset", "read_feather",
    "read_orc", "load_from_disk", "from_file",
})  # fmt: skip


@dataclass
class History:
    """What the filling read, and a checksum of each error that it ignored, by the number of its `ignore_errors`."""

    reads: dict[str, Json] = field(default_factory=dict)
    skips: dict[str, set[int]] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.reads or self.skips)

    def add(self, other: History) -> None:
        for key, state in other.reads.items():
            if key not in self.reads or state == WRITTEN:
                self.reads[key] = state
        for where, errors in other.skips.items():
            self.skips.setdefault(where, set()).update(errors)

    def change(self) -> str | None:
        """Why the elements are out of date, if they are."""
        name = first_change(self.reads, remote.map_requests)
        return name and f"{name.partition('?')[0]} changed"

    def to_json(self) -> Json:
        return {"reads": self.reads, "skips": {where: sorted(errors) for where, errors in self.skips.items()}}

    @classmethod
    def from_json(cls, stored: Json) -> History:
        return cls(dict(stored["reads"]), {where: set(errors) for where, errors in stored["skips"].items()})


def ignorers(input: Stage) -> dict[str, IgnoreErrors]:
    return {str(number): stage for number, stage in enumerate(s for s in input.walk() if isinstance(s, IgnoreErrors))}


class Witness:
    """Watches the input of one cache for one pass. With `on_disk` the elements will outlive what they were made of."""

    def __init__(self, input: Stage, outer: Witness | None, on_disk: bool) -> None:
        self.passing: Exception | None = None  # An error was ignored that may not happen again.
        self.changed = False  # The user changed something that the key holds.
        self.variables: dict[str, str | None] = {}  # Of the environment, as the key has them.
        self.met: set[int] = set()  # The ignored errors that this pass has counted.
        self._outer = outer
        self.reads: Reads | None = Reads() if on_disk or (outer and outer.reads) else None
        self._missing = Reads()
        self._places = {stage.origin: where for where, stage in ignorers(input).items()}
        self._skips: dict[str, set[int]] = {}
        self._told: dict[str, Json] = {}
        self._watch = Watch(self._probes(input) if on_disk else ())

    def begin(self) -> None:
        """For each attempt at filling."""
        self.passing, self._told = None, {}

    def _probes(self, input: Stage) -> Iterator[Probe]:
        for stage in input.walk():
            yield from (partial(checksum, array) for array in stage.arrays())
            for function in stage.functions:
                analysis = Analysis(function.current())
                yield from _settings(function, analysis)
                self._note_named_files(analysis)

    def _note_named_files(self, analysis: Analysis) -> None:
        """Compiled code opens files unseen."""
        assert self.reads
        for text in strings_in(analysis):
            if os.path.isfile(text):
                self.reads.note_path(text)
            elif not _COMPILED_READERS.isdisjoint(analysis.reach.names):
                name = os.fsdecode(text)
                self.reads.note_folder(name if os.path.isdir(name) else os.path.dirname(name))

    @contextmanager
    def watching(self) -> Iterator[None]:
        """For a call of a user's function."""
        self.check()
        with recording(self.reads):
            yield
        self.check()

    def check(self, everything: bool = False) -> bool:
        self.changed = self.changed or self._watch.changed(everything) or self._a_variable_changed()
        if self._outer:
            self._outer.check()
        return self.changed

    def _a_variable_changed(self) -> bool:
        own = self.reads.variables_set if self.reads else ()
        return any(os.environ.get(name) != value and name not in own for name, value in self.variables.items())

    def opened(self, path: str) -> None:
        if self.reads:
            self.reads.note_path(path)

    def learn(self, found: dict[str, Json]) -> None:
        if self.reads:
            for key, state in found.items():
                if key not in self.reads.found or state == WRITTEN:
                    self.reads.found[key] = state

    def skipped(self, by: Origin, error: Exception, salt: int) -> None:
        if isinstance(error, FileNotFoundError) and isinstance(error.filename, (str, bytes, os.PathLike)):
            (self.reads or self._missing).note_path(error.filename)  # The gap holds for as long as it is missing.
        elif not is_lasting(error):
            self.passing = error
        where = re.sub(r"\(added at .*?\)", "", "".join(getattr(error, "__notes__", ())))
        self.met.add(mark := zlib.crc32(ascii((where, salt)).encode()))
        self._skips.setdefault(self._places.get(by, AFTER), set()).add(mark)
        if self._outer:
            self._outer.skipped(by, error, salt)

    def news(self) -> History:
        """What has been seen since this was last asked."""
        found = (self.reads or self._missing).found
        fresh = {}
        while found:
            key, state = found.popitem()
            if key not in self._told or state == WRITTEN != self._told[key]:
                fresh[key] = self._told[key] = WRITTEN if state is not None and _was_temporary(key) else state
        skips = {where: set(errors.copy()) for where, errors in self._skips.copy().items()}
        for where, errors in skips.items():
            self._skips[where] -= errors
        if self._outer:
            self._outer.learn(fresh)
        return History(fresh, {where: errors for where, errors in skips.items() if errors})

    def inherit(self, history: History, by: dict[str, Origin]) -> None:
        """From an earlier cache, which serves in place of its input."""
        self.learn(history.reads)
        for where, errors in history.skips.items():
            self.met.update(errors)
            self._skips.setdefault(self._places.get(by.get(where), AFTER), set()).update(errors)  # type: ignore[arg-type]


def _was_temporary(key: str) -> bool:
    """Whether it is, or lies in, something that `tempfile` named and that has gone again."""
    kind, _, name = key.partition(" ")
    named = kind != "url" and _TEMPORARY.match(name)
    return bool(named and not os.path.exists(named[0]))


def _settings(function: UserFunction, analysis: Analysis) -> Iterator[Probe]:
    """What the function uses and does not change itself."""
    reach, own = analysis.reach, {*analysis.unsafe, *analysis.effects.recorded}
    if function.findings.changes:
        own.update(analysis.effects.passed)
    yield from probes(reach, [node for node in reach.nodes.values() if node not in own and not node.internal])
    if function.is_parallel and not analysis.process_refusal:  # Then only copies of a library's objects are called.
        yield from (partial(_public_values, node.value) for node in reach.of(Kind.LIBRARY))


def _public_values(value: Any) -> tuple[str, ...]:
    return tuple(repr(held) for name, held in attributes_of(value).items() if name[0] != "_" and type(held) in ATOMS)


def count_stored_errors(history: History, input: Stage, ctx: Context, counted: bool = False) -> None:
    """Holds the errors that a cache's filling ignored to `max_errors`. Unless already `counted`, reports them too."""
    inner = ignorers(input)
    for where, errors in history.skips.items():
        tolerance = inner[where].tolerance(ctx) if where in inner else ctx.tolerance
        if tolerance:
            tolerance.absorb_stored(len(errors), counted)
    if ctx.witness:
        ctx.witness.inherit(history, {where: stage.origin for where, stage in inner.items()})
