"""`python -m benchmarks.generate NAME` writes one data set, from a fixed seed."""

import json
import shutil
import sys
from functools import partial
from importlib.resources import files
from itertools import islice
from pathlib import Path

import numpy as np
import tensorflow as tf

from benchmarks import BUILD, corpus, data, examples, ports, tenfold_data
from benchmarks.workloads import partitions

PHOTOGRAPHS = {
    "skimage.data": ["astronaut.png", "chelsea.png", "coffee.png", "motorcycle_left.png", "rocket.jpg"],
    "sklearn.datasets.images": ["china.jpg", "flower.jpg"],
}


def tabular(folder, rows=data.TABULAR_ROWS, **layout):
    columns = data.tabular_columns(rows)
    parts = ({name: columns[name][start : start + 10_000] for name in columns} for start in range(0, rows, 10_000))
    examples.write_shards((record for part in parts for record in examples.refilled(part)), rows, folder, **layout)


def shuffled_keys(folder):
    rng = np.random.default_rng(0)
    # Protobuf offers no say in key order, so each feature is serialized alone and loses its two bytes of header.
    alone = [examples.refilled({name: column}) for name, column in data.tabular_columns().items()]

    def join(entries):
        body = b"".join([entries[place][2:] for place in rng.permutation(len(entries)).tolist()])
        return bytes([0x0A, len(body) & 0x7F | 0x80, len(body) >> 7]) + body

    examples.write_shards(map(join, zip(*alone)), data.TABULAR_ROWS, folder)


def text(folder, labelled=False):
    rng = np.random.default_rng(0)
    rows = ([number, *rng.integers(1, 32_000, rng.integers(3, 511)).tolist()] for number in range(data.TEXT_ROWS))
    records = (examples.example(tokens=row, **({"label": [row[0] % 5]} if labelled else {})) for row in rows)
    examples.write_shards((record.SerializeToString() for record in records), data.TEXT_ROWS, folder)


def jpegs(folder):
    rng = np.random.default_rng(0)
    paths = [files(package) / name for package, names in PHOTOGRAPHS.items() for name in names]
    photographs = [tf.io.decode_image(path.read_bytes(), channels=3).numpy() for path in paths]
    for number in range(data.IMAGE_ROWS):
        photograph = photographs[number % len(photographs)]
        size = np.array([375, 500]) + rng.integers(-25, 26, 2)
        region = (size * min(photograph.shape[:2] / size) * rng.uniform(0.85, 1)).astype(int)
        top, left = rng.integers(0, photograph.shape[:2] - region + 1)
        crop = tf.image.resize(photograph[top : top + region[0], left : left + region[1]], size, "bicubic")
        # Each sampling comes with the standard Huffman tables and with tables of its own, as real files do.
        options = {"chroma_downsampling": number % 2 == 0, "optimize_size": number % 4 >= 2}
        jpeg = tf.io.encode_jpeg(tf.saturate_cast(crop, tf.uint8), quality=95, **options)
        (folder / f"{number:04}.jpg").write_bytes(jpeg.numpy())


def images(folder):
    records = (
        examples.example(image=[Path(path).read_bytes()], label=[number]).SerializeToString()
        for number, path in enumerate(data.files("jpegs"))
    )
    examples.write_shards(records, data.IMAGE_ROWS, folder)


def csv(folder):
    import pyarrow.csv

    table, each = pyarrow.table(data.tabular_columns()), data.TABULAR_ROWS // data.SHARDS
    for shard in range(data.SHARDS):
        pyarrow.csv.write_csv(table.slice(shard * each, each), folder / f"{shard}.csv")


def tar(folder):
    import webdataset

    rng = np.random.default_rng(0)
    with webdataset.ShardWriter(str(folder / "%d.tar"), maxcount=data.TAR_ROWS // data.SHARDS, verbose=0) as writer:
        for number in range(data.TAR_ROWS):
            writer.write({"__key__": f"{number:06}", "bin": rng.bytes(rng.integers(5000, 15_000)), "cls": number})


def documents():
    """Web pages of about 2.6 KB, with line breaks, quotes and some letters beyond ASCII, which JSON must escape."""
    rng = np.random.default_rng(0)
    letters = list("abcdefghijklmnopqrstuvwxyz")
    words = ["".join(rng.choice(letters, size)) for size in rng.integers(2, 9, 20_000)]
    words += ["end.\n"] * 400 + ['"so"'] * 100 + ["café", "naïve", "“so”", "—"] * 10
    words = np.array(words, object)
    for number in range(data.DOCUMENT_ROWS):
        text = " ".join(rng.choice(words, rng.integers(100, 725)))
        quality = {"score": round(rng.random(), 6), "words": text.count(" ") + 1}
        meta = {"url": f"https://example.com/{words[number % 20_000]}/{number}", "language": "en", "quality": quality}
        yield {"id": number, "text": text, "meta": meta}


def jsonl(folder):
    rows, each = documents(), data.DOCUMENT_ROWS // data.SHARDS
    for shard in range(data.SHARDS):
        (folder / f"{shard}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in islice(rows, each)))


def tokens(folder):
    windows = np.random.default_rng(0).integers(0, 50_257, (data.WINDOW_ROWS, data.WINDOW), np.uint16)
    windows[:, 0] = np.arange(data.WINDOW_ROWS)
    windows.tofile(folder / "train.bin")


def tokenized_examples(folder):
    import datasets

    rng, rows = np.random.default_rng(0), data.EXAMPLE_ROWS
    ids = rng.integers(0, 30_522, (rows, 128), np.int32)
    columns = {"input_ids": ids, "attention_mask": np.ones_like(ids, np.int8), "label": rng.integers(0, 2, rows)}
    datasets.Dataset.from_dict({"id": np.arange(rows), **columns}).save_to_disk(folder)


WRITERS = {
    "tabular": tabular,
    "gzip": partial(tabular, compression="GZIP"),
    "tenfold": partial(tabular, rows=10 * data.TABULAR_ROWS),
    "tenfold-sources": lambda folder: tenfold_data.write_all(folder, documents()),
    "remote": partial(tabular, shards=64),
    "shuffled-keys": shuffled_keys,
    "text": text,
    "labelled-text": partial(text, labelled=True),
    "jpegs": jpegs,
    "images": images,
    "csv": csv,
    "bert": partial(ports.write_bert, tf, rows=data.BERT_ROWS, shards=data.SHARDS),
    "reviews": partial(ports.write_reviews, rows=data.REVIEW_ROWS, shards=data.SHARDS),
    "ratings": partial(ports.write_ratings, rows=data.RATING_ROWS, shards=data.SHARDS),
    "tar": tar,
    "jsonl": jsonl,
    "tokens": tokens,
    "examples": tokenized_examples,
    "pretrain": corpus.pretrain,
    "pretrain-states": partitions.write_states,
    "rank-shards": corpus.rank_shards,
    "jpeg-shards": corpus.jpeg_shards,
}


def main(name):
    draft = BUILD / "data" / f"{name}.partial"
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    WRITERS[name](draft)
    draft.rename(draft.with_name(name))


if __name__ == "__main__":
    main(*sys.argv[1:])
