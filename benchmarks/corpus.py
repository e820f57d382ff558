"""Documents that tokenize like prose, and shards of them in each format. `benchmarks.generate` calls the writers."""

import gzip
import io
import json
import re
import tarfile
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import data

ROW_GROUP = 1000


def prose():
    """Pages of about 2.6 KB and 4.6 bytes a token. Words of random letters would give more than twice the tokens."""
    rng, vocabulary = np.random.default_rng(0), data.gpt2().get_vocab()
    # The vocabulary is in order of frequency. "Ġ" starts a word.
    common = [token[1:] for token in sorted(vocabulary, key=vocabulary.get) if re.fullmatch("Ġ[A-Za-z]{2,}", token)]
    rare = ["".join(common[k] for k in pair) for pair in rng.integers(0, len(common), (100_000, 2)).tolist()]
    marks = [",", ",", ",", ".", ".", ".\n", "\u2019s", ' "so"', " café", " —"]
    zipf = 1 / (np.arange(len(common)) + 2.7)
    shares = [0.87 * zipf / zipf.sum(), np.full(len(rare), 0.03 / len(rare)), np.full(len(marks), 0.1 / len(marks))]
    pieces, ends = np.array([f" {word}" for word in common + rare] + marks, object), np.concatenate(shares).cumsum()
    for number in range(data.DOCUMENT_ROWS):
        text = "".join(pieces[ends[:-1].searchsorted(rng.random(rng.integers(125, 895)))]).lstrip()
        quality = {"score": round(rng.random(), 6), "words": text.count(" ") + 1}
        meta = {"url": f"https://example.com/{common[number % 20_000]}/{number}", "language": "en", "quality": quality}
        yield {"id": number, "text": text, "meta": meta}


def write_parquet(rows, path):
    pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=ROW_GROUP)


def pretrain(folder):
    """Each document has its number of tokens, to check the contestants by."""
    rows = prose()
    for shard in range(data.SHARDS):
        part = list(islice(rows, data.DOCUMENT_ROWS // data.SHARDS))
        tokens = data.gpt2()([row["text"] for row in part], verbose=False)["input_ids"]
        write_parquet([row | {"tokens": len(ids)} for row, ids in zip(part, tokens)], folder / f"{shard}.parquet")


def write_zstandard(rows, path):
    with pa.CompressedOutputStream(str(path), "zstd") as file:
        file.write("".join(json.dumps(row) + "\n" for row in rows).encode())


def write_tar(samples, path):
    with tarfile.open(path, "w") as shard:
        for key, sample in samples:
            for extension, content in sample.items():
                member = tarfile.TarInfo(f"{key:06}.{extension}")
                member.size = len(content)
                shard.addfile(member, io.BytesIO(content))


def write_pages(rows, path):
    write_tar(((k, {"txt": row["text"].encode(), "cls": b"%d" % row["id"]}) for k, row in enumerate(rows)), path)


def write_records(rows, path):
    import tensorflow as tf

    from benchmarks.examples import example

    with tf.io.TFRecordWriter(str(path)) as writer:
        for row in rows:
            writer.write(example(id=[row["id"]], text=[row["text"].encode()]).SerializeToString())


def write_gzip_records(rows, path):
    write_records(rows, path)
    path.write_bytes(gzip.compress(path.read_bytes(), 6, mtime=0))


# The documents in the smallest shard, which make it about 40 MB.
SHARD_WRITERS = {
    "parquet": (write_parquet, 24_000),
    "jsonl.zst": (write_zstandard, 34_000),
    "tar": (write_pages, 9000),
    "tfrecord": (write_records, 15_000),
    "tfrecord.gz": (write_gzip_records, 34_000),
}


def rank_shards(folder):
    """Three shards of each format, a few percent apart in size. A name starts with its number of documents."""
    rows = pq.read_table(data.files("pretrain"), columns=["id", "text", "meta"]).to_pylist()
    for suffix, (write, fewest) in SHARD_WRITERS.items():
        for count in (fewest * percent // 100 for percent in (100, 103, 107)):
            write(rows[-count:], folder / f"{count}.{suffix}")


def jpeg_shards(folder):
    paths = sorted(data.folder("jpegs").iterdir())
    for shard in range(data.SHARDS):
        numbers = range(shard, len(paths), data.SHARDS)
        write_tar(((k, {"jpg": paths[k].read_bytes(), "cls": b"%d" % k}) for k in numbers), folder / f"{shard}.tar")
