"""Which files and URLs a user's function reads, so that a cache can tell when they change."""

from __future__ import annotations

import glob
import os
import re
import sys
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import numpy as np

from feedline.elements.glance import spread
from feedline.elements.structure import Json, leaves
from feedline.redaction import lasting_name

WRITTEN = "written"  # The function makes this file itself, so it is no input.
_URL = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_NOT_DATA = re.compile(
    r"^/(proc|sys|dev(?!/shm/)|etc)/|/(site|dist)-packages(/|$)|\.(pyc?|so)$|__pycache__"
    # These are feedline's own. Users' files have the same suffixes.
    r"|/[0-9a-f]{12}-[-0-9a-f]+\.(seg|reads)$|/[0-9a-f]{64}\.index$|/feedline\.lock$|\.[0-9a-f]+\.partial$"
)
_LONGEST_PATH, _MOST_ENTRIES = 4096, 20_000
_TABLES = (".parquet", ".pq", ".arrow", ".feather", ".orc", "tokenizer.json")
# These functions list a folder for an import, or for a pattern that is noted by itself.
_LISTERS = re.compile(
    r"((_frozen_)?importlib\S*|glob|feedline\.(formats|storage)\.\S+) .*|pathlib\S* _scandir|os _?walk"
)

_SIGNED = " (signed)"
_signed: dict[str, str] = {}

# This maps each kind of input to a function that returns its state. `files` and `patterns` add their own kinds.
STATES: dict[str, Callable[[str], Json]] = {}


def _local_file(path: str) -> Json:
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return "folder" if os.path.isdir(path) else [status.st_size, status.st_mtime_ns]


def digest_of_names(names: Iterable[str]) -> int:
    return zlib.crc32(os.fsencode("\0".join(sorted(names))))


def _tables_in(folder: str) -> Json:
    """Returns a digest of the files below a folder that compiled code would open. Others, such as logs, may change."""
    found, pending, left = [], [folder], _MOST_ENTRIES
    while pending and left > 0:
        with os.scandir(pending.pop(0)) as entries:
            listed = sorted(entries, key=lambda entry: entry.name)
        left -= len(listed)
        pending += [entry.path for entry in listed if entry.is_dir(follow_symlinks=False)]
        found += [f"{entry.path} {_local_file(entry.path)}" for entry in listed if entry.name.endswith(_TABLES)]
    return digest_of_names(found)


STATES["file"] = _local_file
STATES["tables"] = _tables_in
STATES["folder"] = lambda path: digest_of_names(os.listdir(path)) if os.path.isdir(path) else None
STATES["glob"] = lambda pattern: digest_of_names(glob.glob(pattern, recursive=True))


def _stored_name(name: str) -> str:
    """Returns the name to store, without a URL's secret. This process remembers the secret, to check the file later."""
    if not _URL.match(name) or (lasting := lasting_name(name)) == name:
        return name
    _signed[lasting + _SIGNED] = name
    return lasting + _SIGNED


def learn_signatures(values: Iterable[Any]) -> None:
    """Remembers the signed URLs among these values, so that the files which an earlier run read can be checked."""
    for value in values:
        if isinstance(value, str | bytes) and len(value) < _LONGEST_PATH:
            _stored_name(os.fsdecode(value))


class Reads:
    """What a function has read. `found` maps each input's kind and name to its state when it was first read."""

    def __init__(self) -> None:
        self.found: dict[str, Json] = {}
        self.variables_set: set[str] = set()  # The environment variables that the function sets itself.
        self._places: set[int] = set()  # The leaves of an element that hold paths.

    def note(self, kind: str, name: str) -> None:
        key = f"{kind} {_stored_name(name)}"
        if key not in self.found and "\0" not in name:
            # An input whose state cannot be read is not checked.
            with recording(None), suppress(OSError, ValueError, ImportError):
                self.found[key] = STATES[kind](name)
                if kind == "pattern" and not _URL.match(name):  # A reader may open them on threads of its own.
                    for path in glob.glob(name, recursive=True):
                        self.note_path(path)

    def note_path(self, path: Any) -> None:
        name = os.fsdecode(path)
        if _URL.match(name):
            self.note("url", name)
        elif not _NOT_DATA.search(name) and not name.startswith(os.path.dirname(os.__file__)):
            self.note("file", name)

    def note_folder(self, name: str) -> None:
        if _is_folder(name):
            self.note("tables", name)

    def note_elements(self, rows: Sequence[Any], online: bool) -> None:
        """Records the paths in the elements, since compiled code can open them without an audit event.

        HTTP URLs are recorded only if `online`, which says that the function used the network.
        """
        for row in spread(rows, 4):
            places = (place for place, leaf in enumerate(leaves(row)) if any(map(_is_input, _names(leaf)[:2])))
            self._places.update(places)
        for row in rows if self._places else ():
            parts = leaves(row)
            for name in (name for place in tuple(self._places) if place < len(parts) for name in _names(parts[place])):
                if online or not name.startswith(("http://", "https://")):
                    self.note_path(name)
                    if self.found.get(f"file {name}") == "folder":
                        self.note_folder(name)


