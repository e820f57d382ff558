"""The cache stage. Its input is a recipe of its own, which is planned only when something has to be computed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from feedline.description import tagged
from feedline.elements.chunk import Chunk
from feedline.elements.pace import BULK
from feedline.elements.ragged import Indices
from feedline.engine.cursor import Context
from feedline.engine.options import Options
from feedline.engine.origin import State
from feedline.engine.position import Position
from feedline.engine.randomness import Draws
from feedline.engine.stage import UNKNOWN, Output, Stage, Unary
from feedline.errors import NoRandomAccessError
from feedline.stages.parts import Gatherer
from feedline.stages.table import Table
from feedline.workers import budget

if TYPE_CHECKING:
    from feedline.persist.cache_key import Key
    from feedline.stages.caching.disk import DiskStore
    from feedline.stages.caching.store import Part, Store
    from feedline.stages.caching.witness import Witness
    from feedline.stages.partitioning.share import Share


_Reader = tuple[object, ...]


@dataclass
class _Stores(State):
    """A cache's stores. A pass under `ignore_errors` has its own, and so has each rank and partition."""

    in_memory: dict[_Reader, Store] = field(default_factory=dict)
    on_disk: dict[_Reader, DiskStore] = field(default_factory=dict)
    keys_after_filling: dict[_Reader, list[list[str]]] = field(default_factory=dict)
    # Temporary stores in memory, by the store that each stands in for.
    spares: dict[Store, Store | None] = field(default_factory=dict)


@tagged("cache")
class Cache(Unary):
    path: str = field(compare=False)  # Empty for memory.
    version: Any
    has_access = needs_index = caches = True
    plans_input = True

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

    def explain(self, options: Options) -> str:
        return f"{'on disk' if self.path else 'in memory'}; the stages above run only for what it lacks"

    def check_access(self, for_split: bool = False) -> None:
        """Never raises, since a full cache has random access whatever its input is."""

    def indexed(self, ctx: Context) -> Stage:
        from feedline.stages.caching.filling import Reading
        from feedline.stages.caching.store import MemoryStore
        from feedline.stages.caching.witness import Witness

        use, spares, bulk = self._use(ctx), self.origin.state(_Stores).spares, ctx.but(want=BULK)
        if use.store.complete():
            spares.pop(use.store, None)
            return self._table(use.store, ctx)
        spare = spares.get(use.store)
        if spare and not spare.history.change():
            return self._table(spare, ctx)
        errors = ctx.tolerance.dropped if ctx.tolerance else 0
        if Reading(use.store, self.input, bulk, use.witness).fill():
            return self._table(use.store, ctx, counted=True)
        # Use a spare store if another process is filling the entry, the disk is full, or a failed element may succeed
        # later.
        spare, witness = MemoryStore(self.origin), Witness(self.input, ctx.witness, on_disk=bool(self.path))
        spare.is_for_one_pass = True
        if ctx.tolerance:
            ctx.tolerance.dropped = errors
        if Reading(spare, self.input, bulk, lambda: witness).fill():
            spares[use.store] = None if witness.passing or witness.changed else spare
            return self._table(spare, ctx, counted=True)
        raise OSError(f"{self.origin} could not keep every element, so it has no random access. Use shuffle(n).")

    def as_table(self, ctx: Context) -> Stage | None:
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
        """Returns this pass's use of the cache, so that its key is computed once a pass.

        For a dataset that a function returned, it is not kept, since a pass may see any number of those.
        """
        name = self.origin, ctx.tolerance is not None
        if ctx.owner:
            return _Use(self, name[1], ctx.witness)
        if name not in ctx.run.resources:
            ctx.run.resources[name] = _Use(self, name[1], ctx.witness)
        use: _Use = ctx.run.resources[name]
        return use

    def _reader(self, lenient: bool) -> _Reader:
        picks = (stage.dealing.ranks.resolve() if stage.dealing else stage.pick for stage in self.input.walk())
        return lenient, *(pick for pick in picks if pick is not None)

    def _store(self, lenient: bool) -> Store:
        from feedline.persist import version1
        from feedline.persist.cache_key import lineage_of
        from feedline.stages.caching.disk import DiskStore
        from feedline.stages.caching.store import MemoryStore

        stores, origin = self.origin.state(_Stores), self.origin
        name = self._reader(lenient)
        if not self.path:
            memory = stores.in_memory.get(name)
            if memory and memory.history.change():
                del stores.in_memory[name]
            return stores.in_memory.setdefault(name, MemoryStore(origin))
        key, store = self.key(lenient), stores.on_disk.get(name)
        if store is None or key.parts not in (store.key.parts, stores.keys_after_filling.get(name)):
            store = DiskStore(origin, self.path, key, lineage_of(self.input, origin.file, origin.function))
            if not (key.unknown and self.version is None):
                store.find_version_1(lambda: version1.entry_of(self.path, key.slot, self.input, self.version, lenient))
            stores.on_disk[name] = store
            stores.keys_after_filling.pop(name, None)
        if store.filling.acquire(blocking=False):
            try:
                if store.filler is None:
                    store.begin_pass()
            finally:
                store.filling.release()
        return store

    def key(self, lenient: bool) -> Key:
        from feedline.persist.cache_key import key_of

        key = key_of(self.input, self.version, lenient)
        if key.unknown and self.version is None:
            self.origin.warn(
                "unknown",
                f"This cache cannot tell when {', '.join(sorted(set(key.unknown)))} changes, so each run fills it "
                "again. Pass version= to cache(), and change it whenever the data should be computed again.",
            )
            key.parts.append(["run", str(self.origin.token), ""])
        return key

    def partitioned(self, share: Share) -> Stage | None:
        try:
            return replace(self, input=share.on_first_pass(share.of(self.input)))
        except NoRandomAccessError:  # Then it is filled as a whole, and divided by index.
            return None


class _Use:
    """One pass's use of a cache.

    A function that counts its calls, or fills a memo, changes its own fingerprint. So closing records the key after
    filling, and that change does not cause a rebuild.
    """

    def __init__(self, cache: Cache, lenient: bool, outer: Witness | None) -> None:
        self._cache, self._lenient, self._outer = cache, lenient, outer
        self.store = cache._store(lenient)
        self._witness: Witness | None = None
        if cache.path and not self.store.covers(self.store.total):
            self.witness()  # Start the witness now, so that it sees the same state as the key did.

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
            # Keep the old entries for files and environment variables, so that changes to those are still noticed.
            self._cache.origin.state(_Stores).keys_after_filling[self._cache._reader(self._lenient)] = [
                old if old[0] == "environment" else [*new[:2], old[2]] for new, old in zip(after, store.key.parts)
            ]


class Stored(Table):
    """A full cache, whose parts have been verified."""

    parts: Sequence[Part]
    count: Any = field(compare=False)

    def size(self, count_files: bool = False) -> int:
        return self.parts[-1].stop if self.parts else 0

    def gather(self, indices: Indices, draws: Draws) -> Chunk:
        self.count("hits", len(indices))
        return self._gather(indices)

    @cached_property
    def _gather(self) -> Gatherer:
        return Gatherer(self.parts, are_open=True)
