"""Compressing and buffering the frames of one TFRecord file."""

from __future__ import annotations

import os
import zlib
from dataclasses import dataclass, fields
from typing import Any

from feedline.storage.compression import WINDOW_BITS, writable_name

_BUFFER_BYTES = 128 << 10
_TENSORFLOW_CODES = {None: "", 0: "", 1: "ZLIB", 2: "GZIP"}


@dataclass
class TFRecordOptions:
    """Compression settings for `TFRecordWriter` and `write_tfrecords`. Usually `"GZIP"` in its place is enough.

    By default the fast ISA-L library compresses. If you give any of zlib's settings, zlib is used, which is slower.

    Args:
        compression_type: `"GZIP"`, `"ZLIB"`, or `None` or `""` for no compression. TensorFlow's numbers for them work
            too.
        flush_mode: How zlib flushes each time that the writer empties its buffer, from 0 (`zlib.Z_NO_FLUSH`) to 3
            (`zlib.Z_FULL_FLUSH`).
        input_buffer_size: Has no effect. It is accepted so that code written for TensorFlow runs unchanged.
        output_buffer_size: Has no effect. It is accepted so that code written for TensorFlow runs unchanged.
        window_bits: The size of zlib's window as a power of two, from 9 to 15. A larger one compresses better.
        compression_level: zlib's level, from 0 for no compression to 9 for the smallest files.
        compression_method: zlib's method. The only one is `zlib.DEFLATED`.
        mem_level: How much memory zlib may use, from 1 to 9.
        compression_strategy: One of zlib's strategies, such as `zlib.Z_FILTERED`.

    Examples:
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
        """Returns the name of a compression: `"GZIP"`, `"ZLIB"`, or `""` for none.

        Args:
            options: A `TFRecordOptions`, a name, one of TensorFlow's numbers, or `None`.
        """
        given = getattr(options, "compression_type", options)
        return writable_name(_TENSORFLOW_CODES.get(given, given) if isinstance(given, int | None) else given)


def as_options(given: Any) -> TFRecordOptions:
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
        wbits = wbits & 16 | abs(options.window_bits) & 15  # Keep the bit that selects the GZIP or ZLIB container.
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


class Shard:
    """Writes frames to the empty file at `path`. It keeps no file descriptor open, so there can be thousands.

    Ctrl-C can interrupt after any call. So bytes move from one buffer to the next within a single call, and an
    interrupted shard can still be finished.
    """

    def __init__(self, path: str, options: TFRecordOptions) -> None:
        self._path = path
        self._compressor = _new_compressor(options)
        self._flush_mode = options.flush_mode
        self._waiting = bytearray()
        self._unwritten: list[bytes | bytearray] = []
        self._size = 0

    def add(self, frames: bytes) -> None:
        if len(self._waiting) + len(frames) < _BUFFER_BYTES:
            self._waiting += frames
        else:
            self.drain(self._flush_mode, frames)

    def drain(self, flush_mode: int | None, frames: bytes = b"") -> None:
        pieces: list[bytes | bytearray] = [self._waiting, frames]
        packed = map(self._compressor.compress, filter(None, pieces)) if self._compressor else pieces
        self._waiting = bytearray()
        self._unwritten.extend(packed)
        if self._compressor and flush_mode:
            flushed = map(self._compressor.flush, [flush_mode])
            if flush_mode == zlib.Z_FINISH:
                self._compressor = None
            self._unwritten.extend(flushed)
        # Append mode would silently create a new file if the draft had been removed.
        with open(self._path, "r+b") as file:
            file.seek(self._size)
            file.writelines(self._unwritten)
            size = file.tell()
        self._size, self._unwritten = size, []

    def finish(self) -> None:
        self.drain(zlib.Z_FINISH)

    def salvage(self) -> None:
        """Finishes the file, or on a full disk cuts off the write that failed."""
        try:
            self.finish()
        except OSError:
            os.truncate(self._path, self._size)
