"""Takes a dataset or a format from a user's script."""

from __future__ import annotations

import inspect
import os
import sys
import traceback
import types
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any, TypeVar

import cloudpickle

from feedline.cli.errors import ScriptError, UsageError
from feedline.dataset import Dataset
from feedline.formats.protocol import Format
from feedline.storage.files import read_file

# Not "__main__", so that a script's own training does not start.
_MODULE_NAME = "__feedline_script__"

_Wanted = TypeVar("_Wanted")


@contextmanager
def dataset_from_script(path: str, name: str) -> Iterator[Dataset]:
    """Runs a script, and gives its dataset or what its function returns. An error names the script's line.

    >>> _ = open("pipeline.py", "w").write("import feedline; numbers = feedline.Dataset.range(3)")
    >>> with dataset_from_script("pipeline.py", "numbers") as dataset:
    ...     count = len(dataset)
    >>> count
    3
    """
    source = read_file(path)
    try:
        with _running(path, source) as module:
            yield _find(module, name, Dataset)
    except UsageError:
        raise
    except Exception as error:
        raise _blamed(error, path) from error


@contextmanager
def format_from_script(path: str, name: str) -> Iterator[Format]:
    """Runs a script, and gives its format. An error is blamed on the script only if it passed through it."""
    source = read_file(path)
    try:
        with _running(path, source) as module:
            yield _find(module, name, Format)  # type: ignore[type-abstract]
    except Exception as error:
        if isinstance(error, SyntaxError) or _lines_of(error, path):
            raise _blamed(error, path) from error
        raise


@contextmanager
def _running(path: str, source: bytes) -> Iterator[types.ModuleType]:
    module = sys.modules[_MODULE_NAME] = types.ModuleType(_MODULE_NAME)
    module.__file__ = path
    cloudpickle.register_pickle_by_value(module)  # Workers could not import it.
    outer = sys.argv, sys.path
    sys.argv, sys.path = [path], [os.path.dirname(os.path.abspath(path)), *sys.path]
    try:
        with redirect_stdout(sys.stderr):  # What the script prints must not end up in the result.
            try:
                exec(compile(source, path, "exec"), vars(module))
            except SystemExit:
                raise UsageError(f"{path} exits when it is run. Put that under `if __name__ == '__main__'`.") from None
            yield module
    finally:
        sys.argv, sys.path = outer
        cloudpickle.unregister_pickle_by_value(module)
        del sys.modules[_MODULE_NAME]


def _lines_of(error: Exception, path: str) -> list[int | None]:
    return [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]


def _blamed(error: Exception, path: str) -> ScriptError:
    lines = _lines_of(error, path)
    where = f"{path}, line {lines[-1]}" if lines else path
    notes = " ".join(f"({note})" for note in getattr(error, "__notes__", []))
    return ScriptError(f"{where}: {type(error).__name__}: {error} {notes}".rstrip())


def _find(module: types.ModuleType, name: str, wanted: type[_Wanted]) -> _Wanted:
    """The value of this name, or the result of calling it."""

    def fits(value: Any) -> bool:
        return isinstance(value, wanted) or (wanted is Format and Format in getattr(value, "__mro__", ())[1:])

    noun = wanted.__name__
    if name not in vars(module):
        known = ", ".join(key for key, value in vars(module).items() if fits(value)) or "none"
        raise UsageError(
            f"{module.__file__} does not define {name!r} outside `if __name__ == '__main__'`. "
            f"Its {noun.lower()}s: {known}."
        )
    found = vars(module)[name]
    if inspect.isabstract(found):
        raise UsageError(f"{name} does not define {' or '.join(sorted(found.__abstractmethods__))}.")
    if callable(found) and not isinstance(found, wanted):
        try:
            inspect.signature(found).bind()
        except TypeError as error:
            raise UsageError(f"{name} is called with no arguments, but is {error}.") from None
        found = found()
    if not isinstance(found, wanted):
        raise UsageError(f"{name} is a {type(found).__name__}, not a feedline {noun} or a function that returns one.")
    return found
