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

def exchange(held: NDArray[Any], born: NDArray[Any], slots: NDArray[Any], handles: NDArray[Any], first: int, /) -> None:
    """Swaps each of `handles` in turn with what its slot holds, and notes its number. One past the last slot passes."""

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
