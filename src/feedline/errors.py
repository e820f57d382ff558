"""The exceptions and warnings that feedline raises itself."""

from __future__ import annotations

from typing import Any

from feedline.redaction import redacted


class DataLossError(OSError):
    """A file is damaged. `record` counts from 0; `offset` is in bytes, of the inflated stream if compressed.

    `record` is -1 where a file was entered in its middle, so that the records before were not counted.

    >>> error = fl.DataLossError("truncated", "train.tfrecord", offset=64, record=2)
    >>> print(error)
    train.tfrecord, record 2 at offset 64: truncated
    """

    def __init__(self, reason: str, path: str, offset: int, record: int) -> None:
        reason, path = redacted(reason), redacted(str(path))
        which = "the record" if record < 0 else f"record {record}"
        super().__init__(f"{path}, {which} at offset {offset}: {reason}")
        self.reason = reason
        self.path = path
        self.offset = offset
        self.record = record

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.reason, self.path, self.offset, self.record), self.__dict__


class CheckpointError(ValueError):
    """A state cannot be saved, or does not belong to the pipeline that it was given to.

    >>> fl.Dataset.range(9).iterate(state=iter(fl.Dataset.range(5)).state_dict())
    Traceback (most recent call last):
    feedline.errors.CheckpointError: ...
    """


class WorkerError(RuntimeError):
    """Work on another process or host could not be done, through no exception of the function's own.

    >>> import os
    >>> list(fl.Dataset.range(1).map(lambda x: os._exit(3), 1, executor="process"))
    Traceback (most recent call last):
    feedline.errors.WorkerError: ...
    """


class NoRandomAccessError(TypeError):
    """An element was asked for by index from a dataset that can only be read in order.

    >>> fl.Dataset.range(9).filter(bool)[0]
    Traceback (most recent call last):
    feedline.errors.NoRandomAccessError: ...
    """

    def __init__(self, message: str) -> None:
        super().__init__(redacted(message))


class PipelineWarning(UserWarning):
    """A pipeline is legal but almost surely wrong. The message says how to mend it.

    >>> import warnings
    >>> warnings.simplefilter("error", fl.PipelineWarning)  # Turn these warnings into exceptions.
    """
