"""A rank reads only its own elements where that is cheaper, and the stream is the same either way."""

import gzip
import json
import os
import pickle

import numpy as np
import pytest

import feedline as fl
from feedline import Dataset
from feedline._native.framing import frame
from feedline.engine import keys
from feedline.formats import access
from feedline.iterator import Iterator, Pass
from feedline.persist import checkpoint
from feedline.stages import references
from feedline.testing import assert_same
from tests.formats.test_conformance import FORMATS, WITH_INDEX
from tests.support import ints, unrewritten, until_error

CHAINS = {
    "plain": lambda ds: ds.distribute(1, 3),
    "buffer": lambda ds: ds.shuffle(9, seed=0).distribute(2, 3, remainder="wrap").batch(2),
    "epochs": lambda ds: ds.shuffle(50, seed=0).repeat().skip(3).prefetch(2).distribute(0, 4).take(25),
    "shards": lambda ds: ds.shard(2, 1).distribute(1, 2, remainder="uneven"),
    "function": lambda ds: ds.map(repr, fl.AUTOTUNE).distribute(0, 5),
}


@pytest.fixture
def always(monkeypatch):
    monkeypatch.setattr(references, "_LOCAL_READ_BYTES", 0)


def bytes_read():
    with open("/proc/self/io") as counters:
        return int(counters.read().split()[1])


def by_reference(ds):
    with Pass(ds._stage) as running:
        return any(getattr(stage, "table", None) for stage in running.ctx.run.plan(ds._stage, running.ctx).walk())


def shards(folder, name, counts=(11, 1, 23, 7)):
    file_format, encode = FORMATS[name]
    for number, count in enumerate(counts):
        (folder / f"{number}.data").write_bytes(encode([f"text {number} {k}" for k in range(count)]))
    return str(folder / "*.data"), file_format


@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize("name", WITH_INDEX)
def test_the_stream_and_its_checkpoints_are_those_of_reading_everything(tmp_path, always, name, chain):
    pattern, file_format = shards(tmp_path, name)
    len(fl.FileDataset(pattern, file_format))

    def build():
        return CHAINS[chain](fl.FileDataset(pattern, file_format, num_parallel_reads=2 if chain == "buffer" else None))

    assert by_reference(build())
    expected = list(unrewritten(build()))
    for saved_by_reference in True, False:
        with Iterator(build()._stage, rewrite=saved_by_reference) as elements:
            for step in range(len(expected)):
                assert_same(next(elements), expected[step])
                if step % 4 == 1:
                    stage, state = build()._stage, json.loads(json.dumps(elements.state_dict()))
                    resumed = Iterator(stage, *checkpoint.restore(stage, state), rewrite=not saved_by_reference)
                    assert_same(list(resumed), expected[step + 1 :])
            assert list(elements) == []


@pytest.mark.parametrize("name", ["tfrecord", "tar"])
@pytest.mark.parametrize("listed", [False, True])
def test_large_records_cost_a_rank_little_more_than_its_own(tmp_path, name, listed):
    file_format, encode = FORMATS[name]
    for number in range(4):
        (tmp_path / f"{number}.data").write_bytes(encode([str(k).ljust(40_000) for k in range(64)]))
    pattern, size = str(tmp_path / "*.data"), 4 * os.path.getsize(tmp_path / "0.data")
    ds = fl.FileDataset(Dataset.list_files(pattern, seed=0) if listed else pattern, file_format)
    ds = ds.shuffle(30, seed=0).distribute(3, 16)
    before = bytes_read()
    assert len(list(ds)) == 16
    assert bytes_read() - before < size / 4


def test_small_records_of_few_ranks_are_streamed(tmp_path):
    (path,) = fl.io.write_tfrecords([bytes(100)] * 5000, tmp_path / "data")
    assert len(fl.TFRecordDataset(path)) == 5000
    assert [by_reference(fl.TFRecordDataset(path).distribute(0, world)) for world in (1, 4, 500)] == [0, 0, 1]


def test_files_with_no_index_stream_among_the_others(tmp_path, always):
    parts = [[b"%d-%d" % (number, k) for k in range(20)] for number in range(3)]
    for number, part in enumerate(parts):
        (tmp_path / str(number)).write_bytes(gzip.compress(frame(part)) if number == 1 else frame(part))

    def build():
        return fl.TFRecordDataset(str(tmp_path / "*")).shuffle(15, seed=0).distribute(1, 2)

    assert by_reference(build())
    assert list(build()) == list(unrewritten(build()))
    fl.testing.assert_resumes(build)


def test_a_cut_file_gives_its_sound_records_first_and_ignore_errors_deals_the_same(tmp_path, always):
    records = [b"%d" % number for number in range(20)]
    (tmp_path / "0").write_bytes(frame(records[:10]))
    (tmp_path / "1").write_bytes(frame(records[10:])[:-2])
    ds = fl.TFRecordDataset(str(tmp_path / "*"))
    found, error = until_error(ds.distribute(0, 2))
    assert (found, type(error)) == (records[:18:2], fl.DataLossError)
    assert list(ds.repeat(2).distribute(0, 2, remainder="uneven").ignore_errors()) == (records[:19] * 2)[::2]


def test_parsing_and_padding_follow_the_read(tmp_path, always):
    paths = fl.io.write_tfrecords([{"x": x} for x in range(10)], tmp_path / "data")
    parsed = fl.TFRecordDataset(paths).parse_example({"x": fl.io.FixedLenFeature([], np.int64)})
    ds = parsed.shuffle(4, seed=0).distribute(3, 4, remainder="pad")
    assert by_reference(ds)
    assert_same(list(ds.iterate(epoch=0)), list(unrewritten(ds)))


def test_offsets_of_earlier_files_are_dropped(tmp_path, always, monkeypatch):
    monkeypatch.setattr(access, "_MOST_OFFSETS_HELD", 5)
    pattern, file_format = shards(tmp_path, "text", [30] * 9)
    ds = fl.FileDataset(pattern, file_format).shuffle(70, seed=0).distribute(0, 2)
    assert list(ds.iterate(epoch=0)) == list(unrewritten(ds))


def test_a_rank_computes_only_its_own_indices(monkeypatch):
    computed, permute = [], keys.permute
    monkeypatch.setattr(keys, "permute", lambda *given: computed.append(len(given[1])) or permute(*given))
    ds = Dataset.range(1_000_003).shuffle(seed=0).repeat(2)
    own = ints(ds.distribute(7, 1000).iterate(epoch=0))
    assert sum(computed) < 2 * len(own)
    assert own == np.concatenate(list(ds.batch(1 << 20).iterate(epoch=0)))[7:2_000_000:1000].tolist()


def test_a_task_holds_no_index_and_a_worker_loads_its_own(tmp_path):
    (path := tmp_path / "lines").write_bytes(b"".join(b"%d\n" % number for number in range(200_000)))
    ds = fl.TextLineDataset(path)
    assert ds[199_999] == b"199999"
    assert len(pickle.dumps(ds._table)) < 5000
    shuffled = ds.enumerate().shuffle(seed=0).map(lambda k, line: int(line) - k, 1, executor="process")
    assert set(shuffled.take(300)) == {0}
