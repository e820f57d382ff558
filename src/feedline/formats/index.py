"""Offset indexes: built in parallel when first needed, and kept in the user's cache folder."""

from __future__ import annotations

import os
import struct
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from feedline._native import framing
from feedline.core.ragged import Indices
from feedline.formats.files import is_remote, publishing, stat, user_cache_folder
from feedline.formats.protocol import reading

_Result = TypeVar("_Result")

VERSION = 1
QUIET_SECONDS = 1.0
_MAGIC = b"FLINDEX\0"
# Magic, version, checksum of all that follows, digest of the file's identity, number of records.
_HEADER = struct.Struct("<8sII32sQ")
_CHECKED_FROM = 16
_LOCAL_THREADS = 8
_REMOTE_THREADS = 16


class FileIndex(NamedTuple):
    records: int
    bounds: Indices | None  # Where each record starts and the last one ends; None if the file is compressed.


# Takes the fraction of a file that is done, and raises if the work is no longer wanted.
Report = Callable[[float], None]
Builder = Callable[[str, Report], FileIndex]


class _AbandonedError(Exception):
    pass


def for_each(
    paths: Sequence[str], variant: str, build: Builder, keep: Callable[[str, FileIndex], _Result]
) -> list[_Result]:
    """`keep` of each file's index, which is loaded or else built and stored. `variant` tells ways to read apart."""
    from concurrent.futures import ThreadPoolExecutor

    fractions = [0.0] * len(paths)
    finished = threading.Event()

    def work(number: int) -> _Result:
        def report(fraction: float) -> None:
            if finished.is_set():
                raise _AbandonedError
            fractions[number] = fraction

        with reading():
            found = _load_or_build(paths[number], variant, build, report)
        report(1.0)
        return keep(paths[number], found)

    threads = _REMOTE_THREADS if any(map(is_remote, paths)) else _LOCAL_THREADS
    with ThreadPoolExecutor(threads + 1 if _on_terminal() else threads, "feedline-index") as pool:
        try:
            if _on_terminal():
                pool.submit(_show_progress, fractions, finished)
            return list(pool.map(work, range(len(paths))))
        finally:
            finished.set()


def _on_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


def _show_progress(fractions: list[float], finished: threading.Event) -> None:
    if finished.wait(QUIET_SECONDS):
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False) as bar:
        task = bar.add_task("Indexing records", total=len(fractions))
        while True:
            bar.update(task, completed=sum(fractions), refresh=True)
            if finished.wait(0.1):
                return


def _load_or_build(path: str, variant: str, build: Builder, report: Report) -> FileIndex:
    from hashlib import sha256

    before = stat(path)
    if before.modified is None or before.size < 0:  # Nothing would tell a stale index from a good one.
        return build(path, report)
    name = os.fsencode(f"{variant}\0{path if is_remote(path) else os.path.realpath(path)}")
    identity = sha256(name + f"\0{before.size}\0{before.modified}".encode()).digest()
    stored = user_cache_folder() / "index" / f"{sha256(name).hexdigest()}.index"
    found = _load(stored, identity)
    if found is None:
        found = build(path, report)
        with suppress(OSError):  # The index only saves time.
            if stat(path) == before:
                _store(stored, identity, found)
    return found


def _load(stored: Path, identity: bytes) -> FileIndex | None:
    try:
        content = memoryview(stored.read_bytes())
        magic, version, checksum, digest, records = _HEADER.unpack_from(content)
    except (OSError, struct.error):
        return None
    if (magic, version, digest, checksum) != (_MAGIC, VERSION, identity, framing.crc32c(content[_CHECKED_FROM:])):
        return None
    bounds = content[_HEADER.size :]
    return FileIndex(records, np.frombuffer(bounds, np.int64) if bounds else None)


def _store(stored: Path, identity: bytes, found: FileIndex) -> None:
    bounds = b"" if found.bounds is None else found.bounds.data
    described = _HEADER.pack(_MAGIC, VERSION, 0, identity, found.records)[_CHECKED_FROM:]
    checksum = framing.crc32c(bounds, framing.crc32c(described))
    with publishing(str(stored)) as file:
        file.write(_HEADER.pack(_MAGIC, VERSION, checksum, identity, found.records))
        file.write(bounds)
