"""One pass over a cache: serving what is stored, and computing what is not."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator

from feedline.elements.chunk import Chunk
from feedline.elements.pace import LARGEST_CHUNK
from feedline.engine.cursor import Context, Cursor
from feedline.engine.drawing import warn_of_frozen_draws
from feedline.engine.position import Piece, Position
from feedline.engine.randomness import Draws
from feedline.engine.scope import Cancelled, Scope
from feedline.engine.stage import Output, Stage
from feedline.errors import CheckpointError
from feedline.persist.fingerprint import fingerprint
from feedline.stages.caching.store import CannotStore, Store, log
from feedline.stages.caching.witness import History, Witness, count_stored_errors
from feedline.stages.generator import Generator
from feedline.workers import budget


class _Filler:
    """The one cursor that adds to a store. Every reader in the process may advance it, so nothing is computed twice."""

    def __init__(self, opener: Reading, cursor: Cursor, scope: Scope, number: int, witness: Witness) -> None:
        self.opener, self.cursor, self.scope, self.number, self.witness = opener, cursor, scope, number, witness


class Reading:
    def __init__(self, store: Store, input: Stage, ctx: Context, witness: Callable[[], Witness]) -> None:
        self._store, self._input, self._ctx, self._witness = store, input, ctx, witness
        self._streams = any(isinstance(stage, Generator) for stage in input.walk())
        self._begun = True  # Some element has been given out, in this run or in one that saved a state.
        self._meter = ctx.meter(store.origin)
        self._budget = budget.ram_budget(ctx.run.options)
        self._sources = input.all_randomness()
        self._callers = [stage for stage in input.walk() if stage.functions]
        self._seeds: list[int] | None = None
        self._ended = False
        self._met: set[int] | None = set()  # The ignored errors that this pass counted itself, if those are known.

    def run(self, at: Position) -> Output:
        store, number, detail = self._store, at.done, at.detail
        try:
            if whole := store.covers(store.total):
                count_stored_errors(store.history, self._input, self._ctx)
            elif not number:
                self._check_before_serving()
            while not self._ended and (store.total is None or number < store.total):
                self._ctx.scope.check()
                chunk = store.read(number, min(self._ctx.want, LARGEST_CHUNK))
                if chunk is not None:
                    self._seeds = self._seeds or store.seeds
                    self._meter.add("hits", len(chunk))
                    number, detail = number + len(chunk), None
                    yield chunk, None
                    continue
                for chunk, mark in self._compute(Position(number, detail)):
                    self._meter.add("misses", len(chunk))
                    number, detail = number + len(chunk), None
                    yield chunk, mark.detail
            if not whole:
                self._count_errors()
        finally:
            self._leave()

    def fill(self) -> bool:
        """Computes all that is missing. Returns false as soon as it turns out that this cannot be stored."""
        store, number, stored = self._store, 0, True
        try:
            self._check_before_serving()
            while stored and not self._ended and (store.total is None or number < store.total):
                part = store.part_at(number)
                if part and store.verify(part):
                    number = part.stop
                else:
                    stored = self._take_turn(Position(number))[1]
        finally:
            self._leave()
        self._count_errors()
        return store.complete()

    def _count_errors(self) -> None:
        """An unfinished pass may have left gaps, which this one has served without meeting their errors."""
        history = self._store.history
        count_stored_errors(history, self._input, self._ctx, counted=True)
        if self._met is not None and self._store.covers(self._store.total):
            unmet = {where: rest for where, errors in history.skips.items() if (rest := errors - self._met)}
            count_stored_errors(History(skips=unmet), self._input, self._ctx)

    def _check_before_serving(self) -> None:
        """A generator may not repeat itself. Then what an unfinished pass has left is of no use."""
        store = self._store
        stop = next((part.stop for part in store.parts if not store.part_at(part.stop)), 0)
        if self._streams and stop and store.total is None and store.filler is None:
            self._begun = False
            try:
                self._take_turn(Position(stop), only_open=True)
            finally:
                self._begun, self._seeds = True, None

    def _leave(self) -> None:
        filler = self._store.filler
        if filler and filler.opener is self:
            filler.scope.cancel()
            self._tidy()
        self._meter.counts.update(self._store.figures())

    def _take_turn(self, at: Position, only_open: bool = False) -> tuple[Piece | None, bool]:
        try:
            with self._store.filling:
                return self._advance(at, only_open)
        except Cancelled:  # Perhaps only the iterator that opened the filler was closed.
            self._ctx.scope.check()
            return None, True
        finally:
            self._tidy()

    def _compute(self, at: Position) -> Iterator[Piece]:
        """Some elements from `at` on, or none if they have turned up in the store."""
        store = self._store
        piece, stored = self._take_turn(at)
        if piece:
            yield piece
            at = piece.mark.position(len(piece.chunk)) if not stored else at
        if stored or self._ended:
            return
        self._met = None
        # What another is adding is never mixed into this stream, in case the input is not repeatable.
        stop = store.next_stored(at.done) if store.total is not None else None
        with self._open(at, self._ctx.scope, self._ctx.witness) as source:
            left = 2**63 if stop is None else stop - at.done
            while left and (piece := source.read(min(self._ctx.want, left))):
                left -= len(piece.chunk)
                yield piece
            self._ended = bool(left)

    def _advance(self, at: Position, only_open: bool) -> tuple[Piece | None, bool]:
        """Adds the next piece to the store. Also says whether storing can go on."""
        store, number, piece = self._store, at.done, None
        if store.filler and store.filler.scope.cancelled:
            self._drop_filler()
        try:
            if store.filler is None and not self._has(number):
                self._start_filler(at)
            if only_open or self._has(number):
                return None, True
            filler = store.filler
            if filler is None or filler.number != number:
                return None, False
            stop = store.next_stored(number)
            room = LARGEST_CHUNK if stop is None else stop - number
            # All that the input has computed is kept, even if less was asked for.
            piece = filler.cursor.peek(min(self._ctx.want, room)) and filler.cursor.read(room)
            self._ended = piece is None
            self._hear(filler.witness, everything=piece is None)
            if piece is None:
                store.finish(number)
            else:
                filler.number += len(piece.chunk)
                store.append(piece, self._budget)
                self._warn_of_draws()
                # A `take` of exactly everything never asks for the end.
                if filler.number == self._input.size() and filler.cursor.peek(1) is None:
                    self._hear(filler.witness, everything=True)
                    store.finish(filler.number)
            if piece is None or filler.number in (stop, store.total):
                self._drop_filler()
            return piece, True
        except CannotStore:
            self._drop_filler()
            return piece, False
        except BaseException:
            self._drop_filler()
            raise

    def _hear(self, witness: Witness, everything: bool) -> None:
        """Raises `CannotStore` if what comes next must not be kept."""
        store = self._store
        if witness.check(everything):
            log.warning("feedline: %s keeps nothing of this pass, as its input was changed meanwhile.", store.origin)
            raise CannotStore
        if witness.passing and not store.is_for_one_pass:
            log.warning(
                "feedline: %s stops at an element that failed with %.200r, since it may not fail again. "
                "If it always will, raise ValueError for it.", store.origin, witness.passing,
            )  # fmt: skip
            raise CannotStore
        store.note(witness.news())

    def _warn_of_draws(self) -> None:
        for stage in self._callers:
            if any(each.findings.is_random or each.findings.builds_random for each in stage.functions):
                warn_of_frozen_draws(self._store.origin, stage)

    def _has(self, number: int) -> bool:
        return self._store.part_at(number) is not None or (
            self._store.total is not None and number >= self._store.total
        )

    def _start_filler(self, at: Position) -> None:
        store = self._store
        if not store.claim(at.done, self._own_seeds()):
            return
        try:
            if self._has(at.done) or (self._seeds or store.seeds) != store.seeds:
                return
            last = store.read(at.done - 1, 1) if at.done else None
            checked = last is not None and self._streams
            scope, witness = Scope(self._ctx.scope), self._witness()
            self._met = None if self._met is None else witness.met
            cursor = self._open(Position(at.done - 1) if checked else at, scope, witness)
            store.filler = _Filler(self, cursor, scope, at.done, witness)
        finally:
            if store.filler is None:
                store.release()
        if checked and last is not None and not self._repeats(cursor.read(1), last, at.done):
            store.forget()
            if self._begun:
                raise CheckpointError(
                    f"{store.origin} went on from an unfinished pass, but its input gave other elements than "
                    "before. The cache is emptied. Make the input repeatable: shuffle and augment after the cache."
                )
            raise CannotStore

    def _repeats(self, again: Piece | None, last: Chunk, number: int) -> bool:
        """The last element may agree by chance, so the generator's checksum of the earlier ones must agree too."""
        if again is None or fingerprint(again.chunk.rows()).digest != fingerprint(last.rows()).digest:
            return False
        stored = self._store.following(number)
        if stored is None or json.dumps(stored) == json.dumps(again.mark.detail(1)):
            return True
        try:  # A detail may differ for other reasons. The generator knows its own part of it.
            with self._open(Position(number, stored), self._ctx.scope, None) as source:
                source.peek(1)
        except CheckpointError:
            return False
        return True

    def _own_seeds(self) -> list[int]:
        return [self._ctx.draws.seed_and_pass(source)[0] for source in self._sources]

    def _open(self, at: Position, scope: Scope, witness: Witness | None) -> Cursor:
        """The input is always read as on its first pass, so that the parts of different passes fit together."""
        self._store.computed = True
        self._seeds = self._seeds or self._store.seeds or self._own_seeds()
        draws = Draws.of(self._sources, [(seed, 0) for seed in self._seeds])._replace(
            shard=self._ctx.draws.shard, rank=self._ctx.draws.rank, recording=bool(witness and witness.reads)
        )
        at = at if at.detail else Position(at.done, self._store.following(at.done))
        return self._ctx.open_recipe(self._input, at, scope=scope, draws=draws, ordered=True, witness=witness)

    def _drop_filler(self) -> None:
        filler, self._store.filler = self._store.filler, None
        if filler:
            try:
                filler.scope.cancel()
                filler.cursor.close()
                if self._store.total is None and filler.witness.check(everything=True):
                    self._store.forget()  # A slow check may have found the change late.
            finally:
                self._store.release()

    def _tidy(self) -> None:
        """Closes a cancelled filler. If another reader is using it, that one will when it is done."""
        store = self._store
        if (filler := store.filler) and filler.scope.cancelled and store.filling.acquire(blocking=False):
            try:
                if store.filler is filler:
                    self._drop_filler()
            finally:
                store.filling.release()
