from typing import Any

from numpy.typing import NDArray

from . import example as example
from . import framing as framing
from . import recycler as recycler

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
