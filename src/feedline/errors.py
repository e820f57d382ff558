"""The exceptions and warnings that feedline raises itself."""

from __future__ import annotations

from typing import Any

from feedline.redaction import redacted


class DataLossError(OSError):
    """A file is damaged or cut short. To skip the damage and carry on, use `Dataset.ignore_errors`.

    Each argument is also an attribute.

    Args:
        reason: What is wrong, such as `"truncated"`.
        path: The file's path or URL.
        offset: Where the damaged record is, in bytes. In a compressed file, it counts the bytes after decompression.
        record: The number of the damaged record, counted from 0. It is -1 if reading began in the middle of the file,
            so that the number is not known.

    Examples:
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
    """A checkpoint cannot be saved, or does not match the pipeline or the data that you are resuming.

    Examples:
        >>> fl.Dataset.range(9).iterate(state=iter(fl.Dataset.range(5)).state_dict())
        Traceback (most recent call last):
        feedline.errors.CheckpointError: ...
    """


class WorkerError(RuntimeError):
    """A worker process or a cluster could not do its work, for example because the process crashed.

    An exception that your own function raises in a worker keeps its own type.

    Examples:
        >>> import os
        >>> list(fl.Dataset.range(1).map(lambda x: os._exit(3), 1, executor="process"))
        Traceback (most recent call last):
        feedline.errors.WorkerError: ...
    """


class NoRandomAccessError(TypeError):
    """`ds[i]` or a full `shuffle()` was used on a dataset that can only be read in order.

    Add `cache()` before it, or give `shuffle` a buffer size.

    Args:
        message: What prevents random access.

    Examples:
        >>> fl.Dataset.range(9).filter(bool)[0]
        Traceback (most recent call last):
        feedline.errors.NoRandomAccessError: ...
    """

    def __init__(self, message: str) -> None:
        super().__init__(redacted(message))


class PipelineWarning(UserWarning):
    """A pipeline can run, but almost surely does not do what you meant. The message says how to fix it.

    Examples:
        >>> import warnings
        >>> warnings.simplefilter("error", fl.PipelineWarning)  # Turn these warnings into exceptions.
    """
