"""What a function's code writes, calls and reads, found by following names through its bytecode."""

from __future__ import annotations

import dis
import functools
import inspect
from types import CodeType
from typing import Any, NamedTuple

# A path is a variable followed by the attributes and items taken from it. A global variable has the prefix `GLOBAL`,
# and any other is an argument or a closure variable. A value may have several paths, or none if the code created it.
Path = tuple[str, ...]
Paths = frozenset[Path]
GLOBAL, ITEM, SLICE = "global ", "[]", "[:]"

_NEW: Paths = frozenset()
_A_SLICE: Paths = frozenset({("slice object",)})
_UPDATED: Paths = frozenset({("result of +=",)})
_UNKNOWN: Paths = frozenset({("",)})  # Keeps the name of a method whose object is new.
_LONGEST_PATH = 8
_GIVE_ITEMS = frozenset({"get", "setdefault"})
_GIVE_ARGUMENTS = frozenset({GLOBAL + "enumerate", GLOBAL + "zip", GLOBAL + "reversed"})
_GIVE_VIEWS = frozenset({"reshape", "view", "ravel", "transpose", "squeeze", "numpy", "values", "items"})
# Calls that only add to a container, and so do not read it.
RECORDING = frozenset({"append", "appendleft", "extend", "add", "update"})
_NO_RESULT = ("POP_", "STORE_", "DELETE_", "JUMP", "END_", "RETURN_", "RAISE_", "RERAISE", "LIST_", "SET_", "DICT_")
_NO_EFFECT = frozenset({"PRECALL", "NOP", "RESUME", "EXTENDED_ARG", "MAKE_CELL", "COPY_FREE_VARS", "NOT_TAKEN"})
_LEAVES = ("JUMP_FORWARD", "JUMP_BACKWARD", "RETURN_VALUE", "RETURN_CONST", "RAISE_", "RERAISE")


class Write(NamedTuple):
    """`how` is "assign" for `=`, "update" if the new value is made of the old, and "mutate" for `+=` in place."""

    path: Path
    how: str
    within: Paths  # The objects of the `with` statements around it.


class Call(NamedTuple):
    callee: Path
    arguments: tuple[Paths, ...]
    keywords: tuple[tuple[str, Paths], ...]
    within: Paths


class Dataflow(NamedTuple):
    """The writes, calls and reads of a code object, including those of its nested functions."""

    writes: frozenset[Write]
    calls: frozenset[Call]
    reads: Paths


@functools.lru_cache(maxsize=4096)
def dataflow(code: CodeType) -> Dataflow:
    return _Interpreter(code).run()


def parameters_of(code: CodeType) -> tuple[str, ...]:
    starred = bool(code.co_flags & inspect.CO_VARARGS) + bool(code.co_flags & inspect.CO_VARKEYWORDS)
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + starred]


def _then(paths: Paths, step: str) -> Paths:
    return frozenset((*path, step) for path in paths if len(path) < _LONGEST_PATH)


def _computed(paths: Paths) -> Paths:
    """Returns paths that mark a value as computed from `paths`. They do not lead to any object."""
    return frozenset(path if path[0] == "made of" else ("made of", *path) for path in paths if path[0])


