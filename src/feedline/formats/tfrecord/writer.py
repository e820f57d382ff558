"""Writing TFRecord files, which appear whole or not at all."""

from __future__ import annotations

import glob
import logging
import os
import threading
import warnings
import weakref
import zlib
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Self

from feedline._native import framing
from feedline.errors import PipelineWarning
from feedline.formats.tfrecord import drafts, generations, leftovers
from feedline.formats.tfrecord.crashes import Watch
from feedline.formats.tfrecord.shard import Shard, as_options
from feedline.storage.files import AnyPath, as_path
from feedline.storage.patterns import shard_names

Record = bytes | bytearray | memoryview | str


def _as_bytes(record: Record) -> bytes:
    if isinstance(record, str):
        return record.encode()
    if isinstance(record, (bytes, bytearray, memoryview)):
        return bytes(record)
    raise TypeError(
        f"A record must be bytes, not {type(record).__name__}. Encode a dict with fl.io.encode_example, and a "
        "protocol buffer with its SerializeToString()."
    )


class _Files:
    """A writer's files, which outlive it. A `whole` output replaces an earlier one with any number of shards."""

    def __init__(self, name: str, paths: list[str], options: Any, whole: bool) -> None:
        self._name, self._paths, self._whole = name, paths, whole
        self._process = os.getpid()
        self.has_records = False
        self.lock = threading.RLock()
        self._drafts: list[drafts.Draft] = []
        options = as_options(options)
        owner = self._owner = leftovers.new_owner()
        try:
            for path in paths:
                self._drafts.append(drafts.Draft(path, name, owner))
            self.shards = [Shard(draft.temporary, options) for draft in self._drafts]
        except BaseException:
            self.discard()
            raise

    def discard(self) -> None:
        for draft in self._drafts:
            draft.discard()

    def publish(self) -> None:
        try:
            for shard in self.shards:
                shard.finish()
            earlier = generations.earlier(self._name, self._paths) if self._whole else []
            drafts.publish(self._name, self._drafts, earlier)
        except BaseException:
            self.keep()
            raise
        if not self._whole and (stale := generations.outdated_by(self._name)):
            with drafts.retiring(self._name, stale):
                pass

    def keep(self) -> None:
        """Leaves the unpublished records beside the output, and logs where they are."""
        if self._process != os.getpid():  # A forked child's copy of the writer.
            return
        if not self.has_records:
            self.discard()
            return
        kept = []
        for shard, draft in zip(self.shards, self._drafts):
            with suppress(OSError):  # It may have been published already.
                shard.salvage()
                draft.keep()
                kept.append(draft.temporary)
        if kept:
            where = kept[0] if len(kept) == 1 else f"{glob.escape(os.path.dirname(kept[0]))}/*{self._owner}*"
            logging.getLogger("feedline").warning("%s was not finished. Its records are kept in %s", self._name, where)

    def settle_unclosed(self, watch: Watch) -> None:
        if self._process != os.getpid():
            return
        with self.lock:
            crashed = watch.crashed()
            watch.stop()
            if crashed:
                self.keep()
                return
            (self.discard if self._whole else self.publish)()
        outcome = "Its shards were discarded" if self._whole else "What it had been given is now in the file"
        message = f"The writer of {self._paths[0]} was never closed. {outcome}. Use `with`, or call close()."
        warnings.warn(message, PipelineWarning, stacklevel=1)


