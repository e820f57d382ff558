"""Writing TFRecord files, which appear whole or not at all."""

from __future__ import annotations

import os
import threading
import warnings
import weakref
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

from feedline._native import framing
from feedline.core.errors import PipelineWarning
from feedline.formats.compression import WINDOW_BITS, compression_name
from feedline.formats.files import AnyPath, Draft, as_path, shard_names

_BUFFER_BYTES = 128 << 10
_TENSORFLOW_CODES = {None: "", 0: "", 1: "ZLIB", 2: "GZIP"}

Record = bytes | bytearray | memoryview | str


@dataclass
class TFRecordOptions:
    """How to compress, with TensorFlow's arguments. The two buffer sizes are accepted and have no effect.

    The fast ISA-L compressor is used unless one of zlib's settings is given; `compression_level=9` makes the smallest
    files.

    >>> with fl.io.TFRecordWriter("small.tfrecord", fl.io.TFRecordOptions("GZIP", compression_level=9)) as writer:
    ...     writer.write(b"record")
    >>> list(fl.TFRecordDataset("small.tfrecord"))
    [b'record']
    """

    compression_type: str | int | None = None
    flush_mode: int | None = None
    input_buffer_size: int | None = None
    output_buffer_size: int | None = None
    window_bits: int | None = None
    compression_level: int | None = None
    compression_method: int | None = None
    mem_level: int | None = None
    compression_strategy: int | None = None

    def __post_init__(self) -> None:
        self.get_compression_type_string(self)

    @classmethod
    def get_compression_type_string(cls, options: Any) -> str:
        """The name "GZIP", "ZLIB" or "" for options, a name, or one of TensorFlow's codes."""
        given = getattr(options, "compression_type", options)
        return compression_name(_TENSORFLOW_CODES.get(given, given) if isinstance(given, int | None) else given)


def _as_options(given: Any) -> TFRecordOptions:
    if hasattr(given, "compression_type"):
        return TFRecordOptions(*(getattr(given, option.name, None) for option in fields(TFRecordOptions)))
    return TFRecordOptions(given)


def _new_compressor(options: TFRecordOptions) -> Any:
    compression = options.get_compression_type_string(options)
    if not compression:
        return None
    settings = {
        "level": options.compression_level,
        "method": options.compression_method,
        "memLevel": options.mem_level,
        "strategy": options.compression_strategy,
    }
    given: dict[str, Any] = {name: value for name, value in settings.items() if value is not None}
    wbits = WINDOW_BITS[compression]
    if options.window_bits is not None:
        wbits = wbits & 16 | abs(options.window_bits) & 15  # The container stays the one that was named.
    elif not given and not options.flush_mode:
        from isal import isal_zlib

        return isal_zlib.compressobj(wbits=wbits)
    try:
        if options.flush_mode not in (
            None,
            zlib.Z_NO_FLUSH,
            zlib.Z_PARTIAL_FLUSH,
            zlib.Z_SYNC_FLUSH,
            zlib.Z_FULL_FLUSH,
        ):
            raise ValueError("flush_mode must be from 0 to 3")
        return zlib.compressobj(wbits=wbits, **given)
    except (ValueError, zlib.error) as error:
        raise ValueError(f"zlib does not take these settings ({error}): {options}") from None


def _as_bytes(record: Record) -> bytes:
    if isinstance(record, str):
        return record.encode()
    if isinstance(record, (bytes, bytearray, memoryview)):
        return bytes(record)
    raise TypeError(
        f"A record must be bytes, not {type(record).__name__}. Encode a dict with fl.io.encode_example, and a "
        "protocol buffer with its SerializeToString()."
    )


class _Shard:
    """One unpublished file. It holds no descriptor, so there can be thousands."""

    def __init__(self, path: str, options: TFRecordOptions) -> None:
        self._compressor = _new_compressor(options)
        self._flush_mode = options.flush_mode
        self._waiting = bytearray()
        self.draft = Draft(path)

    def add(self, frames: bytes) -> None:
        if len(self._waiting) + len(frames) < _BUFFER_BYTES:
            self._waiting += frames
        else:
            self.drain(self._flush_mode, frames)

    def drain(self, flush_mode: int | None, frames: bytes = b"") -> None:
        data = self._waiting + frames if self._waiting else frames
        self._waiting = bytearray()
        if self._compressor:
            data = self._compressor.compress(data) + (self._compressor.flush(flush_mode) if flush_mode else b"")
        # Appending would quietly start again if the draft had been removed.
        with open(self.draft.temporary, "r+b") as file:
            file.seek(0, os.SEEK_END)
            file.write(data)

    def finish(self) -> None:
        self.drain(None)
        if self._compressor:
            with open(self.draft.temporary, "ab") as file:
                file.write(self._compressor.flush())


