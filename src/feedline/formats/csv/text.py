"""The text of a CSV file, as bytes in which delimiters, quotes and line ends are those of ASCII."""

from __future__ import annotations

import codecs
import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

from feedline.formats.stream import Stream, open_stream

_SKIP_CHARACTERS = 1 << 20

# Bytes that do not decode become lone surrogates, so that their row alone is refused, with its line.
# Python's "surrogateescape" does that only for bytes above 127, which is not enough for UTF-16.
_MARK_WRONG_BYTES = "feedline.mark"
codecs.register_error(_MARK_WRONG_BYTES, lambda error: ("\udcff" * (error.end - error.start), error.end))


def wrong_encoding(encoding: str) -> str:
    return f"the text is not valid {encoding}. Pass encoding= with the file's own, such as 'cp1252' or 'utf-16'."


@cache
def extends_ascii(encoding: str) -> bool:
    """Whether rows can be found without decoding, as in UTF-8 and in single-byte encodings that extend ASCII."""
    decoder = codecs.getincrementaldecoder(encoding)
    alone = [decoder("replace").decode(bytes([code])) for code in range(256)]
    same_below = alone[:128] == list(map(chr, range(128)))
    return encoding == "utf-8" or (same_below and not any(map(str.isascii, alone[128:])))


class Text(NamedTuple):
    read: Callable[[int], bytes]  # Returns roughly the requested number of bytes, or none at the end.
    is_part: bool  # The file goes on where this ends.


class _Content(io.RawIOBase):
    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    def readable(self) -> bool:
        return True

    def read(self, size: Any = -1, /) -> bytes:
        self._stream.fill(size)
        data = self._stream.data[:size].tobytes()
        self._stream.move_to(self._stream.offset + len(data))
        return data


@contextmanager
def open_text(path: str, encoding: str, offset: int = 0, end: int | None = None) -> Iterator[Text]:
    """Opens the file's text as UTF-8. A file that is UTF-8 already is not validated.

    `offset` counts bytes of the UTF-8 text, and `end` counts bytes of the file itself.
    """
    with open_stream(path, None) as stream:
        stream.end_at(end)
        if encoding == "utf-8":
            stream.resume([offset, 0])
            next_bytes = _Content(stream).read
        else:
            text = io.TextIOWrapper(_Content(stream), encoding, _MARK_WRONG_BYTES, newline="")  # type: ignore[type-var]

            def next_bytes(size: Any = -1, /) -> bytes:
                nonlocal offset
                while data := text.read(min(offset, _SKIP_CHARACTERS) or size).encode(errors="surrogatepass"):
                    data, offset = data[offset:], max(0, offset - len(data))
                    if data:
                        break
                return data

        def read(size: int) -> bytes:
            try:
                data = next_bytes(size)
            except UnicodeError as error:  # The byte-order mark is missing.
                raise ValueError(f"{path}, line 1: {wrong_encoding(encoding)}") from error
            if not data:
                stream.check_end()
            return data

        yield Text(read, stream.is_part)
