"""What the engine and the command line need of a file format."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from feedline.description import Description, describe, tag_of
from feedline.elements.chunk import Chunk
from feedline.elements.pace import BULK
from feedline.elements.ragged import Indices
from feedline.elements.structure import Json
from feedline.storage.file import File
from feedline.storage.patterns import expand

_PLAIN = (str, bytes, int, float, type(None))


class Block(NamedTuple):
    """A part of a file: the elements that begin from `start` up to `stop`, which is `None` for the file's end.

    The unit is the format's own, such as bytes or rows. `place` is set when a built-in format resumes within a block.

    >>> fl.Block()
    Block(start=0, stop=None, place=None)
    """

    start: int = 0
    stop: int | None = None
    place: Json = None


WHOLE = Block()


@dataclass(frozen=True)
class FoundFile(File):
    """One that a glob or a folder brought. `depth` counts the folders on its path that the caller did not name."""

    depth: int = 0


class PlacedChunk(NamedTuple):
    """Consecutive elements of one file: at least one, and about a megabyte."""

    chunk: Chunk
    # For k from 0 to len(chunk), a small JSON value from which `read` goes on after k of these elements. It is called
    # late and from any thread, so it must hold neither the chunk nor anything that changes.
    place_after: Callable[[int], Json] | None


class Format(ABC):
    """A way to read files, for `fl.FileDataset`. Only `read` is required.

    Raise `version` whenever the same file would give other elements, so that older checkpoints are refused.

    >>> class Words(fl.Format):
    ...     def read(self, file, block):
    ...         with file.open(encoding="utf-8") as lines:
    ...             for line in lines:
    ...                 yield from line.split()
    >>> _ = open("poem.txt", "w").write("one two\\nthree")
    >>> list(fl.FileDataset("poem.txt", Words()))
    ['one', 'two', 'three']
    """

    version: ClassVar[int] = 1

    def describe(self) -> Description:
        """A stable name, the version, and the options that shape the output. Checkpoints and caches go by it.

        By default these are the class's name and those attributes that are numbers, strings or lists of them.
        """
        if tag_of(type(self)):
            return describe(self)
        options = {name: value for name, value in getattr(self, "__dict__", {}).items() if _is_plain(value)}
        return Description(type(self).__name__, self.version, options)

    def blocks(self, file: File) -> Sequence[Block]:
        """Parts that can be read alone and that together hold each element once, in order. By default, the whole."""
        return [WHOLE]

    @abstractmethod
    def read(self, file: File, block: Block) -> Iterator[Any]:
        """Yields the elements of `block`, which is the whole file unless `blocks` or `index` is defined.

        For a bad element, yield an exception in its place: `ignore_errors` can skip that one and go on. An exception
        that is raised ends the file, and is skipped only if it is an `fl.DataLossError`.
        """

    def index(self, file: File) -> Sequence[int] | Indices | None:
        """Where each element begins and the last one ends, or `None` if the file can only be read in order.

        The result is stored, and gives random access: element i is read as `Block(index[i], index[i + 1])`.
        """
        return None

    def count(self, file: File) -> int | None:
        """The number of elements of a file that has no index, or `None` to have them counted by reading."""
        return None


def _is_plain(value: Any) -> bool:
    return all(map(_is_plain, value)) if isinstance(value, (tuple, list)) else isinstance(value, _PLAIN)


class ChunkedFormat(Format):
    """A format as the engine runs it: its `read` yields a `PlacedChunk` for many elements at once.

    It is a `tagged`, frozen dataclass of options. Fields that change only the speed have `compare=False`.
    """

    kind: ClassVar[str]  # The name of its reader, such as "TFRecordDataset".
    is_built_in: ClassVar[bool] = True
    gives_bytes: ClassVar[bool] = False
    has_schema: ClassVar[bool] = False  # Whether `resolved` looks at the files.
    # Its index comes from the file's structure alone, so `split` may go by it. The parts of other formats are drawn as
    # the elements stream by, and must never change.
    splits_by_index: ClassVar[bool] = False
    indexes_by_headers: ClassVar[bool] = False  # Indexing seeks past large elements, and does not read them.
    has_row_groups: ClassVar[bool] = False  # Its blocks are ranges of element numbers, and are quick to list.
    divides_into_blocks: ClassVar[bool] = True  # A shuffle of blocks may enter a file that `takes_any_range`.
    is_evenly_spaced: ClassVar[bool] = False  # The index follows from the file's size.
    read_cost: ClassVar[int] = 1  # The time that reading a byte takes, as a multiple of that of copying it.

    @abstractmethod
    def read(self, file: File, block: Block) -> Generator[PlacedChunk | Exception, None, None]: ...

    def read_all(self, file: File, block: Block) -> list[PlacedChunk | Exception]:
        return list(self.read(file, block))

    def find_files(self, patterns: Any) -> list[File]:
        """The files to read for what the caller named. Pass them on to `resolved` as they are."""
        return list(map(File, expand(patterns)))

    def resolved(self, files: Sequence[File]) -> ChunkedFormat:
        """This format with whatever must be the same for all these files settled, such as the types of columns."""
        return self

    def count_afresh(self, file: File) -> int | None:
        """`count`, but never from what `resolved` has seen, since it is stored for the file as it is now."""
        return self.count(file)

    def index_name(self) -> str | None:
        """Equal for options that give the same index and count. With `None`, those are not stored."""
        tag, version, arguments = self.describe()
        return f"{tag} {version} {sorted(arguments.items())}"

    def takes_any_range(self, file: File) -> bool:
        """Whether `read` takes any block of this file: a range of its bytes or, with row groups, of its rows."""
        return self.has_row_groups

    def alone(self) -> ChunkedFormat:
        """This format for a local file that no other is read beside, which may take more memory."""
        return self

    def resume_cost(self, file: File, done: int) -> float:
        """The work of getting to the place after `done` elements, in elements. By default, that of a large chunk."""
        return BULK

    def only_copies(self, file: File) -> bool:
        """Whether reading this file is little more than copying it."""
        return False

    @property
    def is_thread_safe(self) -> bool:
        return True
