"""The mask of `remainder="pad"` counts each example once."""

import pytest

from feedline import Dataset

ROWS = Dataset.from_sequence([{"x": float(n), "seconds": 1.0} for n in range(23)])
BATCHED = {
    "batch": ROWS.batch(5),
    "by tokens": ROWS.batch_by_tokens("seconds", 5),
    "then a map": ROWS.batch(5).map(lambda batch: batch | {"name": "a"}).prefetch(1),
    "unbatched again": ROWS.batch(5).unbatch(),
}


@pytest.mark.parametrize("name", BATCHED)
def test_batches_that_are_dealt_have_a_flag_for_each_row(name):
    ranks = [BATCHED[name].distribute(rank, 2, remainder="pad") for rank in range(2)]
    if name == "unbatched again":
        ranks = [ds.batch(4) for ds in ranks]
    assert len(ranks[0].element_spec["mask"].shape) == 1
    assert sum(batch["mask"].sum() for ds in ranks for batch in ds) == 23
    assert sorted(x for ds in ranks for batch in ds for x in batch["x"][batch["mask"]]) == list(range(23))


@pytest.mark.interop
def test_a_loader_refuses_batches_that_have_lost_the_mask():
    def first(function):
        return next(iter(ROWS.distribute(0, 2, remainder="pad").map(function).batch(4).to_torch()))

    for losing in lambda row: {"x": row["x"]}, lambda row: (row["x"], row["seconds"]):
        with pytest.raises(ValueError, match="lost that key"):
            first(losing)
    assert first(lambda row: row | {"x": 0})["mask"].all()
    assert first(lambda row: (row["x"], float(row["mask"])))[1].tolist() == [1] * 4
