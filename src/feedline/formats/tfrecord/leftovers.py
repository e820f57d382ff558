"""Names the folders of drafts, and finds the drafts whose writer is gone.

A draft's name identifies its process, so no lock is needed. A process that cannot be seen from here counts as alive.
"""

from __future__ import annotations

import hashlib
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

KEPT = ".kept"
_ON_MACOS = sys.platform == "darwin"  # It has neither /proc nor containers with process ids of their own.
_DRAFT = re.compile(rf".*\.([0-9a-f]{{12}})-(\d+)-(\d+)-[0-9a-f]{{8}}({re.escape(KEPT)})?", re.DOTALL)


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:12]


def _process_table() -> str | None:
    """Returns an id of this boot and PID namespace. Two processes share it only if a PID means the same to both."""
    if _ON_MACOS:
        import psutil

        return _digest(f"{os.uname().nodename} {psutil.boot_time()}")
    with suppress(OSError):
        if os.readlink("/proc/self") == str(os.getpid()):
            return _digest(Path("/proc/sys/kernel/random/boot_id").read_text() + os.readlink("/proc/self/ns/pid"))
    return None


def _started(process: int) -> str | None:
    """Returns a process's start time, which tells it from a later one with the same id, or None if it has ended."""
    if _ON_MACOS:
        import psutil

        # Start times there shift with the clock, so a process that has reused the id counts as the writer.
        return "0" if psutil.pid_exists(process) else None
    try:
        fields = Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return None if (fields[0], fields[17]) == (b"Z", b"1") else fields[19].decode()


def folder_name(output: str) -> str:
    """Returns the name of an output's folder of drafts, which is hidden from globs.

    Each output has its own, so that finding leftovers never lists a large folder.
    """
    return f".{os.path.basename(output)[:48]}.{_digest(f'{os.getuid()} {output}')}.partial"


def new_owner() -> str:
    """Returns a new suffix for the names of one writer's drafts, which identifies the writer and its process."""
    table = _process_table() or os.urandom(6).hex()
    return f"{table}-{os.getpid()}-{_started(os.getpid()) or 0}-{os.urandom(4).hex()}"


def create(folder: str, name: str, private: bool) -> str:
    """Creates an empty draft and returns its path. `private` is for a folder inside one that all users share."""
    os.makedirs(os.path.dirname(folder), exist_ok=True)
    while True:
        with suppress(FileExistsError):
            os.mkdir(folder, 0o700 if private else 0o777)
        try:
            if os.path.islink(folder) or (private and os.lstat(folder).st_uid != os.getuid()):
                folder += "_"
                continue
            path = os.path.join(folder, name)
            Path(path).touch(exist_ok=False)
            return path
        except FileNotFoundError:  # Another writer has just removed the empty folder.
            os.stat(os.path.dirname(folder))


def is_abandoned(path: str) -> bool:
    if not (draft := _DRAFT.fullmatch(os.path.basename(path))):
        return False
    return bool(draft[4]) or (draft[1] == _process_table() and draft[3] != _started(int(draft[2])))


def clear(folder: str) -> None:
    """Removes the drafts of writers that are gone, and the folder if that empties it."""
    with suppress(OSError):
        for name in os.listdir(folder):
            with suppress(OSError):
                if is_abandoned(name):
                    os.unlink(os.path.join(folder, name))
        os.rmdir(folder)
