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
    """A part of a file, for `Format.read` to read. It has the elements that begin from `start` and before `stop`.

    Your format chooses the unit, such as bytes or rows. `Block()` is the whole file.

    Attributes:
        start: Where the part begins.
        stop: Where the part ends, or `None` for the end of the file.
        place: Where a built-in format resumes within the block. Your own format can ignore it.

    Examples:
        >>> fl.Block()
        Block(start=0, stop=None, place=None)
    """

    start: int = 0
    stop: int | None = None
    place: Json = None


WHOLE = Block()


@dataclass(frozen=True)
class FoundFile(File):
    """A file that was found through a glob or a folder. `depth` counts the folders that the caller did not name."""

    depth: int = 0


class PlacedChunk(NamedTuple):
    """Consecutive elements of one file: at least one, and about a megabyte."""

    chunk: Chunk
    # For k from 0 to len(chunk), a small JSON value from which `read` goes on after k of these elements. It is called
    # late and from any thread, so it must hold neither the chunk nor anything that changes.
    place_after: Callable[[int], Json] | None


class Format(ABC):
    """The base class for a file format of your own. Subclass it, write `read`, and pass it to `fl.FileDataset`.

    The other methods are optional. Test your format with `fl.testing.check_format`.

    Attributes:
        version: Increase it whenever you change which elements a file gives, so that older checkpoints are refused.

    Examples:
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
        """Returns the name, version and options by which checkpoints and caches recognise this format.

        By default these are the class's name, its `version`, and those attributes that are numbers, strings or lists of
        them. Override it if an attribute of another kind affects the elements.
        """
        if tag_of(type(self)):
            return describe(self)
        options = {name: value for name, value in getattr(self, "__dict__", {}).items() if _is_plain(value)}
        return Description(type(self).__name__, self.version, options)

    def blocks(self, file: File) -> Sequence[Block]:
        """Returns a list of `fl.Block` parts that can each be read alone. By default, the whole file is one part.

        Together the parts must hold each element once, in order.

        Args:
            file: The file to divide.
        """
        return [WHOLE]

    @abstractmethod
    def read(self, file: File, block: Block) -> Iterator[Any]:
        """Yields the elements of a file, or of one part of it.

        For a bad element, yield an exception in its place, so that `ignore_errors` can skip it and carry on. If you
        raise an exception, the rest of the file is not read, and `ignore_errors` skips only an `fl.DataLossError`.

        Args:
            file: The file to read. Call `file.open()` for its content.
            block: The part to read. You can ignore it unless you define `blocks` or `index`, since it is then the whole
                file.
        """

    def index(self, file: File) -> Sequence[int] | Indices | None:
        """Finds where each element of a file begins. Define it to make `ds[i]` and a full `shuffle()` work.

        The result is stored for later runs. Element `i` is then read as `Block(index[i], index[i + 1])`.

        Args:
            file: The file to index.

        Returns:
            The start of each element, followed by the end of the last. `None`, the default, means that the file can
            only be read in order.
        """
        return None

    def count(self, file: File) -> int | None:
        """Counts the elements of a file that has no index. Define it to make `len(ds)` quick.

        Args:
            file: The file whose elements to count.

        Returns:
            The number of elements. With `None`, the default, they are counted by reading the file.
        """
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
    # Its index comes from the file's structure alone, so `split` may use it. Other formats are split by a draw for each
    # streamed element, and users' splits must never change.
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
        """Like `count`, but ignores what `resolved` saw, since the result is stored for the file as it is now."""
        return self.count(file)

    def index_name(self) -> str | None:
        """Returns the name that indexes are stored under, or `None` to store none.

        It is equal for options that give the same index and count.
        """
        tag, version, arguments = self.describe()
        return f"{tag} {version} {sorted(arguments.items())}"

    def takes_any_range(self, file: File) -> bool:
        """Whether `read` takes any block of this file: a range of its bytes or, with row groups, of its rows."""
        return self.has_row_groups

    def alone(self) -> ChunkedFormat:
        """Returns this format for a local file that is the only one being read, and so may use more memory."""
        return self

    def resume_cost(self, file: File, done: int) -> float:
        """Estimates the work, in elements, of resuming after `done` elements.

        By default it is that of a large chunk.
        """
        return BULK

    def only_copies(self, file: File) -> bool:
        """Whether reading this file is little more than copying it."""
        return False

    @property
    def is_thread_safe(self) -> bool:
        return True
