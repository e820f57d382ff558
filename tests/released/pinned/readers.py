"""A reader for each format and compression. Each has three files of 7, 12 and 9 records."""

from functools import partial

import feedline as fl
from tests.released.pinned.stored import DATA

_FIXED = partial(fl.FixedLengthRecordDataset, record_bytes=4, header_bytes=3, footer_bytes=2)
_CSV_OPTIONS = {
    "delimiter": ";",
    "encoding": "latin-1",
    "columns": ["price", "town", "units"],
    "dtypes": {"units": "int32"},
    "skip_rows": 2,
    "total_row": True,
    "decimal": ",",
    "thousands": ".",
    "na_values": ["-"],
    "fill": {"units": -1},
    "quotechar": "'",
    "strip": True,
}
_HEADLESS = partial(fl.CsvDataset, column_names=["a", "b"], header=False, dtypes=["int64", bytes], pad_rows=True)

# The suffix of the files, and what reads them.
FORMATS = {
    "TFRecord": ("tfrecord", fl.TFRecordDataset),
    "TFRecord GZIP": ("tfrecord.gz", partial(fl.TFRecordDataset, compression_type="GZIP")),
    "TFRecord ZLIB": ("tfrecord.z", partial(fl.TFRecordDataset, compression_type="ZLIB", max_record_bytes=999)),
    "TFRecord found to be GZIP": ("tfrecord.gz", fl.TFRecordDataset),
    "text": ("txt", fl.TextLineDataset),
    "text GZIP": ("txt.gz", partial(fl.TextLineDataset, compression_type="GZIP")),
    "text ZLIB": ("txt.z", partial(fl.TextLineDataset, compression_type="ZLIB", buffer_size=4096)),
    "fixed length": ("bin", _FIXED),
    "fixed length GZIP": ("bin.gz", partial(_FIXED, compression_type="GZIP")),
    "fixed length ZLIB": ("bin.z", partial(_FIXED, compression_type="ZLIB")),
    "CSV": ("csv", fl.CsvDataset),
    "CSV GZIP": ("csv.gz", fl.CsvDataset),
    "CSV with options": ("ledger", partial(fl.CsvDataset, **_CSV_OPTIONS)),
    "CSV with no header": ("tsv", _HEADLESS),
    "Parquet": ("parquet", fl.ParquetDataset),
    "Parquet with options": ("parquet", partial(fl.ParquetDataset, columns=["gaps", "x"], fill={"gaps": -1})),
    "tar": ("tar", fl.TarDataset),
    "tar GZIP": ("tar.gz", fl.TarDataset),
}
PLAIN = ["TFRecord", "text", "fixed length", "CSV", "Parquet", "tar"]


def read(name, **options):
    suffix, reader = FORMATS[name]
    return reader(f"{DATA}/?.{suffix}", **options)


def read_listed(name, **options):
    suffix, reader = FORMATS[name]
    return reader(fl.Dataset.list_files(f"{DATA}/?.{suffix}", **options))


def images():
    return fl.image.from_directory(f"{DATA}/images")


READERS = {
    **{name: partial(read, name) for name in FORMATS},
    **{f"{name}, two at a time": partial(read, name, num_parallel_reads=2) for name in FORMATS},
    **{f"{name}, listed": partial(read_listed, name, shuffle=False) for name in PLAIN},
    "TFRecord, AUTOTUNE at a time": partial(read, "TFRecord", num_parallel_reads=fl.AUTOTUNE),
    "text by a relative path": lambda: fl.TextLineDataset("data/?.txt"),
    "images": images,
}
