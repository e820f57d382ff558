"""Where each data set is and what it holds. `benchmarks.generate` writes it on first use."""

import os
import subprocess
import sys
from functools import cache

import numpy as np

from benchmarks import BUILD, ROOT

SHARDS = 8
TABULAR_ROWS = 200_000
TEXT_ROWS = 100_000
ARRAY_ROWS = 60_000
IMAGE_ROWS = 2048
TAR_ROWS = 20_000
DOCUMENT_ROWS = 40_000
TOKENIZER = "openai-community/gpt2"
FLOATS = [f"f{number}" for number in range(13)]
INTEGERS = ["id", *(f"c{number}" for number in range(26))]


def folder(name):
    path = BUILD / "data" / name
    if not path.exists():
        # In a process of its own, to keep TensorFlow out of the contestant's memory.
        subprocess.run([sys.executable, "-m", "benchmarks.generate", name], cwd=ROOT, check=True)
    return path


def files(name):
    return sorted(map(str, folder(name).iterdir()))


@cache
def gpt2():
    """Its fast tokenizer, which is downloaded once, to the cache folder."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from transformers import AutoTokenizer

    try:
        return AutoTokenizer.from_pretrained(TOKENIZER, local_files_only=True)
    except OSError:
        return AutoTokenizer.from_pretrained(TOKENIZER)


def tabular_columns(rows=TABULAR_ROWS):
    rng = np.random.default_rng(0)
    columns = {name: rng.standard_normal(rows, np.float32) for name in FLOATS}
    return columns | {name: rng.integers(0, 1_000_000, rows) for name in INTEGERS} | {"id": np.arange(rows)}


def tabular_spec(io):
    """`io` is `fl.io` or `tf.io`."""
    return {name: io.FixedLenFeature([], "float32" if name in FLOATS else "int64") for name in FLOATS + INTEGERS}


def arrays():
    return np.random.default_rng(0).integers(0, 256, (ARRAY_ROWS, 28, 28), np.uint8), np.arange(ARRAY_ROWS)