class _Interpreter:
    """Runs through the code once, with paths in place of values."""

    def __init__(self, code: CodeType) -> None:
        self._code = code
        self._stack: list[Paths] = []
        self._locals: dict[str, Paths] = {name: frozenset({(name,)}) for name in parameters_of(code) + code.co_freevars}
        # Every path that each variable has had, since a nested function may run at any time.
        self._ever: dict[str, Paths] = dict(self._locals)
        self._keywords: tuple[str, ...] = ()
        self._last_constant: Any = None
        self._blocks: list[tuple[int, Paths]] = []  # Where each `with` ends, and its object.
        self._writes: set[Write] = set()
        self._calls: set[Call] = set()
        self._reads: set[Path] = set()

    def run(self) -> Dataflow:
        bytecode = dis.Bytecode(self._code)
        handlers = bytecode.exception_entries  # type: ignore[attr-defined]
        arrivals: dict[int, tuple[list[Paths], dict[str, Paths]]] = {}
        reachable = True
        for step in bytecode:
            if step.offset in arrivals:
                self._arrive(*arrivals.pop(step.offset), reachable)
            elif not reachable:  # Only an exception handler starts here.
                self._stack, self._locals = [], dict(self._ever)
            self._blocks = [block for block in self._blocks if step.offset < block[0]]
            if step.opcode in dis.hasjrel and step.argval > step.offset:
                size = len(self._stack) + dis.stack_effect(step.opcode, step.arg, jump=True)
                stack, names = arrivals.get(step.argval, ([], {}))
                arrivals[step.argval] = _merged(stack, [*self._stack, _NEW][:size]), _joined(names, self._locals)
            if step.opname == "BEFORE_WITH":
                body = next(entry for entry in handlers if entry.start > step.offset)
                end = max(entry.end for entry in handlers if entry.target == body.target)
                self._blocks.append((end, self._stack[-1] if self._stack else _NEW))
            self._step(step)
            reachable = not step.opname.startswith(_LEAVES)
        for constant in self._code.co_consts:
            if isinstance(constant, CodeType):
                self._include(constant)
        return Dataflow(frozenset(self._writes), frozenset(self._calls), frozenset(self._reads))

    def _arrive(self, stack: list[Paths], names: dict[str, Paths], also_from_above: bool) -> None:
        if also_from_above:
            stack, names = _merged(stack, self._stack), _joined(names, self._locals)
        self._stack, self._locals = stack, names

    def _pop(self, count: int, reading: bool = False) -> list[Paths]:
        taken = [self._stack.pop() if self._stack else _NEW for _ in range(count)][::-1]
        if reading:
            self._reads.update(*taken)
        return taken

    def _write(self, paths: Paths, how: str) -> None:
        self._writes.update(Write(path, how, self._within()) for path in paths)

    def _assign(self, paths: Paths, value: Paths) -> None:
        self._reads.update(value)
        from_itself = value >= _UPDATED or not _computed(paths).isdisjoint(value)
        self._write(paths, "update" if from_itself else "assign")

    def _within(self) -> Paths:
        return _NEW.union(*(paths for _, paths in self._blocks))

    def _step(self, step: dis.Instruction) -> None:
        name, push = step.opname, self._stack.append
        if name in _NO_EFFECT:
            return
        effect = dis.stack_effect(step.opcode, step.arg, jump=False)
        if "_FAST" in name or name.endswith("_DEREF") or name == "LOAD_CLOSURE":
            self._variable(step)
        elif name == "LOAD_GLOBAL":
            self._stack += [frozenset({(GLOBAL + step.argval,)}), _NEW][:effect]
        elif name == "STORE_GLOBAL":
            self._assign(frozenset({(GLOBAL + step.argval,)}), *self._pop(1))
        elif name in ("LOAD_ATTR", "LOAD_METHOD"):
            (owner,) = self._pop(1)
            self._stack += [_then(owner or _UNKNOWN, step.argval), _NEW][: effect + 1]
        elif name == "STORE_ATTR":
            value, owner = self._pop(2)
            self._assign(_then(owner, step.argval), value)
        elif name in ("BINARY_SUBSCR", "BINARY_SLICE") or (name == "BINARY_OP" and step.argrepr == "[]"):
            owner, *index = self._pop(1 - effect, reading=True)
            push(_then(owner, SLICE if index == [_A_SLICE] or name == "BINARY_SLICE" else ITEM))
        elif name in ("STORE_SUBSCR", "STORE_SLICE"):
            value, owner, *index = self._pop(-effect)
            self._reads.update(*index)
            self._assign(_then(owner, ITEM), value)
        elif name == "DELETE_SUBSCR":
            self._write(self._pop(2)[0], "mutate")
        elif name == "BINARY_OP" and step.argrepr.endswith("="):
            left = self._pop(2, reading=True)[0]
            self._write(left, "mutate")
            push(_UPDATED)
        elif name == "BINARY_OP":
            push(_computed(_NEW.union(*self._pop(2, reading=True))))
        elif name == "KW_NAMES":
            self._keywords = self._code.co_consts[step.arg or 0]
        elif name in ("CALL", "CALL_KW"):
            self._call(step.arg or 0, name == "CALL_KW")
        else:
            self._other(step, effect)

    def _other(self, step: dis.Instruction, effect: int) -> None:
        name, push = step.opname, self._stack.append
        if name == "COPY":
            taken = self._pop(step.argval)
            self._stack += [*taken, taken[0]]
        elif name == "SWAP":
            taken = self._pop(step.argval)
            self._stack += [taken[-1], *taken[1:-1], taken[0]]
        elif name == "GET_ITER":
            push(_then(self._pop(1, reading=True)[0], ITEM))
        elif name == "FOR_ITER":
            self._stack += self._pop(1) * 2
        elif name == "UNPACK_SEQUENCE":
            (whole,) = self._pop(1, reading=True)
            self._stack += [whole | _then(whole, ITEM)] * step.argval
        elif name == "LOAD_CONST":
            self._last_constant = step.argval
            push(_A_SLICE if isinstance(step.argval, slice) else _NEW)
        elif name.startswith(_NO_RESULT) or name == "MAP_ADD":
            self._pop(max(-effect, 0), reading=name != "POP_TOP")
        elif effect > 0 and name.startswith(("LOAD_", "PUSH_", "BUILD_")):
            self._stack += [_NEW] * effect
        else:
            self._pop(max(1 - effect, 1), reading=True)
            self._stack += [_A_SLICE if name == "BUILD_SLICE" else _NEW] * max(1 + effect, 1)

    def _variable(self, step: dis.Instruction) -> None:
        """Loads or stores variables. Newer versions of Python do two loads or stores in one instruction."""
        actions = [word for word in step.opname.split("_") if word in ("LOAD", "STORE")]
        for action, name in zip(actions, step.argval if isinstance(step.argval, tuple) else (step.argval,)):
            if action == "LOAD":
                self._stack.append(_NEW if step.opname == "LOAD_CLOSURE" else self._locals.get(name, _NEW))
            elif name in self._code.co_freevars:
                self._assign(frozenset({(name,)}), *self._pop(1))
            else:
                self._locals[name] = self._pop(1)[0] - _UPDATED
                self._ever[name] = self._ever.get(name, _NEW) | self._locals[name]

    def _call(self, count: int, has_names: bool) -> None:
        if has_names:
            self._pop(1)
            self._keywords = self._last_constant
        arguments = self._pop(count, reading=True)
        names, self._keywords = self._keywords, ()
        split, result = count - len(names), _NEW
        for callee in _NEW.union(*self._pop(2)):
            keywords = tuple(zip(names, arguments[split:]))
            self._calls.add(Call(callee, tuple(arguments[:split]), keywords, self._within()))
            owner = frozenset({callee[:-1]}) if len(callee) > 1 else _NEW
            if callee[-1] not in RECORDING:
                self._reads.update(owner)
            result |= _then(owner, ITEM) if callee[-1] in _GIVE_ITEMS else owner if callee[-1] in _GIVE_VIEWS else _NEW
            result = result.union(*arguments) if callee[-1] in _GIVE_ARGUMENTS else result
        self._stack.append(result)

    def _include(self, code: CodeType) -> None:
        def outside(paths: Paths) -> Paths:
            found = {path for path in paths if path[0].startswith(GLOBAL)}
            closed = (path for path in paths if path[0] in code.co_freevars)
            return frozenset(found | {start + path[1:] for path in closed for start in self._ever.get(path[0], ())})

        inner = dataflow(code)
        self._reads |= outside(inner.reads)
        for path, how, within in inner.writes:
            rebinds_local = len(path) == 1 and how != "mutate" and path[0] in self._code.co_cellvars
            if not rebinds_local:
                self._writes.update(Write(each, how, outside(within)) for each in outside(frozenset({path})))
        for callee, arguments, keywords, within in inner.calls:
            rest = tuple(map(outside, arguments)), tuple((name, outside(paths)) for name, paths in keywords)
            callees = outside(frozenset({callee})) or _then(_UNKNOWN, callee[-1])
            self._calls.update(Call(each, *rest, outside(within)) for each in callees)


def _merged(one: list[Paths], other: list[Paths]) -> list[Paths]:
    return list(map(frozenset.union, one, other)) if len(one) == len(other) else max(one, other, key=len)


def _joined(one: dict[str, Paths], other: dict[str, Paths]) -> dict[str, Paths]:
    return {name: one.get(name, _NEW) | other.get(name, _NEW) for name in one.keys() | other.keys()}
