"""Keeps a worker's copy of a task up to date, including the module variables that its functions use."""

from __future__ import annotations

import importlib
import re
import sys
import threading
import types
from time import perf_counter
from typing import Any, NamedTuple

from feedline.errors import WorkerError
from feedline.functions.analysis import Analysis
from feedline.functions.kinds import Kind, attributes_of, kind_of
from feedline.functions.reach import Node
from feedline.functions.variables import MISSING, Variable
from feedline.functions.watch import Watch, probes
from feedline.workers.pickling import Buffers, Pickled, TransportError, pack, to_buffers, unpack
from feedline.workers.surroundings import Overrides, Surroundings
from feedline.workers.task import Task


class _Global(NamedTuple):
    """A variable of a module, or of its class or function `owner`, which a worker gets by importing it."""

    module: str
    owner: str
    name: str
    value: Buffers | None  # None if it does not pickle.
    shown: str


class Load(NamedTuple):
    """A task as a worker gets it."""

    task: Buffers
    imports: list[str]
    variables: list[_Global]

    @property
    def nbytes(self) -> int:
        return sum(len(part) for parts in (self.task, *(each.value or () for each in self.variables)) for part in parts)

    def open(self, overrides: Overrides) -> Task:
        task: Task = _opened(self.task)
        for name in self.imports:
            importlib.import_module(name)
        waiting = self.variables
        # Unpickling one value may import the module of another.
        while ready := [each for each in waiting if each.module in sys.modules]:
            waiting = [each for each in waiting if each.module not in sys.modules]
            for each in ready:
                _adopt(each, overrides)
        for function in task.functions:
            function.begin(in_worker=True)
        return task


def _opened(parts: Buffers) -> Any:
    return unpack(Pickled(parts[0].data, parts[1:]), in_worker=True)


def _shown(value: Any) -> str:
    """Returns a value's type and any stream's name, which identify an open file or connection in any process."""
    name = getattr(value, "name", "") if kind_of(value) is Kind.STREAM else ""
    return f"{type(value).__qualname__} {name if isinstance(name, str) else ''}".strip()


def _adopt(sent: _Global, overrides: Overrides) -> None:
    holder: Any = sys.modules[sent.module]
    for part in filter(None, sent.owner.split(".")):
        holder = getattr(holder, part)
    variable = Variable(holder if sent.owner else vars(holder), sent.name)
    if sent.value is not None:
        overrides.add(variable.get, variable.set, _opened(sent.value))
    elif _shown(variable.get()) != sent.shown:
        name = ".".join(filter(None, (sent.module, sent.owner, sent.name)))
        raise WorkerError(
            f"{name} was set after import, to a {sent.shown} that cannot be pickled, so a worker would not see it. "
            'Create it inside the function on first use, or use executor="thread".'
        )


def _place_of(variable: Variable) -> tuple[str, str] | None:
    """Returns a variable's module and its owner there, or None if it is pickled with its function or class."""
    holder = variable.holder
    if isinstance(holder, types.CellType):
        return None
    module, owner = (
        (holder.get("__name__"), "") if isinstance(holder, dict) else (holder.__module__, holder.__qualname__)
    )
    imported = sys.modules.get(module or "")
    if imported is None or module == "__main__" or re.search("[<>]", owner) or not (owner or vars(imported) is holder):
        return None
    return imported.__name__, owner


def _is_definition(value: Any, module: str, owner: str, name: str) -> bool:
    """Whether a worker gets this value just by importing the module, so that it need not be sent."""
    if isinstance(value, (types.FunctionType, type)):
        return (value.__module__, value.__qualname__) == (module, ".".join(filter(None, (owner, name))))
    if isinstance(value, types.ModuleType):
        return value.__name__ == name
    # A sentinel is known by its identity, which a copy would not have.
    is_sentinel = type(value) is object or (kind_of(value) is Kind.OBJECT and not attributes_of(value))
    return is_sentinel or bool(owner and hasattr(type(value), "__get__"))


class Mirror:
    """The pickled task and surroundings that workers get. `current` returns new objects once anything has changed.

    `environment` overrides the trainer's environment variables. With `mapping`, a memmap is sent as its file's name.
    """

    def __init__(self, task: Task, *, environment: dict[str, str], other_host: bool = False) -> None:
        self._task, self._environment, self._other_host = task, environment, other_host
        self._lock = threading.Lock()
        self._started, self._reloading, self._reloads = perf_counter(), 0.0, 0
        self.mapping = True
        self._surroundings: Surroundings
        self._look_around()
        self._pack()

    @property
    def restless(self) -> bool:
        """Whether the task changes so often that pickling it again takes much of the time."""
        return self._reloads > 8 and self._reloading > 0.1 * (perf_counter() - self._started)

    def current(self) -> tuple[Surroundings, Load]:
        with self._lock:
            if self._surroundings_watch.changed():
                before = self._surroundings
                self._look_around()
                self._surroundings = before if before == self._surroundings else self._surroundings
            functions = [function.current() for function in self._task.functions]
            if functions != [analysis.function for analysis in self.analyses] or self._watch.changed():
                start = perf_counter()
                self._pack()
                self._reloads, self._reloading = self._reloads + 1, self._reloading + perf_counter() - start
            return self._surroundings, self._load

    def copy_mappings(self) -> None:
        """Sends memmaps as copies from now on, because a worker cannot see their files."""
        with self._lock:
            if self.mapping:
                self.mapping = False
                self._pack()

    def _look_around(self) -> None:
        here = Surroundings.here(self._other_host)
        self._surroundings_watch = Watch(here.probes())
        self._surroundings = here._replace(environment=here.environment | self._environment)

    def _pack(self) -> None:
        # Start watching before pickling, so that a change made in between is sent again and not missed.
        analyses = [Analysis(function.current()) for function in self._task.functions]
        watch = Watch(probe for each in analyses for probe in probes(each.reach, each.reach.nodes.values()))
        try:
            task = to_buffers(pack(self._task, self.mapping))
        except Exception as error:
            raise TransportError(
                f"The function, or something that it captured, cannot be pickled ({error}). "
                'Leave that out, or use executor="thread".'
            ) from error
        nodes = {node.key: (node, each) for each in analyses for node in each.reach.of(Kind.VARIABLE)}
        variables = [sent for node, each in nodes.values() if (sent := self._global(node, each))]
        imports = [name for each in analyses for name in each.reach.imports if name != "__main__"]
        self.analyses, self._watch, self._load = analyses, watch, Load(task, imports, variables)

    def _global(self, node: Node, analysis: Analysis) -> _Global | None:
        place, name, value = _place_of(node.value), node.value.name, node.value.get()
        if place is None or value is MISSING or _is_definition(value, *place, name):
            return None
        try:
            return _Global(*place, name, to_buffers(pack(value, self.mapping)), "")
        except Exception:  # Objects refuse to be pickled with exceptions of every type.
            # A variable that the function assigns itself, such as a connection, is assigned again in the worker.
            return None if node in analysis.effects.assigned else _Global(*place, name, None, _shown(value))
