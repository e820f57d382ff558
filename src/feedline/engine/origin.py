"""The user's call that added a stage: for errors, warnings, reports and checkpoints."""

from __future__ import annotations

import os
import reprlib
import sys
import warnings
from types import FrameType
from typing import Any, TypeVar

from feedline.elements.ragged import Ragged
from feedline.errors import PipelineWarning
from feedline.failures import is_of_another_thread
from feedline.redaction import redacted, scrubbed

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_Error = TypeVar("_Error", bound=BaseException)


class State:
    """Something that outlives an iterator and stays in this process, such as tuned settings or idle workers."""

    def release(self) -> None:
        """Frees whatever is being kept only for the next pass."""


_State = TypeVar("_State", bound=State)


class Origin:
    """The user's call that added a stage. `arguments` are those of its arguments that shape the output.

    One call may add several stages, and the planner may move them. They all keep this object.
    """

    def __init__(self, kind: str, name: str | None = None, **arguments: Any) -> None:
        if not (name is None or isinstance(name, str)):
            raise TypeError(
                f"The name of {kind} must be a string, not {name!r}. If that is another argument, pass it by keyword"
                + (", as in num_parallel_calls=fl.AUTOTUNE." if kind == "filter" else ".")
            )
        self.kind = kind
        self.name = name
        self.arguments = arguments
        self.token = int.from_bytes(os.urandom(6))  # An identity that survives pickling.
        self._states: dict[type[State], Any] = {}
        self.warned: set[str] = set()
        frame: FrameType = sys._getframe(1)
        while frame.f_code.co_filename.startswith(_PACKAGE) and frame.f_back:
            frame = frame.f_back
        self.file, self.line, self.function = frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_states": {}}

    def state(self, kind: type[_State]) -> _State:
        """Returns this origin's state of that kind, which is created on first use."""
        found: _State = self._states.get(kind) or self._states.setdefault(kind, kind())
        return found

    def release(self) -> None:
        for state in list(self._states.values()):
            state.release()

    def __feedline_fingerprint__(self) -> str:
        return self.kind

    @property
    def label(self) -> str:
        return self.name or self.kind

    def call(self) -> str:
        """Returns the call as text, such as `batch(batch_size=32)`."""
        shown = (f"{key}={value}" for key, value in self.arguments.items() if value is not None and value is not False)
        return f"{self.kind}({', '.join(shown)})"

    def __str__(self) -> str:
        named = f" {self.name!r}" if self.name else ""
        return f"{self.kind}{named} (added at {self.file}:{self.line})"

    def note(self, number: int) -> str:
        return f"feedline: in {self}, at element {number}"

    def blame(self, error: _Error, number: int, *element: Any) -> _Error:
        """Adds a note that names this stage and the element to an error, unless an earlier stage has added one."""
        if not any(note.startswith("feedline: in ") for note in getattr(error, "__notes__", ())):
            shown = "".join(f": {_Brief().repr(item)}" for item in element)
            # A frozen dataclass refuses `add_note`.
            notes = [*getattr(error, "__notes__", ()), self.note(number) + shown]
            if is_of_another_thread(error):
                notes.append(
                    "feedline calls functions on its own threads. Open the connection in the function's first call, "
                    "and keep it on self. Or pass check_same_thread=False to sqlite3.connect."
                )
            object.__setattr__(error, "__notes__", notes)
            scrubbed(error)
        return error

    def warn(self, topic: str, message: str, category: type[Warning] = PipelineWarning) -> None:
        """Warns at the user's line, once for each topic."""
        if topic not in self.warned:
            self.warned.add(topic)
            message = redacted(message)
            warnings.warn_explicit(message, category, self.file, self.line, registry=_shown.setdefault(self.file, {}))


# Under the default filters, a line that builds many datasets warns once.
_shown: dict[str, dict[Any, Any]] = {}


class _Brief(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxlevel, self.maxstring, self.maxother = 3, 120, 120

    def repr1(self, x: Any, level: int) -> str:
        if isinstance(x, bytes) and len(x) > 120:
            return f"<{len(x)} bytes: {x[:16]!r}...>"
        if isinstance(x, Ragged) or (getattr(x, "ndim", 0) > 0 and hasattr(x, "dtype")):
            return f"<{x.dtype} array of shape {tuple(x.shape)}>"
        # Redact before shortening, which could cut a secret off from the name that identifies it.
        if isinstance(x, str | bytes):
            x = redacted(x) if isinstance(x, str) else redacted(x.decode("latin-1")).encode("latin-1")
        return super().repr1(x, level)
