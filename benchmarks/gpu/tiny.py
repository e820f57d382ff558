"""The same contestants on tiny data, which needs no download and none of the packages that only `make bench` has."""

import shutil
from pathlib import Path

import numpy as np

from benchmarks import BUILD, ROOT, data, timing
from benchmarks.gpu import training
from benchmarks.workloads import pretrain

FOLDER = BUILD / "tiny"
LOADERS = "resident", "feedline", "dataloader-pillow"


def shrink():
    """For the rest of this process."""
    data.BUILD, data.TOKENIZER = FOLDER, str(FOLDER / "tokenizer")
    data.IMAGE_ROWS, data.DOCUMENT_ROWS = 128, 64
    training.BATCH, training.WIDTH = 4, 16  # With a width of 4, the CPU convolutions of torch 2.13 crash.
    training.WARM_UP_SECONDS = training.ROUND_SECONDS = timing.SHORTEST_RUN = pretrain.SHORTEST_RUN = 0.2


def write_images(jpegs, records):
    from PIL import Image

    import feedline as fl

    rng = np.random.default_rng(0)
    for number in range(data.IMAGE_ROWS):
        Image.fromarray(rng.integers(0, 256, (48, 64, 3), np.uint8)).save(jpegs / f"{number:04}.jpg")
    rows = ({"image": Path(path).read_bytes(), "label": number} for number, path in enumerate(data.files("jpegs")))
    fl.io.write_tfrecords(rows, records / "images.tfrecord", num_shards=data.SHARDS)


def write_tokenizer():
    """Of gpt2's kind, with a small vocabulary that it learns from the manual."""
    from tokenizers import ByteLevelBPETokenizer
    from transformers import PreTrainedTokenizerFast

    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train(sorted(map(str, (ROOT / "docs").glob("*.md"))), vocab_size=2000, show_progress=False)
    tokenizer.save(path := str(FOLDER / "tokenizer.json"))
    PreTrainedTokenizerFast(tokenizer_file=path).save_pretrained(data.TOKENIZER)


def write():
    from benchmarks import corpus

    shrink()
    shutil.rmtree(FOLDER, ignore_errors=True)
    jpegs, records, documents = folders = [FOLDER / "data" / name for name in ("jpegs", "images", "pretrain")]
    for folder in folders:
        folder.mkdir(parents=True)
    write_images(jpegs, records)
    write_tokenizer()
    corpus.pretrain(documents)


def shrunk(original):
    shrink()
    return timing.CONTESTANTS[original]()


for _workload, _library in ("images", "feedline"), ("pretrain", "feedline"), *(("training", name) for name in LOADERS):
    timing.contestant(_workload, f"{_library}-tiny", original=(_workload, _library))(shrunk)
