"""Which part an element is in never depends on the partition that reads it."""

from itertools import product

import numpy as np
import pytest

import feedline as fl

SOURCES = {
    "arrays": lambda folder: fl.Dataset.from_tensor_slices({"n": np.arange(600), "user": np.arange(600) % 97}),
    "files": lambda folder: fl.JsonDataset(folder / "*.jsonl"),
}


@pytest.mark.parametrize("count", [1, 5])
@pytest.mark.parametrize(("source", "key"), [("arrays", None), *product(SOURCES, ["user", "a function"])])
def test_a_split_has_the_same_parts_with_partitions_as_without(tmp_path, source, key, count):
    for file in range(3):
        lines = (f'{{"n": {n}, "user": {n % 97}}}\n' for n in range(200 * file, 200 * file + 200))
        (tmp_path / f"{file}.jsonl").write_text("".join(lines))
    whole = SOURCES[source](tmp_path)
    parts = whole.split([0.8, 0.2], key=(lambda row: row["user"]) if key == "a function" else key)
    for part in parts:
        expected = sorted(row["n"] for row in part)
        divided = part.shuffle(20, seed=1, blocks=source == "files").partition(count)
        assert 0 < len(expected) < 600
        assert [sorted(row["n"] for row in divided) for _ in range(2)] == [expected] * 2


def test_a_key_that_is_no_field_says_what_to_pass():
    with pytest.raises(KeyError, match="pass a function"):
        list(fl.Dataset.from_tensors({"a": 1, "b": 2}).split([0.5, 0.5], key=("a", "b"))[0])
