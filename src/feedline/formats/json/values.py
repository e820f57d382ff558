"""Finding where JSON values end without parsing them, in files that do not hold a row a line."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from feedline.elements.ragged import Indices

SEPARATORS = b", \t\r\n"

_HOPELESS_DEPTH = 1 << 20
_IS_TOKEN = bytes(byte in b'"[]{},' for byte in range(256))
_STEPS = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)


class ValueEnds:
    """Finds the offsets between the outermost JSON values. Call it with consecutive parts of a text.

    With `in_array`, the text starts after an array's `[`, and its last offset is that of the `]`.
    """

    def __init__(self, in_array: bool) -> None:
        self._in_array = in_array
        self._depth = 0
        self._in_string = self._escaping = False
        self.is_closed = False  # It has met a bracket that closes more than the text has opened.
        self.gave_up = False  # It has met nesting so deep that the value's end is not worth looking for.

    def __call__(self, data: bytes | memoryview) -> Indices:
        if self.is_closed or self.gave_up or not len(data):
            return np.empty(0, np.int64)
        text = self._without_escapes(data)
        places, tokens = self._outside_strings(text)
        steps = _STEPS[tokens]
        depths = steps.cumsum(dtype=np.int64) + self._depth
        self._depth = int(depths[-1]) if len(depths) else self._depth
        outside = np.flatnonzero((depths < 0) | (depths > _HOPELESS_DEPTH))
        stop = outside[0] if len(outside) else len(depths)
        ends: Indices = places[:stop][depths[:stop] == 0] + 1
        # An object ends at its closing bracket, and needs no comma. A comma that follows directly is included.
        ends = ends[np.append(np.diff(ends) != 1, True)] if len(ends) else ends
        if len(outside) and depths[stop] > 0:
            self.gave_up = True
        elif len(outside):
            self.is_closed = True
            ends = np.append(ends, places[stop]) if self._in_array else ends
        return ends

    def _without_escapes(self, data: bytes | memoryview) -> bytes:
        text = b"_" + data[1:] if self._escaping and data[0] in b'"\\' else bytes(data)
        if b"\\" in text:
            text = text.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        self._escaping = text.endswith(b"\\")
        return text

    def _outside_strings(self, text: bytes) -> tuple[Indices, NDArray[np.uint8]]:
        """The offsets of the brackets and commas, and those bytes."""
        places = np.flatnonzero(np.frombuffer(text.translate(_IS_TOKEN), bool))
        tokens = np.frombuffer(text, np.uint8)[places]
        quotes = tokens == ord('"')
        quoted = np.logical_xor.accumulate(quotes) ^ self._in_string
        self._in_string = bool(quoted[-1]) if len(quoted) else self._in_string
        kept = ~(quotes | quoted)
        return places[kept], tokens[kept]

    def deepest(self, data: bytes | memoryview) -> int:
        """Returns the greatest depth that the text reaches in this part. Use it in place of calling the object."""
        depths = _STEPS[self._outside_strings(self._without_escapes(data))[1]].cumsum(dtype=np.int64) + self._depth
        self._depth = int(depths[-1]) if len(depths) else self._depth
        return int(depths.max(initial=self._depth))


def split_values(text: bytes, ends: Indices) -> list[bytes]:
    """Splits `text` at `ends`, and strips the separators from each piece. Some pieces are empty."""
    bounds = ends.tolist()
    return [text[start:end].strip(SEPARATORS) for start, end in zip([0, *bounds], bounds)]
