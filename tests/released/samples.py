"""What the stored samples hold. `python -m tests.released.samples FOLDER` writes those of the current formats.

A stored sample is never changed. A new format version gets a new folder.
"""

import json
import os
import sys
import tempfile
from collections import OrderedDict, namedtuple
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from unittest.mock import patch

import numpy as np

import feedline as fl
from tests.conformance.cases import SOURCES, STAGES, Knobs, build
from tests.released.values import plain

# The sizes of these files, which a state records, depend on the library that writes them.
CHECKPOINTED = [name for name in (*STAGES, *SOURCES) if name not in ("ParquetDataset", "TFRecordDataset GZIP")]
RECORDS = [b"%d" % number * number for number in range(20)]
VALUES = [
    None,
    True,
    -3,
    2**70,
    2.5,
    1j,
    b"a\0",
    "é",
    bytearray(b"b"),
    [1, "two"],
    np.float16(1),
    np.arange(6, dtype=">i4").reshape(2, 3),
    np.arange(2, dtype=">i4").reshape(1, 2),
    np.array(["2000-01-01"], "M8[D]"),
    np.array([(1, 2.0)], [("a", "u1"), ("b", "<f4")]),
    np.array([b"x", b""], object),
    fl.Ragged(np.arange(3), [0, 0, 3]),
    {"a": (1, np.ones(2)), 2: OrderedDict(b=None)},
    namedtuple("Pair", "left right")(1, 2),
]


def cached(folder):
    """It has no function of the user's, because bytecode differs between versions of Python."""
    rows = fl.Dataset.from_tensor_slices({"x": np.arange(40), "s": [b"%d" % number for number in range(40)]})
    return rows.skip(2).shuffle(9, seed=0, reshuffle_each_iteration=False).batch(3).cache(folder, version="one")


@contextmanager
def at_a_fixed_place(path):
    """An index is keyed by its file's real path and time."""
    os.utime(path, (1e9, 1e9))
    real = os.path.realpath
    with patch("os.path.realpath", lambda name: "/data/records" if name == str(path) else real(name)):
        yield fl.TFRecordDataset(str(path))


def write(folder):
    folder.mkdir()
    lines = []
    for name in CHECKPOINTED:
        with tempfile.TemporaryDirectory() as scratch, iter(build(name, Knobs(Path(scratch)))) as elements:
            list(islice(elements, 2))
            lines.append(json.dumps({"name": name, "state": elements.state_dict(), "rest": plain(list(elements))}))
    (folder / "checkpoints.jsonl").write_text("\n".join(lines) + "\n")
    os.environ["FEEDLINE_CACHE_DIR"] = str(folder)
    with at_a_fixed_place(*fl.io.write_tfrecords(RECORDS, folder / "records.tfrecord")) as ds:
        len(ds)
    list(cached(folder / "cache"))
    fl.Dataset.range(len(VALUES)).map(VALUES.__getitem__).save(folder / "saved")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
