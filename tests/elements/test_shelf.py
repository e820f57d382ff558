import pickle

import numpy as np
import pytest

from feedline.elements.chunk import Columns, Rows
from feedline.elements.ragged import Ragged, splits_of
from feedline.elements.sequences import Sequences
from feedline.elements.shelf import Shelf
from feedline.testing import assert_same


def chunk_of(kind, rng):
    lengths = rng.integers(0, 5, rng.integers(1, 60))
    tree = rng.random((len(lengths), 2)), Ragged(rng.random(lengths.sum()), splits_of(lengths))
    columns = Columns(tree, len(lengths))
    return {"columns": columns, "plain": Sequences(columns, (False, True)), "rows": Rows(columns.rows())}[kind]


@pytest.mark.parametrize("kinds", [["columns"], ["plain"], ["rows"], ["columns", "plain", "rows"]])
def test_it_gives_elements_back_and_keeps_little_else(kinds):
    rng, shelf, held = np.random.default_rng(0), Shelf(), {}
    for _ in range(100):
        chunk = chunk_of(rng.choice(kinds), rng)
        held.update(zip(shelf.add(chunk).tolist(), chunk.rows()))
        taken = rng.permutation(list(held))[: max(len(held) - 40, 1)]
        picks, expected = shelf.pop(taken), [held.pop(handle) for handle in taken.tolist()]
        for found in picks.rows(), pickle.loads(pickle.dumps(picks)).rows():
            assert_same(found, expected)
            assert [type(row[1]) for row in found] == [type(row[1]) for row in expected]
        assert sum(map(len, picks.chunks)) <= 4 * 41 + len(chunk)