def _discard(shards: Sequence[_Shard]) -> None:
    for shard in shards:
        shard.draft.discard()


def _publish(shards: Sequence[_Shard]) -> None:
    try:
        for shard in shards:
            shard.finish()
    except BaseException:
        _discard(shards)
        raise
    for number, shard in enumerate(shards):
        try:
            shard.draft.publish()
        except BaseException as error:
            for kept in shards[number:]:
                error.add_note(f"The data for {kept.draft.path} is kept in {kept.draft.temporary}")
            raise


def _settle_unclosed(shards: Sequence[_Shard], keep: bool, process: int) -> None:
    if process != os.getpid():  # A forked child's copy of the writer.
        return
    (_publish if keep else _discard)(shards)
    outcome = "What it had been given is now in the file" if keep else "Its shards were discarded"
    message = f"The writer of {shards[0].draft.path} was never closed. {outcome}. Use `with`, or call close()."
    warnings.warn(message, PipelineWarning, stacklevel=1)


class _Writer:
    """Deals records to its files in turn. It may be shared between threads."""

    def __init__(self, paths: list[str], options: Any, keep_if_unclosed: bool) -> None:
        self.paths = paths
        self._shards: list[_Shard] = []
        self._turn = 0
        self._failed = False
        self._lock = threading.RLock()
        options = _as_options(options)
        try:
            for path in paths:
                self._shards.append(_Shard(path, options))
        except BaseException:
            _discard(self._shards)
            raise
        self._open = weakref.finalize(self, _settle_unclosed, self._shards, keep_if_unclosed, os.getpid())

    def write(self, record: Record) -> None:
        """Adds one record. A str is written as UTF-8."""
        self._deal([framing.frame((record if type(record) is bytes else _as_bytes(record),))], 1)

    def write_many(self, records: Iterable[Record]) -> None:
        """Adds records, much faster than one by one."""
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
            try:
                for turn, frames in enumerate(framed, self._turn):
                    self._shards[turn % len(self._shards)].add(frames)
            except BaseException:
                self._fail()
                raise
            self._turn += records

    def flush(self) -> None:
        """Hands buffered records to the system. The file still appears only on `close`."""
        with self._lock:
            self._check_open()
            try:
                for shard in self._shards:
                    shard.drain(zlib.Z_SYNC_FLUSH)
            except BaseException:
                self._fail()
                raise

    def _fail(self) -> None:
        # Part of a frame may have been written, so nothing can follow it.
        self.discard()
        self._failed = True

    def _check_open(self) -> None:
        if not self._open.alive:
            state = "was discarded when a write failed" if self._failed else "is closed"
            raise ValueError(f"The writer of {self.paths[0]} {state}")

    def close(self) -> None:
        """Publishes what was written, replacing any file of the same name."""
        with self._lock:
            if self._failed:
                self._check_open()
            if self._open.detach():
                _publish(self._shards)

    def discard(self) -> None:
        """Closes without publishing anything."""
        with self._lock:
            if self._open.detach():
                _discard(self._shards)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind is None:
            self.close()
        else:
            self.discard()


class TFRecordWriter(_Writer):
    """Writes a local or remote TFRecord file. `options` is "GZIP", "ZLIB" or a `TFRecordOptions`.

    The file appears on `close`. A `with` block that raises publishes nothing. A writer that is never closed warns,
    and publishes what it has.

    >>> with fl.io.TFRecordWriter("words.tfrecord") as writer:
    ...     writer.write(b"one")
    ...     writer.write_many([b"two", b"three"])
    >>> list(fl.TFRecordDataset("words.tfrecord"))
    [b'one', b'two', b'three']
    """

    def __init__(self, path: AnyPath, options: Any = None) -> None:
        super().__init__([as_path(path)], options, keep_if_unclosed=True)


class ShardedWriter(_Writer):
    """Deals records in turn to the files of `path@num_shards`, or to `path` itself if there is one shard.

    No shard appears before all are complete, on a clean `close`.
    """

    def __init__(self, path: AnyPath, num_shards: int, options: Any = None) -> None:
        name = as_path(path)
        super().__init__([name] if num_shards == 1 else shard_names(name, num_shards), options, keep_if_unclosed=False)
