from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray

from . import example as example
from . import framing as framing
from . import recycler as recycler

def call_rows(
    function: Callable[..., Any],
    rows: Sequence[Any],
    results: list[Any],
    convert: Callable[[Any], Any] | None,
    hooks: tuple[Callable[[type], int], Callable[[Any], Any], Callable[[Any], bool]] | None,
    /,
) -> None:
    """Appends the result for each row. With `ownership.HOOKS`, what a result does not own is copied first."""

def exchange(held: NDArray[Any], born: NDArray[Any], handles: NDArray[Any], key: int, first: int, /) -> None:
    """Swaps each of `handles` in turn with the slot that `keys.below` draws for its number, and notes that number.

    One that draws the slot past the last passes.
    """

def spans_between(bounds: NDArray[Any], start_shift: int, end_shift: int, /) -> NDArray[Any]:
    """The table of the spans of one block from each bound to the next, with their starts and ends moved."""

def spanned_bytes(table: NDArray[Any], /) -> int: ...
def join_spans(parts: list[tuple[tuple[Any, ...], NDArray[Any]]], /) -> tuple[tuple[Any, ...], NDArray[Any]]: ...

class SpanStore:
    """Strings by handle. They stay in the blocks that they came in, until those are mostly gaps."""

    @property
    def weight(self) -> int: ...
    def grow(self, capacity: int, /) -> None: ...
    def put(self, handles: NDArray[Any], block: Any, table: NDArray[Any], /) -> None: ...
    def get(self, handles: NDArray[Any], /) -> tuple[tuple[Any, ...], NDArray[Any]]: ...
    def release(self, handles: NDArray[Any], /) -> None: ...

def line_ends(text: bytes | memoryview, /) -> NDArray[Any]:
    """The offset after each LF."""

def pad_runs(
    sources: list[NDArray[Any]],
    parts: NDArray[Any],
    starts: NDArray[Any],
    lengths: NDArray[Any],
    target: NDArray[Any],
    width: int,
    filler: bytes,
    /,
) -> None:
    """Fills each row of `width` values with a run and then with `filler`, which is one value. Arrays are of bytes."""

def split_fields(
    lines: tuple[bytes, ...], delimiter: int, kinds: bytes, defaults: tuple[Any, ...], /
) -> list[Any] | None:
    """An int64 array, a float64 array or a list for each kind `i`, `f` or `O`. `None` unless all lines are plain."""

def stack_arrays(arrays: Sequence[Any], /) -> NDArray[Any] | None:
    """`None` unless all are contiguous arrays of one shape and one dtype that holds no objects."""

class PartedColumns:
    """The same plain columns in several parts. Raises `ValueError` for any others."""

    def __init__(self, parts: tuple[tuple[NDArray[Any], ...], ...], /) -> None: ...
    def gather(self, parts: NDArray[Any], rows: NDArray[Any], /) -> list[NDArray[Any]]: ...

def argsort_hashes(hashes: NDArray[Any], order: NDArray[Any], /) -> None:
    """Fills `order` as `np.argsort` would. It takes linear time only if the hashes are evenly spread."""

def copy_runs(
    source: NDArray[Any],
    starts: NDArray[Any],
    target: NDArray[Any],
    places: NDArray[Any],
    lengths: NDArray[Any],
    row_bytes: int,
    /,
) -> None: ...