def _names(leaf: Any) -> list[str]:
    many = isinstance(leaf, list) or (isinstance(leaf, np.ndarray) and leaf.dtype == object)
    items = (leaf if isinstance(leaf, list) else leaf.ravel().tolist()) if many else [leaf]
    if not items or not isinstance(items[0], (str, bytes, os.PathLike)):
        return []
    texts = (os.fspath(item) for item in items if isinstance(item, (str, bytes, os.PathLike)))
    return [os.fsdecode(text) for text in texts if len(text) < _LONGEST_PATH]


def _is_input(name: str) -> bool:
    return bool(_URL.match(name)) or os.path.isfile(name) or _is_folder(name)


def _is_folder(name: str) -> bool:
    """Whether the name is a folder. Names of only dots and slashes do not count, as they are usually just text."""
    return bool(name.strip("./")) and os.path.isdir(name)


class _Thread(threading.local):
    reads: Reads | None = None
    online = False


thread = _Thread()


@contextmanager
def recording(reads: Reads | None) -> Iterator[None]:
    """Records in `reads` what this thread opens within the block. `None` turns recording off."""
    if reads is not None:
        _listen()
    outer, thread.reads = thread.reads, reads
    try:
        yield
    finally:
        thread.reads = outer


def _opened(reads: Reads, path: Any, _: Any, flags: int) -> None:
    if isinstance(path, int):
        return
    if flags & (os.O_WRONLY | os.O_CREAT | os.O_TRUNC):
        reads.found[f"file {os.fsdecode(path)}"] = WRITTEN
    else:
        reads.note_path(path)


def _listed(reads: Reads, path: Any) -> None:
    caller = sys._getframe(2)
    if _LISTERS.fullmatch(f"{caller.f_globals.get('__name__')} {caller.f_code.co_name}") or isinstance(path, int):
        return
    if not _NOT_DATA.search(name := os.fsdecode(path or ".")):
        reads.note("folder", name)


def _went_online(*_: Any) -> None:
    thread.online = True


_EVENTS: dict[str, Callable[..., None]] = {
    "open": _opened,
    "sqlite3.connect": lambda reads, path: reads.note_path(os.fsdecode(path).removeprefix("file:").partition("?")[0]),
    "os.listdir": _listed,
    "os.scandir": _listed,
    "os.putenv": lambda reads, name, _: reads.variables_set.add(os.fsdecode(name)),
    "os.walk": lambda reads, top, *_: reads.note("glob", os.path.join(glob.escape(os.fsdecode(top)), "**")),
    "glob.glob": lambda reads, pattern, _: reads.note("glob", os.fsdecode(pattern)),
    "pathlib.Path.glob": lambda reads, folder, pattern: reads.note("glob", f"{glob.escape(str(folder))}/{pattern}"),
    "pathlib.Path.rglob": lambda reads, folder, pattern: reads.note("glob", f"{glob.escape(str(folder))}/**/{pattern}"),
    "urllib.Request": lambda reads, url, data, *_: None if data else reads.note_path(url),
    "http.client.send": _went_online,
    "socket.connect": _went_online,
}


@cache
def _listen() -> None:
    """Installs the audit hook.

    A hook cannot be removed, so this is called only when a cache on disk is being filled.
    """

    events, local = _EVENTS, thread  # The hook outlives this module's variables at exit.

    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if event in events and (reads := local.reads) is not None:
            events[event](reads, *arguments)

    sys.addaudithook(hear)


def first_change(
    found: dict[str, Json], each: Callable[[Callable[[str], bool], list[str]], Iterable[bool]]
) -> str | None:
    """Returns the name of an input that has changed since it was read, or `None`. `each` maps a function over URLs."""

    def differs(key: str) -> bool:
        kind, _, name = key.partition(" ")
        if name.endswith(_SIGNED) and name not in _signed:  # Without the signature, the file cannot be checked.
            return True
        try:
            return bool(found[key] != WRITTEN and STATES[kind](_signed.get(name, name)) != found[key])
        except OSError:  # Keep the cache, which is most useful when the source is unreachable.
            return False

    remote = [key for key in found if key.startswith("url ")]
    changed = [key for key in found if not key.startswith("url ") and differs(key)]
    changed = changed or [key for key, result in zip(remote, each(differs, remote)) if result]
    return changed[0].partition(" ")[2] if changed else None
