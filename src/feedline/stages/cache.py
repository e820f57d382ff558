"""The cache stage. Its input is a recipe of its own, which is planned only when something has to be computed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import field
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline.description import tagged
from feedline.elements.chunk import Chunk
from feedline.elements.pace import BULK
from feedline.elements.ragged import Indices
from feedline.engine.cursor import Context
from feedline.engine.position import Position
from feedline.engine.randomness import Draws
from feedline.engine.stage import UNKNOWN, Output, Stage, Unary
from feedline.stages.distribute import Deal
from feedline.stages.slicing import gather_by_part
from feedline.stages.sources import Table
from feedline.workers import budget

if TYPE_CHECKING:
    from feedline.stages.caching.key import Key
    from feedline.stages.caching.store import Part, Store
    from feedline.stages.caching.witness import Witness


@tagged("cache")
class Cache(Unary):
    path: str = field(compare=False)  # Empty for memory.
    version: Any

    def run(self, ctx: Context, at: Position) -> Output:
        from feedline.stages.caching.filling import Reading

        use = self._use(ctx)
        return Reading(use.store, self.input, ctx, use.witness).run(at)

    def seeks(self, ctx: Context) -> bool:
        return True

    def size(self, count_files: bool = False) -> int:
        size = self.input.size()
        if size != UNKNOWN or not count_files:
            return size
        total = self._store(lenient=False).total
        return self.input.size(count_files) if total is None else total

    @property
    def has_access(self) -> bool:
        return True

    def check_access(self) -> None:
        """Any input will do."""

    def indexed(self, ctx: Context) -> Stage:
        from feedline.stages.caching.filling import Reading
        from feedline.stages.caching.store import MemoryStore
        from feedline.stages.caching.witness import Witness

        use, kept, bulk = self._use(ctx), self.origin.kept, ctx.but(want=BULK)
        if use.store.complete():
            kept.pop(use.store, None)
            return self._table(use.store, ctx)
        spare = kept.get(use.store)
        if spare and not spare.history.change():
            return self._table(spare, ctx)
        errors = ctx.tolerance.dropped if ctx.tolerance else 0
        if Reading(use.store, self.input, bulk, use.witness).fill():
            return self._table(use.store, ctx, counted=True)
        # If another process is filling the entry, the disk is full or an element may come back, a spare stands in.
        spare, witness = MemoryStore(self.origin), Witness(self.input, ctx.witness, on_disk=bool(self.path))
        spare.is_for_one_pass = True
        if ctx.tolerance:
            ctx.tolerance.dropped = errors
        if Reading(spare, self.input, bulk, lambda: witness).fill():
            kept[use.store] = None if witness.passing or witness.changed else spare
            return self._table(spare, ctx, counted=True)
        raise OSError(f"{self.origin} could not keep every element, so it has no random access. Use shuffle(n).")

    def if_full(self, ctx: Context) -> Stage | None:
        """The stored elements as a table, if they are all there and few enough to be read at random quickly."""
        store = self._use(ctx).store
        small = store.covers(store.total) and store.figures()["stored_bytes"] <= budget.ram_budget(ctx.run.options)
        return self._table(store, ctx) if small and store.complete() else None

    def _table(self, store: Store, ctx: Context, counted: bool = False) -> Stage:
        from feedline.stages.caching.witness import count_stored_errors

        count_stored_errors(store.history, self.input, ctx, counted)
        meter = ctx.meter(self.origin)
        meter.counts.update(store.figures())
        return Stored(self.origin, store.parts, meter.add)

    def _use(self, ctx: Context) -> _Use:
        """The key is worked out once for a pass, unless a function made this dataset: a pass may see any number."""
        name = self.origin, ctx.tolerance is not None
        if ctx.owner:
            return _Use(self, name[1], ctx.witness)
        if name not in ctx.run.resources:
            ctx.run.resources[name] = _Use(self, name[1], ctx.witness)
        use: _Use = ctx.run.resources[name]
        return use

    def _store(self, lenient: bool) -> Store:
        from feedline.stages import version1
        from feedline.stages.caching.disk import DiskStore
        from feedline.stages.caching.key import lineage_of
        from feedline.stages.caching.store import MemoryStore

        kept, origin = self.origin.kept, self.origin
        if not self.path:
            ranks = tuple(stage.ranks.resolve() for stage in self.input.walk() if isinstance(stage, Deal))
            memory: Store | None = kept.get(("store", lenient, ranks))
            if memory and memory.history.change():
                del kept["store", lenient, ranks]
            return kept.setdefault(("store", lenient, ranks), MemoryStore(origin))  # type: ignore[no-any-return]
        key = self.key(lenient)
        store: DiskStore | None = kept.get(("store", lenient))
        if store is None or key.parts not in (store.key.parts, kept.get(("after", lenient))):
            store = DiskStore(origin, self.path, key, lineage_of(self.input, origin.file, origin.function))
            if not (key.unknown and self.version is None):
                store.find_version_1(lambda: version1.entry_of(self.path, key.slot, self.input, self.version, lenient))
            kept["store", lenient] = store
            kept.pop(("after", lenient), None)
        if store.filling.acquire(blocking=False):
            try:
                if store.filler is None:
                    store.begin_pass()
            finally:
                store.filling.release()
        return store

    def key(self, lenient: bool) -> Key:
        from feedline.stages.caching.key import key_of

        key = key_of(self.input, self.version, lenient)
        if key.unknown and self.version is None:
            self.origin.warn(
                "unknown",
                f"This cache cannot tell when {', '.join(sorted(set(key.unknown)))} changes, so each run fills it "
                "again. Pass version= to cache(), and change it whenever the data should be computed again.",
            )
            key.parts.append(["run", str(self.origin.token), ""])
        return key


class _Use:
    """A function that counts its calls, or fills a memo, changes its own fingerprint. That is no reason to rebuild."""

    def __init__(self, cache: Cache, lenient: bool, outer: Witness | None) -> None:
        self._cache, self._lenient, self._outer = cache, lenient, outer
        self.store = cache._store(lenient)
        self._witness: Witness | None = None
        if cache.path and not self.store.covers(self.store.total):
            self.witness()  # It must see things as they were for the key.

    def witness(self) -> Witness:
        from feedline.stages.caching.witness import Witness

        if self._witness is None:
            store: Any = self.store
            self._witness = Witness(self._cache.input, self._outer, on_disk=bool(self._cache.path))
            self._witness.variables = store.key.variables if self._cache.path else {}
        self._witness.begin()
        return self._witness

    def close(self, finished: bool) -> None:
        store: Any = self.store
        computed, store.computed = store.computed, False
        if computed and self._cache.path and self._witness and not self._witness.check(everything=True):
            try:
                after = self._cache.key(self._lenient).parts
            except OSError:
                return
            # Files and variables that changed meanwhile are another matter, and must still be noticed.
            self._cache.origin.kept["after", self._lenient] = [
                old if old[0] == "environment" else [*new[:2], old[2]] for new, old in zip(after, store.key.parts)
            ]


def gather_parts(parts: Sequence[Part], indices: Indices) -> Chunk:
    if len(parts) == 1:
        return parts[0].gather(indices)
    firsts = np.array([part.first for part in parts])
    return gather_by_part(
        firsts.searchsorted(indices, "right") - 1,
        lambda part, places: parts[part].gather(indices[places] - firsts[part]),
    )


class Stored(Table):
    """A full cache, whose parts have been verified."""

    parts: Sequence[Part]
    count: Any = field(compare=False)

    def size(self, count_files: bool = False) -> int:
        return self.parts[-1].stop if self.parts else 0

    def gather(self, indices: Indices, draws: Draws) -> Chunk:
        self.count("hits", len(indices))
        return gather_parts(self.parts, indices)
