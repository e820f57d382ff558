"""The system calls that workers need, with fallbacks for those that only Linux has."""

from __future__ import annotations

import fcntl
import os
import signal
import socket
from typing import IO

# Without the flag, a write to a closed socket still only raises, because Python ignores SIGPIPE.
NO_SIGNAL: int = getattr(socket, "MSG_NOSIGNAL", 0)


def anonymous_file() -> IO[bytes]:
    """A file with no name, which lasts as long as a descriptor or a mapping of it."""
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("feedline"), "wb")
    import tempfile

    return tempfile.TemporaryFile()


def die_when_closed(lifeline_fd: int) -> None:
    """When the other end of this pipe closes, SIGKILL ends this process and those that it started."""
    if hasattr(fcntl, "F_SETSIG"):
        fcntl.fcntl(lifeline_fd, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline_fd, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline_fd, fcntl.F_SETFL, os.O_ASYNC)
        return
    # A shell in this process group watches the pipe. A thread could not act while a function holds the GIL.
    as_input = os.POSIX_SPAWN_DUP2, lifeline_fd, 0
    os.posix_spawn("/bin/sh", ["sh", "-c", "read line; kill -s KILL 0"], {}, file_actions=[as_input])


def may_have_private_changes(path: str) -> bool:
    """Whether this process has written to a copy-on-write mapping of the file. True where the system does not tell."""
    import psutil

    if not hasattr(psutil.Process, "memory_maps"):
        return True
    return any(entry.anonymous for entry in psutil.Process().memory_maps() if entry.path == os.path.realpath(path))
