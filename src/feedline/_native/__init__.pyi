from typing import Any

from numpy.typing import NDArray

from . import example as example
from . import framing as framing

def copy_runs(
    source: NDArray[Any],
    starts: NDArray[Any],
    target: NDArray[Any],
    places: NDArray[Any],
    lengths: NDArray[Any],
    row_bytes: int,
    /,
) -> None: ...
