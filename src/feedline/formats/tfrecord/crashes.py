"""Telling a writer that was forgotten from one that a crash left open.

Python tells a finalizer neither why its object died nor the exit status, so both are watched for beforehand.
"""

from __future__ import annotations

import builtins
import dis
import functools
import inspect
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

_PROGRAMS = ("<module>", "_run_module_as_main")
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _running() -> set[int]:
    return {id(frame) for top in sys._current_frames().values() for frame in _stack(top)}


def _place(frame: FrameType | None) -> tuple[int, int] | None:
    return (id(frame), frame.f_lasti) if frame else None


class _Call:
    """Records how a call ended. Holding its frame would keep the writer alive, so the frame holds a `_Mark` instead."""

    def __init__(self, frame: FrameType) -> None:
        self.frame = id(frame)
        self.caller = _place(frame.f_back)
        self.resumable = bool(frame.f_code.co_flags & _RESUMABLE)
        self.freed = self.raised = False


class _Mark:
    """Notices when a frame is freed. It is stored as the frame's `f_trace`, and passes events on to any debugger."""

    def __init__(self, frame: FrameType) -> None:
        self.call, self._trace = _Call(frame), frame.f_trace

    def __call__(self, *event: Any) -> _Mark:
        if self._trace:
            self._trace = self._trace(*event) or self._trace
        return self

    def __del__(self) -> None:
        if not _watches:
            return
        call, current = self.call, sys._getframe().f_back
        # The frame of a call that returns is freed before its caller moves on. If it raised, the traceback keeps it
        # longer.
        late = not call.resumable and _place(current) != call.caller
        call.raised = late and not _Exit.succeeded and call.frame not in _running()
        call.freed = True


class _Exit:
    """Is attached to the `SystemExit` of `sys.exit`. If no code is running when it is freed, the program has ended."""

    succeeded: bool | None = None

    def __init__(self, success: bool) -> None:
        self._success = success

    def __del__(self) -> None:
        if sys._getframe().f_back is None and threading.current_thread() is threading.main_thread():
            _Exit.succeeded = self._success


def _watched(leave: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(leave)
    def watched(*status: Any, **named: Any) -> Any:
        try:
            return leave(*status, **named)
        except SystemExit as ending:
            vars(ending)["_exit"] = _Exit(not _is_failure(ending) and not _is_failure(ending.__context__))
            raise

    return watched


def _is_failure(error: BaseException | None) -> bool:
    # Click and Typer end every program by catching their own Exit.
    if isinstance(error, SystemExit) or type(error).__name__ == "Exit":
        return getattr(error, "code", getattr(error, "exit_code", 1)) not in (0, None)
    return error is not None and not isinstance(error, (GeneratorExit, StopIteration))


_watches: weakref.WeakSet[Watch] = weakref.WeakSet()
_exits: list[tuple[Any, str, Any, Any]] = []
_lock = threading.RLock()


class Watch:
    """Watches the calls that are running now, and the end of the program, until it is stopped."""

    def __init__(self) -> None:
        self._earlier = id(sys.exception()), id(getattr(sys, "last_value", None))
        # Keep only the root frame. A variable that held the current frame too would keep its callers alive.
        root = [*_stack(sys._current_frames().get(threading.main_thread().ident or 0, sys._getframe(1)))][-1]
        self._program = root if root.f_code.co_name in _PROGRAMS else None
        self._calls: list[_Call] = []
        with _lock:
            _watches.add(self)
            for owner, name in [] if _exits else [(sys, "exit"), (builtins, "exit"), (builtins, "quit")]:
                if leave := getattr(owner, name, None):
                    _exits.append((owner, name, leave, _watched(leave)))
                    setattr(owner, name, _exits[-1][-1])
        for frame in _stack(sys._getframe(1)):
            if frame is not self._program:
                mark = frame.f_trace = frame.f_trace if isinstance(frame.f_trace, _Mark) else _Mark(frame)
                self._calls.append(mark.call)

    def stop(self) -> None:
        with _lock:
            _watches.discard(self)
            while _exits and not _watches:
                owner, name, leave, watched = _exits.pop()
                if getattr(owner, name, None) is watched:
                    setattr(owner, name, leave)

    def _uncaught(self) -> bool:
        error = getattr(sys, "last_value", None)
        return error is not None and id(error) not in self._earlier

    def crashed(self) -> bool:
        """Whether an exception has ended one of the calls, or the program has ended in anything but success."""
        if self._uncaught() or any(call.raised for call in self._calls):
            return True
        running = _running()
        unfinished = {call.frame for call in self._calls if not call.freed}
        if self._program is None or id(self._program) in running:
            return bool(unfinished - running)
        if _Exit.succeeded:
            return bool(unfinished & running)  # A daemon thread, which is about to be cut off.
        last = dis.opname[self._program.f_code.co_code[self._program.f_lasti]]
        return bool(unfinished) or not last.startswith("RETURN_")

    def crashing(self) -> bool:
        """Whether this is the cleanup after an exception that nothing has dealt with, in `finally` or at exit."""
        error = sys.exception()
        if not (error and error.__traceback__) or id(error) in self._earlier:
            at_exit = threading.current_thread() is threading.main_thread() and not threading.main_thread().is_alive()
            # At an interactive prompt the user has seen the error, and gone on.
            return at_exit and (_Exit.succeeded is False or (self._uncaught() and not hasattr(sys, "ps1")))
        handler = error.__traceback__.tb_frame
        ahead = (dis.opname[code] for code in handler.f_code.co_code[handler.f_lasti :: 2])
        ends = ("POP_EXCEPT", "RERAISE", "RAISE_VARARGS", "WITH_EXCEPT_START")
        return _is_failure(error) and next((name for name in ahead if name in ends), None) != "POP_EXCEPT"
