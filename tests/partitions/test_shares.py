"""Each source is cut into shares that hold each element once, whatever the format, count, ranks and restarts."""

import gzip
import json
import random
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import feedline as fl
from feedline import Dataset
from feedline.formats import cutting, indexing
from tests.formats.test_conformance import FORMATS
from tests.support import ints

NAMES = [*FORMATS, "tfrecord.gz", "json lines.gz", "tar.gz"]


def write(folder, name, counts, padding=0):
    file_format, encode = FORMATS[name.removesuffix(".gz")]
    first, noise = 0, random.Random(0)
    for number, count in enumerate(counts):
        content = encode([f"n{first + k:06d}n {noise.randbytes(padding).hex()}" for k in range(count)])
        (folder / f"{number:03d}.data").write_bytes(gzip.compress(content, 1) if name.endswith(".gz") else content)
        first += count
    return lambda: fl.FileDataset(str(folder / "*.data"), file_format)


def number_in(element):
    text = str(element)
    return int(text[text.index("n0") + 1 :][:6])


def shares(ds, count):
    return [[number_in(row) for row in ds.partition(count).distribute(rank, count)] for rank in range(count)]


@pytest.fixture
def by_bytes(monkeypatch):
    """Small files are cut as large ones are."""
    monkeypatch.setattr(cutting, "_COUNTED_BYTES", 0)
    monkeypatch.setattr(cutting, "_SMALLEST_BLOCK", 600)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("counts", [[2400], [900, 300, 1200], [300] * 8])
def test_shares_are_whole_and_nearly_equal(tmp_path, by_bytes, name, counts):
    found = shares(write(tmp_path, name, counts, 30)(), 8)
    assert sorted(number for share in found for number in share) == list(range(2400))
    assert all(abs(len(share) - 300) <= 15 for share in found)


@pytest.mark.parametrize("name", ["tar.gz", "csv"])
def test_a_little_data_is_cut_exactly(tmp_path, name):
    found = shares(write(tmp_path, name, [1, 13, 6])(), 5)
    assert found == [list(range(first, first + 4)) for first in range(0, 20, 4)]


@pytest.mark.parametrize("name", ["tfrecord", "text", "json lines", "parquet", "tfrecord.gz"])
def test_the_cut_needs_no_index_and_is_the_same_with_one(tmp_path, by_bytes, monkeypatch, name):
    build = write(tmp_path, name, [500, 130])
    with monkeypatch.context() as patch:
        patch.setattr(indexing, "build", lambda *_: pytest.fail("It read a whole file."))
        before = shares(build(), 6)
    assert len(build()) == 630
    assert shares(build(), 6) == before


@settings(max_examples=40)
@given(
    st.sampled_from(NAMES),
    st.lists(st.integers(1, 60), min_size=1, max_size=5),
    st.integers(1, 9),
    st.booleans(),
    st.lists(st.tuples(st.integers(1, 9), st.integers(0, 25)), max_size=3),
    st.booleans(),
)
def test_every_element_comes_once_over_restarts_on_any_ranks(
    tmp_path_factory, name, counts, count, blocks, restarts, counted
):
    files, seen, state = write(tmp_path_factory.mktemp("data"), name, counts, 8), [], None

    def build(rank, world):
        rows = files().shuffle(20, seed=1, blocks=blocks).map(number_in).filter(lambda number: number % 7 != 3)
        return rows.partition(count).distribute(rank, world).batch(2)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cutting, "_COUNTED_BYTES", 1 << 20 if counted else 0)
        patch.setattr(cutting, "_SMALLEST_BLOCK", 300)
        for world, steps in [*restarts, (2, None)]:
            states = []
            for rank in range(world := min(world, count)):
                with build(rank, world).iterate(state=state) as batches:
                    seen += [int(number) for batch in islice(batches, steps) for number in batch]
                    states.append(batches.state_dict())
            state = json.loads(json.dumps(fl.merge_states(states)))
    assert sorted(seen) == [number for number in range(sum(counts)) if number % 7 != 3]


@pytest.mark.parametrize("name", ["tfrecord", "tar.gz", "parquet"])
def test_each_repetition_holds_each_element_once_in_another_order(tmp_path, by_bytes, name):
    ds = write(tmp_path, name, [40] * 6, 8)().shuffle(8, seed=0, blocks=True).map(number_in)
    assert Counter(ints(ds.repeat(3).partition(4))) == dict.fromkeys(range(240), 3)
    first_share = ds.partition(3).distribute(0, 3)
    assert len({frozenset(ints(first_share)) for _ in range(4)}) > 1


@pytest.mark.parametrize("name, files", [("tfrecord.gz", 40), ("tar", 40), ("text", 1), ("parquet", 2)])
@pytest.mark.parametrize("count", [None, 4])
def test_blocks_mix_shards_that_are_sorted_by_class(tmp_path, by_bytes, name, files, count):
    """Of 20 classes, a batch of 64 from a full shuffle has 19.2 on average, and one through this buffer alone 3."""
    ds = write(tmp_path, name, [4000 // files] * files)().shuffle(128, seed=0, blocks=True)
    ds = ds.map(lambda row: number_in(row) // 200)
    batches = [batch for _ in range(3) for batch in (ds.partition(count) if count else ds).batch(64)]
    assert np.mean([len(set(batch)) for batch in batches]) > 9
    # No class is always early or late.
    order = np.concatenate(batches)
    assert abs(np.corrcoef(order, np.tile(np.arange(4000), 3))[0, 1]) < 0.3


def test_a_dataset_of_paths_is_cut_within_its_files(tmp_path, by_bytes):
    write(tmp_path, "text", [400, 200])
    listed = Dataset.list_files(str(tmp_path / "*.data"), seed=0)
    for ds in fl.TextLineDataset(listed), listed.interleave(fl.TextLineDataset, 2):
        found = shares(ds, 5)
        assert sorted(number for share in found for number in share) == list(range(600))
        assert all(abs(len(share) - 120) <= 6 for share in found)
    endless = fl.TextLineDataset(listed.repeat()).partition(6).take(600)
    assert len({number_in(row) for row in endless}) > 590


@pytest.mark.parametrize("name", ["text", "tar.gz", "table"])
def test_a_source_with_fewer_elements_than_partitions_keeps_its_weight(tmp_path, name):
    few = Dataset.range(3) if name == "table" else write(tmp_path, name, [3])().map(number_in)
    assert Counter(ints(few.repeat().partition(8).take(240))) == {0: 80, 1: 80, 2: 80}
    mixed = Dataset.sample_from_datasets([few.repeat(), Dataset.range(10, 99).repeat()], seed=0).partition(8)
    assert 0.45 < np.mean(np.array(ints(mixed.take(2000))) < 3) < 0.55


def test_a_bad_element_is_skipped_or_raised_once(tmp_path, by_bytes, caplog):
    lines = [b'{"x": %d}\n' % number if number % 100 != 50 else b"{broken\n" for number in range(400)]
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(b"".join(lines)))
    ds = fl.JsonDataset(tmp_path / "a.jsonl.gz")
    for skipping in ds.ignore_errors().partition(5), ds.partition(5, executor="process").ignore_errors():
        caplog.clear()
        assert sorted(row["x"] for row in skipping) == [number for number in range(400) if number % 100 != 50]
        assert "skipped 4 elements" in caplog.text
    for strict in ds.partition(5), ds.ignore_errors(max_errors=3).partition(5):
        with pytest.raises(ValueError, match=r"a\.jsonl\.gz"):
            list(strict)
