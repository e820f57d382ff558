"""What the engine needs of a file format."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import ClassVar, NamedTuple, Protocol, TypeVar

from feedline.core.chunk import Chunk
from feedline.core.errors import DataLossError, NoRandomAccessError
from feedline.core.failures import unskippable
from feedline.core.ragged import Indices
from feedline.core.structure import Json

_Error = TypeVar("_Error", bound=BaseException)


def unreadable(error: _Error) -> _Error:
    """Marks the error of a file that is missing, unreadable or of another format, which must not be skipped."""
    return unskippable(error, "a file is missing, unreadable or of the wrong format")


@contextmanager
def reading() -> Iterator[None]:
    """Of what opening or reading a file raises, only damage may be skipped."""
    try:
        yield
    except Exception as error:
        if not isinstance(error, DataLossError):
            unreadable(error)
        raise


class Block(NamedTuple):
    """Consecutive elements of one file: at least one, and about a megabyte."""

    chunk: Chunk
    # For k from 0 to len(chunk), a small JSON value from which `read` goes on after k of these elements. It is called
    # late and from any thread, so it must hold neither the chunk nor anything that changes.
    place_after: Callable[[int], Json]


class RecordTable(Protocol):
    """The elements of some files by number. It is safe in threads, pickles, and holds no descriptor between calls."""

    def __len__(self) -> int: ...

    def gather(self, indices: Indices) -> Chunk:
        """The elements at `indices`, which are in range, in that order. Raises if any of them is damaged."""


class FileFormat(ABC):
    """A frozen dataclass of reading options. Fields that change only the speed have `compare=False`."""

    kind: ClassVar[str]  # The public name, such as "TFRecordDataset".

    @abstractmethod
    def read(self, path: str, place: Json = None) -> Generator[Block | Exception, None, None]:
        """Streams a file from its start, or from a place that one of its blocks gave.

        Damage that costs one element, or one stretch, is yielded where it lies, and reading goes on behind it if the
        caller does. A fault that ends the file is raised, and `ignore_errors` skips it only if it is a
        `DataLossError` that is not marked as `unreadable`.
        """

    def alone(self) -> FileFormat:
        """This format for a local file that no other is read beside, which may take more memory."""
        return self

    def only_copies(self, path: str) -> bool:
        """Whether reading this file is little more than copying it."""
        return False

    def count(self, paths: Sequence[str]) -> int:
        """The number of elements in all these files."""
        total = 0
        for path in paths:
            for block in self.read(path):
                if isinstance(block, Exception):
                    raise block
                total += len(block.chunk)
        return total

    def table(self, paths: Sequence[str]) -> RecordTable:
        """Random access to all these files, building an index if need be."""
        raise NoRandomAccessError(f"{self.kind} can only be read in order")