class _Writer:
    """Deals records to its files in turn. It may be shared between threads."""

    def __init__(self, name: str, paths: list[str], options: Any, whole: bool) -> None:
        self.paths = paths
        self._files = _Files(name, paths, options, whole)
        self._shards, self._lock = self._files.shards, self._files.lock
        self._turn = 0
        self._failed = False
        self._watch = Watch()
        self._open = weakref.finalize(self, self._files.settle_unclosed, self._watch)

    def write(self, record: Record) -> None:
        """Adds one record to the file.

        Args:
            record: The record's bytes, such as `encode_example` returns. A `str` is written as UTF-8.
        """
        self._deal([framing.frame((record if type(record) is bytes else _as_bytes(record),))], 1)

    def write_many(self, records: Iterable[Record]) -> None:
        """Adds several records, which is much faster than calling `write` for each.

        Args:
            records: A list or other iterable of records, each as for `write`. They are all held in memory during the
                call.
        """
        if isinstance(records, (bytes, str)):
            raise TypeError("write_many takes a list of records. For one record, use write.")
        listed: tuple[Any, ...] = tuple(records)
        step = len(self._shards)
        hands = [listed[lead::step] for lead in range(min(step, len(listed)))]
        try:
            framed = list(map(framing.frame, hands))
        except TypeError:
            framed = [framing.frame(map(_as_bytes, hand)) for hand in hands]
        self._deal(framed, len(listed))

    def _deal(self, framed: list[bytes], records: int) -> None:
        with self._lock:
            self._check_open()
            self._files.has_records |= records > 0
            try:
                for turn, frames in enumerate(framed, self._turn):
                    self._shards[turn % len(self._shards)].add(frames)
            except BaseException:
                self._fail()
                raise
            self._turn += records

    def flush(self) -> None:
        """Passes the buffered records to the operating system. The file still gets its name only on `close`."""
        with self._lock:
            self._check_open()
            try:
                for shard in self._shards:
                    shard.drain(zlib.Z_SYNC_FLUSH)
            except BaseException:
                self._fail()
                raise

    def _fail(self) -> None:
        # Some records of the call may be missing, so nothing can follow them.
        self._failed = True
        if self._end():
            self._files.keep()

    def _end(self) -> bool:
        """Marks the writer as closed, and returns whether it was still open."""
        self._watch.stop()
        return self._open.detach() is not None

    def _check_open(self) -> None:
        if not self._open.alive:
            state = "was stopped when a write failed" if self._failed else "is closed"
            raise ValueError(f"The writer of {self.paths[0]} {state}")

    def close(self) -> None:
        """Finishes the file and gives it its name, replacing any older file of that name.

        If the program is crashing, an older file is left in place, and a log message says where the new records are.
        """
        self._close(self._open.alive and self._watch.crashing() and generations.exists(self.paths[0]))

    def _close(self, crashed: bool) -> None:
        with self._lock:
            if self._failed and not crashed:
                self._check_open()
            if self._end():
                (self._files.keep if crashed else self._files.publish)()

    def discard(self) -> None:
        """Closes the writer and throws away what was written. An older file of the same name is left in place."""
        with self._lock:
            if self._end():
                self._files.discard()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        self._close(crashed=kind is not None)


class TFRecordWriter(_Writer):
    """Writes records to one TFRecord file. Use it in a `with` block. For a whole dataset, use `write_tfrecords`.

    The file appears when the writer is closed. If the block raises an exception or the program crashes, an older file
    of that name is left in place, and a log message says where the new records are. If you forget to close the writer,
    it warns and finishes the file.

    Args:
        path: The path or URL of the file.
        options: The compression: `"GZIP"`, `"ZLIB"` or a `TFRecordOptions`. By default, none.

    Examples:
        >>> with fl.io.TFRecordWriter("words.tfrecord") as writer:
        ...     writer.write(b"one")
        ...     writer.write_many([b"two", b"three"])
        >>> list(fl.TFRecordDataset("words.tfrecord"))
        [b'one', b'two', b'three']
    """

    def __init__(self, path: AnyPath, options: Any = None) -> None:
        name = as_path(path)
        super().__init__(name, [name], options, whole=False)


class ShardedWriter(_Writer):
    """Deals records in turn to the files of `path@num_shards`, or to `path` itself if there is one shard.

    No shard appears before all are complete, on a clean `close`. They replace `path` with any count of shards.
    """

    def __init__(self, path: AnyPath, num_shards: int, options: Any = None) -> None:
        name = as_path(path)
        super().__init__(name, [name] if num_shards == 1 else shard_names(name, num_shards), options, whole=True)
