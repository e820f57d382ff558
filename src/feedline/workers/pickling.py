"""Pickling for workers: functions go by value, arrays out of band, and exceptions keep their types."""

from __future__ import annotations

import contextlib
import io
import pickle
import traceback
import weakref
from collections.abc import Sequence
from types import CodeType
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from feedline.elements.ragged import Array
from feedline.errors import WorkerError
from feedline.failures import Verdict, settled, verdict_on
from feedline.functions.generators import reduce_global
from feedline.functions.kinds import singleton_of
from feedline.functions.memos import reduce_memo
from feedline.functions.tracing import is_traced, reduce_traced
from feedline.functions.variables import is_users_function
from feedline.workers.mappings import reduce_mapped
from feedline.workers.task import Outcome

# A class defined in a script or a function is pickled by value. If a worker sent it back that way, copies would
# overwrite the methods of the original. So a worker refers to it by the number that it arrived with.
_sent_classes: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()
_received_classes: weakref.WeakKeyDictionary[type, int] = weakref.WeakKeyDictionary()


class Pickled(NamedTuple):
    body: bytes | memoryview
    buffers: Sequence[Any]

    @property
    def nbytes(self) -> int:
        return len(self.body) + sum(memoryview(buffer).nbytes for buffer in self.buffers)


# A pickle as plain arrays, which travel inside another pickle or through Ray without being pickled again.
Buffers = list[Array]


def to_buffers(pickled: Pickled) -> Buffers:
    return [np.frombuffer(part, np.uint8) for part in (pickled.body, *pickled.buffers)]


class TransportError(WorkerError):
    """A value cannot be pickled or unpickled."""


class WorkerTraceback(Exception):
    """Carries a worker's traceback, as the `__cause__` of the exception that was raised there."""


def _sent_class(number: int) -> type:
    return _sent_classes[number]


def _in_file(build: Any, arguments: Any, filename: str) -> Any:
    return build(*arguments).replace(co_filename=filename)


def _tensor_of(array: Array) -> Any:
    import torch

    return torch.from_numpy(array)


def _reduce_tensor(tensor: Any) -> Any:
    """Pickles a torch tensor as an array, out of band. torch's pickling is ten times slower, and copies three times."""
    if type(tensor).__module__ == "torch" and not vars(tensor):
        with contextlib.suppress(TypeError, RuntimeError):  # It is no plain tensor, or NumPy lacks its dtype.
            return _tensor_of, (tensor.numpy(),)
    return None


def _differs_from_import(memo: Any) -> bool:
    unimportable = memo.__module__ == "__main__" or "<locals>" in memo.__qualname__
    return is_users_function(memo.__wrapped__) and (unimportable or bool(singleton_of(memo)))


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    classes: dict[int, type]
    mapping: bool

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # cloudpickle drops the file's name, which a traceback needs.
            return _in_file, (*self.dispatch_table[CodeType](value), value.co_filename)
        if self.mapping and isinstance(value, np.ndarray):
            return reduce_mapped(value)
        if type(value).__name__ in ("Random", "RandomState", "Generator") and (reduced := reduce_global(value)):
            return reduced
        if not self.mapping and type(value).__name__ == "Tensor" and (reduced := _reduce_tensor(value)):
            return reduced
        if type(value).__name__ == "_lru_cache_wrapper" and _differs_from_import(value):
            return reduce_memo(value)
        if type(value).__name__ == "Function" and is_traced(value):
            return reduce_traced(value)
        if not isinstance(value, type):
            return super().reducer_override(value)
        if value in _received_classes:
            return _sent_class, (_received_classes[value],)
        reduced = super().reducer_override(value)
        if reduced is not NotImplemented and value.__module__ != "builtins":
            self.classes[id(value)] = _sent_classes[id(value)] = value
        return reduced


def pack(value: Any, mapping: bool = False) -> Pickled:
    """Pickles a value for another process. With `mapping`, a memmap is sent as a reference to its file."""
    stream = io.BytesIO()
    buffers: list[pickle.PickleBuffer] = []
    pickler = _Pickler(stream, protocol=5, buffer_callback=buffers.append)
    pickler.classes, pickler.mapping = {}, mapping
    pickler.dump(value)
    pickler.dump(dict(pickler.classes))
    return Pickled(stream.getvalue(), [buffer.raw() for buffer in buffers])


def unpack(pickled: Pickled, in_worker: bool = False) -> Any:
    unpickler = pickle.Unpickler(io.BytesIO(pickled.body), buffers=pickled.buffers)
    value = unpickler.load()
    if in_worker:
        _received_classes.update({kind: number for number, kind in unpickler.load().items()})
    return value


class _Raised:
    """Pickles as the exception that it wraps, without calling a constructor that may want other arguments."""

    def __init__(self, error: BaseException) -> None:
        self.error = error

    def __reduce__(self) -> Any:
        error = self.error
        trace = "".join(traceback.format_exception(error)).rstrip()
        verdict = verdict_on(error)
        with contextlib.suppress(Exception):
            copy = cloudpickle.loads(cloudpickle.dumps(error))
            if type(copy) is type(error) and str(copy) == str(error):
                return _with_trace, (error, getattr(error, "__notes__", []), trace, verdict)
        arguments = tuple(value if _pickles(value) else repr(value) for value in error.args)
        attributes = {name: value for name, value in vars(error).items() if _pickles(value)}
        return _rebuild, (type(error), arguments, attributes, trace, verdict)


def _pickles(value: Any) -> bool:
    try:
        cloudpickle.dumps(value)
    except Exception:
        return False
    return True


def _with_trace(error: BaseException, notes: list[str], trace: str, verdict: Verdict) -> BaseException:
    object.__setattr__(error, "__notes__", notes)
    object.__setattr__(error, "__cause__", WorkerTraceback(f"in the worker:\n{trace}"))
    return settled(error, verdict)


def _rebuild(
    kind: type[BaseException], arguments: tuple[Any, ...], attributes: dict[str, Any], trace: str, verdict: Verdict
) -> Any:
    error = kind.__new__(kind)
    object.__setattr__(error, "args", arguments)
    vars(error).update(attributes)
    return _with_trace(error, attributes.get("__notes__", []), trace, verdict)


def portable(error: BaseException) -> Any:
    """Wraps an error so that it can be pickled inside a result. It unpickles as the error itself."""
    return _Raised(error)


def pack_error(error: BaseException) -> Pickled:
    return pack(_Raised(error))


def pack_outcome(outcome: Outcome) -> Pickled:
    """Pickles an outcome, which cannot be used afterwards. If its elements do not pickle, packs a `TransportError`."""
    for part in outcome, *outcome.leftovers:
        if isinstance(part, Outcome) and part.error:
            part.error = _Raised(part.error)  # type: ignore[assignment]
    try:
        return pack(outcome)
    except Exception as error:
        advice = 'Return plain data, or use executor="thread".'
        return pack_error(TransportError(f"A worker's result cannot be pickled ({error}). {advice}"))
