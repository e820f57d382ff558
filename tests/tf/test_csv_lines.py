"""A batch of lines is split by a kernel, and must give what each line alone does."""

import random

import numpy as np

import feedline.tf as tf

CELLS = [
    "",
    "0",
    "7",
    "-12",
    "+3",
    " 4",
    "1.5",
    "-1",
    "1e3",
    "1e",
    ".",
    "-",
    "nan",
    "inf",
    "0x1",
    "2147483648",
    "a",
    "\0",
]
CELLS += ["9" * 20, '"5"', "é", "0.1", "16777217"]
DEFAULTS = [[1], [0.5], ["x"], [np.int64(2)], [np.float64(0)], tf.int32, tf.float32, tf.string]


def decoded(records, defaults, delimiter):
    try:
        return [np.asarray(column) for column in tf.io.decode_csv(records, defaults, delimiter)]
    except ValueError:
        return None


def test_a_batch_gives_what_its_lines_do():
    rng, sound = random.Random(0), 0
    for _ in range(3000):
        defaults, delimiter = rng.choices(DEFAULTS, k=rng.randint(1, 3)), rng.choice(",,,\t.e")
        width = len(defaults) + rng.choice([0] * 8 + [-1, 1])
        lines = [delimiter.join(rng.choices(CELLS[: rng.choice([4, None])], k=width)) for _ in range(2)]
        together, alone = decoded(lines, defaults, delimiter), [decoded(line, defaults, delimiter) for line in lines]
        assert (together is None) == any(row is None for row in alone), lines
        for column, cells in zip(together, zip(*alone)) if together else ():
            assert (column.dtype, repr(column.tolist())) == (cells[0].dtype, repr([cell.item() for cell in cells]))
            sound += 1
    assert sound > 1000
