"""What a release has stored opens in every later one. If one of these fails, mend the code and not the sample."""

import json
import shutil
from pathlib import Path

import pytest

import feedline as fl
from feedline.testing import assert_same
from tests.conformance.cases import Knobs, build
from tests.released import samples
from tests.released.values import plain

VERSION_1 = Path(__file__).parent / "version-1"
CHECKPOINTS = list(map(json.loads, (VERSION_1 / "checkpoints.jsonl").read_text().splitlines()))


@pytest.fixture
def stored(tmp_path):
    return Path(shutil.copytree(VERSION_1, tmp_path / "stored"))


@pytest.mark.parametrize("saved", CHECKPOINTS, ids=lambda saved: saved["name"])
def test_a_checkpoint_resumes(saved, tmp_path):
    assert plain(list(build(saved["name"], Knobs(tmp_path)).iterate(state=saved["state"]))) == saved["rest"]


def test_an_index_is_used_and_not_built_again(stored, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(stored))
    (index,) = (stored / "index").iterdir()
    before = index.stat().st_ino, index.read_bytes()
    with samples.at_a_fixed_place(stored / "records.tfrecord") as ds:
        assert [ds[number] for number in range(len(ds))] == samples.RECORDS
    assert [(path.stat().st_ino, path.read_bytes()) for path in index.parent.iterdir()] == [before]


def test_an_index_spares_a_scan_of_the_data(stored, monkeypatch):
    path = stored / "records.tfrecord"
    with path.open("r+b") as file:  # No scan can get past the second record's header now.
        file.seek(16)
        file.write(b"\xff" * 12)
    with pytest.raises(fl.DataLossError), samples.at_a_fixed_place(path) as ds:
        len(ds)
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(stored))
    with samples.at_a_fixed_place(path) as ds:
        assert [ds[number] for number in range(2, len(ds))] == samples.RECORDS[2:]


def test_a_cache_is_served_whole(stored):
    elements = iter(samples.cached(stored / "cache"))
    assert_same(list(elements), list(samples.cached("")))
    counts = elements.report().stages[-1].counts
    assert (counts["hits"], counts.get("misses")) == (13, None)


def test_a_saved_dataset_loads(stored):
    *values, pair = fl.Dataset.load(stored / "saved")
    assert_same(values, samples.VALUES[:-1])
    assert pair._asdict() == {"left": 1, "right": 2}
