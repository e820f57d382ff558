"""The rows of JSON files as records."""

from __future__ import annotations

import codecs
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from feedline.cli.conversion.keys import as_bytes
from feedline.cli.conversion.objects import ObjectImporter, Row
from feedline.cli.errors import UsageError
from feedline.cli.inputs import Input
from feedline.cli.records.reading import chunks, placed_chunks
from feedline.elements.chunk import Chunk
from feedline.errors import DataLossError
from feedline.storage.file import File


class JsonImporter(ObjectImporter):
    """Imports JSON rows. It also reads the forms in which exporting writes raw records and SequenceExamples."""

    def __init__(self, input: Input, raw: Sequence[str] = ()) -> None:
        try:
            self._encoding = codecs.lookup(input.options.get("encoding", "utf-8")).name
            "".encode(self._encoding)  # Refuses a codec that is not for text.
        except LookupError as error:
            raise UsageError(str(error)) from None
        super().__init__(input, raw)

    def _row(self, element: dict[str, Any]) -> Row | bytes:
        if (record := as_bytes(element)) is not None:
            return record
        if element.keys() == {"context", "feature_lists"} and all(isinstance(part, dict) for part in element.values()):
            return Row(self._flat(element["context"], False), self._flat(element["feature_lists"], True))
        return Row(self._flat(element, False), None)

    def _chunks(self, path: str) -> Iterator[Chunk]:
        with self._in_utf8(path) as readable:
            yield from chunks(self.format, readable)

    @contextmanager
    def _in_utf8(self, path: str) -> Iterator[str]:
        """The path of the file, or of a copy in the one encoding that the format reads."""
        if self._encoding in ("utf-8", "utf-8-sig"):
            yield path
            return
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", prefix="feedline-") as copy:
            try:
                with File(path).open(self._encoding) as text:
                    shutil.copyfileobj(text, copy)
                copy.flush()
                yield copy.name
            except UnicodeError:
                reason = f"the text is not valid {self._encoding}. Pass encoding= with the file's own."
                raise ValueError(f"{path}: {reason}") from None
            except (ValueError, DataLossError) as error:
                raise ValueError(str(error).replace(copy.name, path)) from None

    def _where(self, path: str, number: int) -> str:
        """Returns a row's location for an error message.

        It rereads the file, so that only errors pay for counting lines.
        """
        with self._in_utf8(path) as readable:
            with File(readable).open() as content:
                is_array = content.read(4096).removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"[")
            left = number
            for chunk, place_after in () if is_array else placed_chunks(self.format, readable):
                if left < len(chunk) and place_after:
                    # A place ends with the number of line ends before it, and the last line may have none.
                    return f"{path}, line {max(place_after(left)[-1] + 1, place_after(left + 1)[-1])}"
                left -= len(chunk)
        return f"{path}, object {number + 1}"
