"""Which importer each kind of input gets."""

from __future__ import annotations

from collections.abc import Sequence

from feedline.cli.conversion.arrays import ArrayImporter
from feedline.cli.conversion.blobs import ImageImporter, LineImporter, RecordImporter, TarImporter
from feedline.cli.conversion.importer import Importer
from feedline.cli.conversion.json_rows import JsonImporter
from feedline.cli.conversion.objects import CustomImporter
from feedline.cli.conversion.tables import CsvImporter, ParquetImporter
from feedline.cli.inputs import Input
from feedline.cli.records.reading import check_rereadable

_IMPORTERS: dict[str, type[Importer]] = {
    "tfrecord": RecordImporter,
    "csv": CsvImporter,
    "jsonl": JsonImporter,
    "text": LineImporter,
    "parquet": ParquetImporter,
    "npz": ArrayImporter,
    "tar": TarImporter,
    "images": ImageImporter,
    "custom": CustomImporter,
}


def importer_of(input: Input, raw: Sequence[str] = ()) -> Importer:
    check_rereadable(input.paths)
    return _IMPORTERS[input.kind](input, raw)
