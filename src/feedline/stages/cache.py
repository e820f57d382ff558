"""The cache stage. Its input is a recipe of its own, which is planned only when something has to be computed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import field
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline.core.chunk import Chunk
from feedline.core.cursor import Context
from feedline.core.pace import BULK
from feedline.core.position import Position
from feedline.core.ragged import Indices
from feedline.core.randomness import Draws
from feedline.core.stage import UNKNOWN, Output, Stage, Unary
from feedline.runtime import budget
from feedline.stages.slicing import gather_by_part
from feedline.stages.sources import Table

if TYPE_CHECKING:
    from feedline.stages.caching.key import Key
    from feedline.stages.caching.store import Part, Store


class Cache(Unary):
    path: str = field(compare=False)  # Empty for memory.
    version: Any

    def run(self, ctx: Context, at: Position) -> Output:
        from feedline.stages.caching.filling import Reading

        return Reading(self._store_for(ctx), self.input, ctx).run(at)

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

        # If another process is filling the entry, or the disk is full, a store of this process's own stands in.
        store = self._store_for(ctx)
        spares = [self.origin.kept.setdefault(store, MemoryStore(self.origin))] if self.path else []
        for candidate in store, *spares:
            if candidate.complete() or Reading(candidate, self.input, ctx.but(want=BULK)).fill():
                if candidate is store:
                    self.origin.kept.pop(store, None)
                return self._table(candidate, ctx)
        raise OSError(f"{self.origin} could not keep every element, so it has no random access. Use shuffle(n).")

    def if_full(self, ctx: Context) -> Stage | None:
        """The stored elements as a table, if they are all there and few enough to be read at random quickly."""
        store = self._store_for(ctx)
        small = store.covers(store.total) and store.figures()["stored_bytes"] <= budget.ram_budget(ctx.run.options)
        return self._table(store, ctx) if small and store.complete() else None

    def _table(self, store: Store, ctx: Context) -> Stage:
        meter = ctx.meter(self.origin)
        meter.counts.update(store.figures())
        return Stored(self.origin, store.parts, meter.add)

    def _store_for(self, ctx: Context) -> Store:
        """The key is worked out once for a pass, unless a function made this dataset: a pass may see any number."""
        use = self.origin, ctx.tolerance is not None
        if ctx.owner or not self.path:
            return self._store(use[1])
        if use not in ctx.run.resources:
            ctx.run.resources[use] = _Use(self, use[1])
        store: Store = ctx.run.resources[use].store
        return store

    def _store(self, lenient: bool) -> Store:
        from feedline.stages.caching.disk import DiskStore
        from feedline.stages.caching.store import MemoryStore

        kept = self.origin.kept
        if not self.path:
            return kept.setdefault(("store", lenient), MemoryStore(self.origin))  # type: ignore[no-any-return]
        key = self.key(lenient)
        if key.unknown and self.version is None:
            self.origin.warn(
                "unknown",
                f"This cache cannot tell when {', '.join(sorted(set(key.unknown)))} changes. "
                "Pass version= to cache(), and change it whenever the data should be computed again.",
            )
        store: DiskStore | None = kept.get(("store", lenient))
        if store is None or key.parts not in (store.key.parts, kept.get(("after", lenient))):
            store = kept["store", lenient] = DiskStore(self.origin, self.path, key)
        if store.filling.acquire(blocking=False):
            try:
                if store.filler is None:
                    store.refresh()
            finally:
                store.filling.release()
        return store

    def key(self, lenient: bool) -> Key:
        from feedline.stages.caching.key import key_of

        return key_of(self.input, self.version, lenient)


class _Use:
    """A function that counts its calls, or fills a memo, changes its own fingerprint. That is no reason to rebuild."""

    def __init__(self, cache: Cache, lenient: bool) -> None:
        self._cache, self._lenient = cache, lenient
        self.store = cache._store(lenient)

    def close(self, finished: bool) -> None:
        store: Any = self.store
        if store.computed:
            store.computed = False
            try:
                after = self._cache.key(self._lenient).parts
            except OSError:
                return
            # Files that changed meanwhile are another matter, and must still be noticed.
            self._cache.origin.kept["after", self._lenient] = [
                [*new[:2], old[2]] for new, old in zip(after, store.key.parts)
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
