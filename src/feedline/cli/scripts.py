"""Takes a dataset from a user's script."""

from __future__ import annotations

import inspect
import os
import sys
import traceback
import types
from collections.abc import Iterator
from contextlib import contextmanager

import cloudpickle

from feedline.cli.errors import ScriptError, UsageError
from feedline.dataset import Dataset
from feedline.storage.files import read_file

# Not "__main__", so that a script's own training does not start.
_MODULE_NAME = "__feedline_script__"


@contextmanager
def dataset_from_script(path: str, name: str) -> Iterator[Dataset]:
    """Runs a script, and gives its dataset or what its function returns. An error names the script's line.

    >>> _ = open("pipeline.py", "w").write("import feedline; numbers = feedline.Dataset.range(3)")
    >>> with dataset_from_script("pipeline.py", "numbers") as dataset:
    ...     len(dataset)
    3
    """
    source = read_file(path)
    module = sys.modules[_MODULE_NAME] = types.ModuleType(_MODULE_NAME)
    module.__file__ = path
    cloudpickle.register_pickle_by_value(module)  # Workers could not import it.
    outer = sys.argv, sys.path
    sys.argv, sys.path = [path], [os.path.dirname(os.path.abspath(path)), *sys.path]
    try:
        try:
            exec(compile(source, path, "exec"), vars(module))
        except SystemExit:
            raise UsageError(f"{path} exits when it is run. Put that under `if __name__ == '__main__'`.") from None
        yield _dataset_in(module, name)
    except UsageError:
        raise
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
        where = f"{path}, line {lines[-1]}" if lines else path
        notes = " ".join(f"({note})" for note in getattr(error, "__notes__", []))
        raise ScriptError(f"{where}: {type(error).__name__}: {error} {notes}".rstrip()) from error
    finally:
        sys.argv, sys.path = outer
        cloudpickle.unregister_pickle_by_value(module)
        del sys.modules[_MODULE_NAME]


def _dataset_in(module: types.ModuleType, name: str) -> Dataset:
    if name not in vars(module):
        known = ", ".join(key for key, value in vars(module).items() if isinstance(value, Dataset)) or "none"
        raise UsageError(
            f"{module.__file__} does not define {name!r} outside `if __name__ == '__main__'`. Its datasets: {known}."
        )
    found = vars(module)[name]
    if callable(found) and not isinstance(found, Dataset):
        try:
            inspect.signature(found).bind()
        except TypeError as error:
            raise UsageError(f"{name} is called with no arguments, but is {error}.") from None
        found = found()
    if not isinstance(found, Dataset):
        raise UsageError(f"{name} is a {type(found).__name__}, not a feedline Dataset or a function that returns one.")
    return found
