def enter() -> bool:
    """Has this thread's new arrays use the recycler, and tells whether that is a change. A user's handler stays."""

def leave() -> None: ...
def set_limit(limit: int, /) -> int:
    """Sets how many bytes of freed blocks may be kept, and returns how many are."""
