"""Converting between TFRecord and the files that people have."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from feedline.cli.conversion.importer import Importer
from feedline.cli.errors import UsageError
from feedline.cli.inputs import kind_by_name
from feedline.cli.records import export
from feedline.cli.records.output import Output
from feedline.cli.records.reading import Advance, unwatched
from feedline.storage import files

_EXPORTS = {"jsonl": export.write_json_lines, "parquet": export.write_parquet}


@dataclass(frozen=True)
class Conversion:
    files: list[str]
    records: int
    bytes: int
    source_bytes: int
    notes: list[str]  # How values were changed to fit an Example.


def convert(importer: Importer, output: Output, to: str | None = None, advance: Advance = unwatched) -> Conversion:
    """Writes "tfrecord", "jsonl" or "parquet". Without `to`, the output's name decides.

    >>> from feedline.cli.conversion.choosing import importer_of
    >>> from feedline.cli.inputs import open_input
    >>> np.savez("data.npz", x=np.arange(5))
    >>> with open_input(["data.npz"]) as found:
    ...     convert(importer_of(found), Output("data", shards=2)).files
    ['data-00000-of-00002', 'data-00001-of-00002']
    """
    to = to or kind_by_name(output.path).replace("text", "tfrecord")
    if to != "tfrecord" and (to not in _EXPORTS or importer.input.kind != "tfrecord"):
        raise UsageError(
            f"Cannot convert {importer.input.kind} to {to}, as {output.path!r} asks. "
            "Anything converts to TFRecord, and TFRecord also to JSON Lines and Parquet."
        )
    output.check_free(importer.paths, records=to == "tfrecord")
    if to == "tfrecord":
        paths, records = output.write_records(_encoded(importer, advance), importer.paths)
    else:
        export.check_exportable(output)
        paths, records = [output.path], _EXPORTS[to](importer.paths, output, advance)
    written = sum(stat.size for stat in files.stat_all(paths))
    return Conversion(paths, records, written, sum(importer.sizes), importer.encoder.notes())


def _encoded(importer: Importer, advance: Advance) -> Iterator[list[bytes]]:
    importer.prepare(advance)
    for portion in importer.portions(importer.paths):
        yield importer.encode(portion.load())
        if importer.has_fixed_columns:
            importer.encoder.check_raw_was_used()
        advance(portion.rows)
    importer.encoder.check_raw_was_used()
