"""Calls one user's function for one pass, from any number of threads, so that no call disturbs another.

A function that reaches nothing unsafe is simply shared. Otherwise each thread borrows a copy. If the function cannot be
copied, or a copy would hide a change from the user, calls take turns on the original. The first calls are a trial: they
run one at a time and are watched for effects that reading the code could not reveal.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from time import perf_counter
from typing import Any

from feedline.elements.ownership import copy_arrays
from feedline.functions import keyed, turns
from feedline.functions.analysis import Analysis, changes
from feedline.functions.copies import CannotCopy, Copier
from feedline.functions.generators import global_generators
from feedline.functions.instance import Change, Instance, Seeded, digests
from feedline.functions.kinds import Kind
from feedline.functions.turns import Turn
from feedline.functions.use import Each, Findings, Results, Seeds, Use
from feedline.functions.watch import Watch, objects_in, probes

_TRIAL_CALLS, _CALLS_CHECKED_FOR_DRAWS = 3, 64
# The budget for all the copies, in pickled bytes. In memory they take several times as much.
_BYTES_FOR_COPIES = 64 << 20
_GLOBALS = "the global generators"
_SEEDING = frozenset({"seed", "manual_seed"})


class Caller:
    """Runs one function's calls for an epoch. `current` returns the up-to-date function."""

    def __init__(self, current: Callable[[], Callable[..., Any]], use: Use, findings: Findings) -> None:
        self._current, self._use, self._findings = current, use, findings
        self._lock = threading.RLock()
        self._calls = self._strikes = self._rebuilds = 0
        self._started, self._rebuilding, self._next_look = perf_counter(), 0.0, 0.0
        self._restless: str | None = None
        self._prepare()
        analysis = self._original.analysis
        in_doubt = use.parallel and not use.trusted and (analysis.unsafe or self._original.suspect_buffers())
        # A function that can wait on an event or a queue may be waiting for the trainer. Borrowing the trainer's
        # generators for such a call would deadlock.
        self._may_draw = analysis.reach.may_draw and not (use.tried or analysis.reach.of(Kind.SIGNAL))
        self._trial = _TRIAL_CALLS if in_doubt or self._may_draw else 0

    @property
    def analysis(self) -> Analysis:
        return self._original.analysis

    @property
    def draws(self) -> bool:
        return self._findings.draws or self._original.analysis.reach.draws

    @property
    def is_keyed(self) -> bool:
        return self._findings.keyed or self._original.analysis.reach.keyed

    @property
    def on_trial(self) -> bool:
        return self._trial > 0

    @property
    def serial(self) -> str | None:
        """The reason why calls must run one at a time, or `None`."""
        return self._serial or (self._findings.changes if self._guards else None)

    @property
    def borrows(self) -> bool:
        """Whether calls use generators that the trainer may use, and so can run only while it waits."""
        return self.draws or (self._reseeds and self._shares_generators)

    @property
    def limit(self) -> str | None:
        """Text for the report that says why the function is limited to one thread, and how to allow more."""
        if self.serial:
            return (
                f"Calls go one at a time because {self.serial}. If threads may share that, pass "
                'executor="thread". If each worker may have its own, pass executor="process".'
            )
        if self.borrows:
            return (
                "Its function draws from generators that the trainer shares, so in this process calls go one at a "
                "time, and only while the trainer waits. Worker processes have no such limit, nor has random_map."
            )
        return None

    @property
    def most_threads(self) -> int | None:
        if self.serial or self.borrows or self.on_trial:
            return 1
        return max(4, _BYTES_FOR_COPIES // self._copier.nbytes) if self._copier else None

    def turn(self) -> AbstractContextManager[Any]:
        """Returns the turn to hold while the original function runs outside `run`, as a Python generator does."""
        self._refresh()
        analysis = self._original.analysis
        # A function that waits on a signal may be waiting for a stage that needs the same turn.
        if self._use.trusted or analysis.reach.of(Kind.SIGNAL):
            return nullcontext()
        return Turn(analysis.resources | {_GLOBALS} if analysis.reach.draws else analysis.resources)

    def run(self, each: Each, rows: Sequence[Any], seeds: Seeds) -> Results:
        self._refresh()
        if self._use.in_worker:
            results, change = self._run_copy(self._original, each, rows, seeds)
            self._findings.changes = changes(change.node) if change else self._findings.changes
            return results
        if not (self._needs_care or self._trial or self._findings.draws or self.is_keyed):
            return each(self._original.analysis.function, rows)
        if borrowed := self._borrow():
            spares, copy = borrowed
            logs = [node.value for node in copy.analysis.effects.recorded if type(node.value) is list and self._trial]
            lengths = list(map(len, logs))
            results, change = self._run_copy(copy, each, rows, seeds)
            if change is None:
                spares.append(copy)
                return results
            for log, length in zip(logs, lengths):
                del log[length:]
            self._strike(change)
            try:
                return self._call(self._original, each, rows, seeds)
            finally:
                with self._lock:
                    self._prepare()
        find_change = self._original.observe(closely=True) if self._trial and self._guards else None
        results = self._call(self._original, each, rows, seeds)
        if find_change and (change := find_change()) and change.node.kind is Kind.BUFFER:
            self._strike(change)
        return results

    def _prepare(self) -> None:
        original, use = Instance(self._current()), self._use
        analysis = original.analysis
        reach, effects = analysis.reach, analysis.effects
        reseeds = bool(analysis.generators) and use.reseeds
        guards = use.parallel and (reseeds or not use.trusted) and not use.in_worker
        copier, serial = None, None
        if guards and (analysis.unsafe or not reach.whole):
            serial = analysis.hidden_change or self._findings.changes or self._restless
            if not serial and use.outlives_call and effects.assigned:
                serial = changes(next(iter(effects.assigned)))
            try:
                with Turn(analysis.resources):
                    copier = None if serial else Copier(analysis)
            except CannotCopy as error:
                serial = str(error)
        if copier:
            copied = [node for node in reach.nodes.values() if node in copier.nodes or node.internal]
            serial = copier.stuck
        else:
            copied = []
        # Nodes that are not copied are watched only for new objects, since those may be unsafe to share.
        rest = reach.of(Kind.VARIABLE, Kind.OBJECT, Kind.CONTAINER)
        noisy = {*copied, *effects.changed, *effects.recorded}
        shared = (partial(objects_in, node, reach) for node in rest if node not in noisy and not node.internal)
        self._watch = Watch([*probes(reach, copied), *shared])
        self._shares_generators = not copier or any(node not in copier.nodes for node in reach.of(Kind.GENERATOR))
        self._reseeds, self._guards, self._serial = reseeds, guards, serial
        may_seed = reseeds or (use.reseeds and bool(analysis.thread_locals))
        self._needs_care = bool(reach.draws or may_seed or (analysis.unsafe and not use.trusted) or serial)
        self._spares: list[Instance] = []
        self._original, self._copier = original, copier

    def _refresh(self) -> None:
        """Starts again from the original if the user has changed it."""
        if perf_counter() < self._next_look:
            return
        with self._lock:
            if self._current() == self._original.analysis.function and not self._watch.changed():
                return
            start = perf_counter()
            self._prepare()
            seconds = perf_counter() - start
            self._rebuilds, self._rebuilding = self._rebuilds + 1, self._rebuilding + seconds
            if not self._copier:
                self._next_look = start + 40 * seconds
            elif self._rebuilds > 8 and self._rebuilding > 0.2 * (start - self._started):
                self._restless = "what its function uses changes too often to be copied each time"
                self._prepare()

    def _borrow(self) -> tuple[list[Instance], Instance] | None:
        with self._lock:
            copier, spares = self._copier, self._spares
            thread = threading.current_thread()
            for spare in spares[::-1] if copier else ():
                if spare.suits(thread):
                    spares.remove(spare)
                    return spares, spare
                if spare.thread and not spare.thread.is_alive():
                    spares.remove(spare)
        try:
            return (spares, Instance(copier.copy())) if copier else None
        except CannotCopy as error:
            with self._lock:
                self._restless = str(error)
                self._prepare()
            return None

    def _strike(self, change: Change) -> None:
        """Records that a call changed an object, and makes calls serial if that is likely to go on.

        The first change may be lazy initialization, which the original can do once for all copies. A second change,
        or any write to one of the user's buffers, makes calls serial.
        """
        self._strikes += 1
        self._trial = _TRIAL_CALLS
        if self._strikes > 1 or (change.node.kind is Kind.BUFFER and not change.node.internal):
            self._findings.changes, self._trial = changes(change.node), 0
            self._needs_care = True

    def _run_copy(self, copy: Instance, each: Each, rows: Sequence[Any], seeds: Seeds) -> tuple[Results, Change | None]:
        """Calls a copy of the function, and returns the results and any change that the calls made.

        If the calls may have to be repeated, they get copies of the rows.
        """
        closely = self._trial > 0
        while closely or copy.analysis.effects.assigned or (not copy.thread and copy.analysis.unsafe):
            find_change, copy.thread = copy.observe(closely), threading.current_thread()
            results = self._call(copy, each, copy_arrays(list(rows)), seeds)
            change, generators = find_change(), len(copy.analysis.generators)
            if change is None or not change.set_up:
                return results, change
            copy.analysis = Instance(copy.analysis.function).analysis
            # If the calls created a generator, they drew from it unseeded, so the loop repeats them.
            if len(copy.analysis.generators) <= generators:
                return results, None
        return self._call(copy, each, rows, seeds), None

    def _call(self, instance: Instance, each: Each, rows: Sequence[Any], seeds: Seeds) -> Results:
        """Calls the function on the rows.

        If the calls created a random generator, it was not seeded. They are then repeated, provided that is harmless.
        """
        analysis = instance.analysis
        if not (analysis.may_make_generators and self._use.reseeds):
            return self._call_seeded(instance, each, rows, seeds)
        before = analysis.count_made_generators()
        results = self._call_seeded(instance, each, copy_arrays(list(rows)), seeds)
        if analysis.count_made_generators() <= before:
            return results
        if instance is self._original and not self._use.in_worker:
            with self._lock:
                self._prepare()
                instance = self._original
        else:
            instance.analysis = Analysis(analysis.function)
        instance.is_new = False
        return self._call_seeded(instance, each, rows, seeds) if analysis.is_repeatable else results

    def _call_seeded(self, instance: Instance, each: Each, rows: Sequence[Any], seeds: Seeds) -> Results:
        analysis, use, findings = instance.analysis, self._use, self._findings
        is_copy = use.in_worker or instance is not self._original
        kept = analysis.generators if self._reseeds or is_copy else []
        on_globals = use.in_worker or self.draws or analysis.reach.draws or (self._trial and self._may_draw)
        shared = global_generators() if on_globals else []
        borrowed = [] if use.in_worker else [*shared, *(kept if self._shares_generators or not is_copy else ())]
        resources = frozenset() if use.trusted and not self._guards else analysis.resources
        if self._guards and (self.serial or self._trial):
            resources |= {id(self)}
        if borrowed:
            resources |= {_GLOBALS}
        # A function that is called in order is not reseeded. Its generators are only checked for draws.
        unseeded = [] if kept or findings.is_random else analysis.generators
        with Turn(resources, borrowed) as turn:
            before, seeded = digests(unseeded), None
            of_thread = analysis.generators_of_thread() if use.reseeds else []
            states_of_thread, kept = [generator.get() for generator in of_thread], [*kept, *of_thread]
            chosen = seeds() if shared or kept or self.is_keyed else None
            keys_given = keyed.thread.given
            # If the seeds are not known yet, any draw makes the results invalid, so every generator is checked.
            blind = [*shared, *kept] if chosen is None else []
            states = digests(blind), turns.thread.nested_passes
            if chosen is not None:
                if instance.is_new and kept and analysis.effects.assigned and analysis.is_repeatable:
                    # A constant that the function draws on first use must be the same on all ranks. So a first call is
                    # made without reseeding the function's own generators.
                    each(Seeded(analysis.function, chosen, shared, [], turn, 0), copy_arrays(list(rows[:1])))
                instance.is_new = False
                checks = 0 if findings.is_random and not self._trial else max(_CALLS_CHECKED_FOR_DRAWS - self._calls, 1)
                seeded = Seeded(analysis.function, chosen, shared, kept, turn, checks)
            results = each(seeded or analysis.function, rows)
            drew_keys = keyed.thread.given != keys_given
            if (drew_keys and chosen is None) or (blind and states != (digests(blind), turns.thread.nested_passes)):
                findings.draws = True
            for generator, state in zip(of_thread, states_of_thread):
                generator.set(state)
            drew = before != digests(unseeded) or bool(seeded and (seeded.drew_shared or seeded.drew_kept))
        findings.draws |= bool(seeded and seeded.drew_shared)
        findings.keyed |= drew_keys
        findings.is_random |= drew_keys or (drew and _SEEDING.isdisjoint(analysis.reach.names))
        count = len(results[0]) + (results[1] is not None)
        self._calls, self._trial = self._calls + count, max(self._trial - count, 0)
        return results
