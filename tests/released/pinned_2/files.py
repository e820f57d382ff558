"""The data files of the samples, what they hold, and their readers."""

import gzip
import io
import json
import tarfile
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import feedline as fl
from tests.released.pinned_2.stored import FILES

WORDS = [f"é{number}" * (number % 4 + 1) for number in range(24)]
ROWS = [{"n": number, "word": word} for number, word in enumerate(WORDS)]
SAMPLES = [{"__key__": f"{number:02}", "txt": word} for number, word in enumerate(WORDS[:4])]
LINKED = [*SAMPLES[:2], {"__key__": "02", "txt": WORDS[0]}, {"__key__": "03", "txt": WORDS[1]}]
# Only the schemas of 64 KiB of CSV, and of 16 Parquet files, are stored.
WIDE_ROWS = [{"n": number, "half": number / 2, "text": "ab"[number % 2] * 2100} for number in range(32)]
PARTED_ROWS = [{"n": number, "part": 10 + number // 3} for number in range(48)]


class Lines(fl.Format):
    def read(self, file, block):
        with file.open() as stream:
            stream.seek(block.start)
            yield from stream.read(-1 if block.stop is None else block.stop - block.start).decode().splitlines()

    def index(self, file):
        with file.open() as stream:
            return np.cumsum([0, *map(len, stream)])

    def __feedline_fingerprint__(self):
        """Bytecode differs between versions of Python."""
        return "lines"


class Indexed(NamedTuple):
    file: str
    reader: Callable
    elements: list
    has_offsets: bool = True

    def read(self, folder=FILES):
        return self.reader(f"{folder}/{self.file}")


INDEXED = {
    "TFRecord": Indexed("words.tfrecord", fl.TFRecordDataset, WORDS),
    "TFRecord GZIP": Indexed("words.tfrecord.gz", fl.TFRecordDataset, WORDS, False),
    "text": Indexed("words.txt", fl.TextLineDataset, WORDS),
    "text GZIP": Indexed("words.txt.gz", fl.TextLineDataset, WORDS, False),
    "JSON Lines": Indexed("rows.jsonl", fl.JsonDataset, ROWS),
    "JSON Lines GZIP": Indexed("rows.jsonl.gz", fl.JsonDataset, ROWS, False),
    "JSON array": Indexed("rows.json", fl.JsonDataset, ROWS),
    "CSV": Indexed("rows.csv", fl.CsvDataset, ROWS),
    "CSV GZIP": Indexed("rows.csv.gz", fl.CsvDataset, ROWS, False),
    "Parquet": Indexed("rows.parquet", fl.ParquetDataset, ROWS, False),
    "tar": Indexed("samples.tar", fl.TarDataset, SAMPLES),
    "tar GZIP": Indexed("samples.tar.gz", fl.TarDataset, SAMPLES, False),
    "tar with links": Indexed("linked.tar", fl.TarDataset, LINKED),
    "a format of the user's": Indexed("words.lines", lambda path: fl.FileDataset(path, Lines()), WORDS),
}
# `feedline index` needs a script for a format of the user's, and keeps a shard's links only in the cache folder.
BESIDE = [name for name in INDEXED if name not in ("a format of the user's", "tar with links")]
WITH_SCHEMAS = {
    "CSV": Indexed("wide.csv", fl.CsvDataset, WIDE_ROWS),
    "Parquet": Indexed("parted", fl.ParquetDataset, PARTED_ROWS),
}


def _csv(rows):
    return "".join(",".join(map(str, line)) + "\n" for line in [rows[0], *(row.values() for row in rows)]).encode()


def _tar(samples, links=()):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as archive:
        for sample in samples:
            member, text = tarfile.TarInfo(f"{sample['__key__']}.txt"), sample["txt"].encode()
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text))
        for name, kind, target in links:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, target
            archive.addfile(member)
    return content.getvalue()


def write_files(folder):
    import pyarrow as pa
    import pyarrow.parquet as pq

    folder.mkdir()
    fl.io.write_tfrecords([word.encode() for word in WORDS], folder / "words.tfrecord")
    lines = "".join(f"{word}\n" for word in WORDS).encode()
    contents = {
        "words.txt": lines,
        "words.lines": lines,
        "rows.jsonl": "".join(json.dumps(row) + "\n" for row in ROWS).encode(),
        "rows.json": json.dumps(ROWS).encode(),
        "rows.csv": _csv(ROWS),
        "wide.csv": _csv(WIDE_ROWS),
        "samples.tar": _tar(SAMPLES),
        "linked.tar": _tar(SAMPLES[:2], [("02.txt", tarfile.LNKTYPE, "00.txt"), ("03.txt", tarfile.SYMTYPE, "01.txt")]),
    }
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    for name in "words.tfrecord", "words.txt", "rows.jsonl", "rows.csv", "samples.tar":
        (folder / f"{name}.gz").write_bytes(gzip.compress((folder / name).read_bytes(), mtime=0))
    pq.write_table(pa.Table.from_pylist(ROWS), folder / "rows.parquet", row_group_size=5)
    for part in range(16):
        (place := folder / "parted" / f"part={10 + part}").mkdir(parents=True)
        pq.write_table(pa.table({"n": range(3 * part, 3 * part + 3)}), place / "0.parquet", row_group_size=2)
    np.save(folder / "tokens.npy", np.arange(200, dtype="<u2"))

    fl.io.write_tfrecords([{"label": n} for n in range(24)], folder / "tfds/toy-train.tfrecord-00000-of-00001")
    splits = [{"name": "train", "shardLengths": ["24"]}]
    (folder / "tfds/dataset_info.json").write_text(json.dumps({"name": "toy", "splits": splits}))
    features = {"featuresDict": {"features": {"label": {"classLabel": {}}}}}
    (folder / "tfds/features.json").write_text(json.dumps(features))
