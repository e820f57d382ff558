"""A stored cache is found, and none of it is computed again. If one fails, mend the code and not the sample."""

import os
import shutil

import pytest

import feedline as fl
from tests.released.pinned_2.cached import cached
from tests.released.pinned_2.stored import VERSION_2, records, snapshot
from tests.released.values import digest

CACHES = {saved["name"]: saved for saved in records("caches")}


def copy_of(name, tmp_path):
    return shutil.copytree(VERSION_2 / "caches" / name, tmp_path / "cache")


def run(ds):
    """The digest of a pass, and how many of its elements were served and how many computed."""
    with iter(ds) as iterator:
        elements = digest(iterator)
        counts = iterator.report().stages[-1].counts
    return elements, counts.get("hits", 0), counts.get("misses", 0)


@pytest.mark.parametrize("name", CACHES)
def test_a_cache_serves_all_that_it_holds(name, beside_the_files, tmp_path):
    saved, folder = CACHES[name], copy_of(name, tmp_path)
    total, stored, before = int(saved["all"].partition(":")[0]), saved["stored"], snapshot(folder)
    assert run(cached(name, folder)) == (saved["all"], stored, total - stored)
    if stored < total:  # What was added must join the old part.
        assert run(cached(name, folder)) == (saved["all"], total, 0)
    else:
        assert snapshot(folder) == before


@pytest.mark.parametrize("name", ["shuffled", "rank", "split", "json"])
def test_an_edit_of_the_pipeline_supersedes_its_entry(name, beside_the_files, tmp_path):
    folder = copy_of(name, tmp_path)
    (old,) = folder.iterdir()
    list(cached(name, folder, version="two"))
    (new,) = folder.iterdir()
    assert new != old


def test_a_cache_knows_what_its_function_read(own_files, tmp_path):
    saved = CACHES["reads-and-skips"]
    os.utime("files/words.txt")
    assert run(cached(saved["name"], copy_of(saved["name"], tmp_path))) == (saved["all"], 0, saved["stored"])


def test_the_parts_that_ranks_saved_load_as_one():
    assert list(fl.Dataset.load(VERSION_2 / "saved" / "ranks")) == [n for rank in range(3) for n in range(rank, 20, 3)]


def test_a_missing_part_is_noticed(tmp_path):
    folder = shutil.copytree(VERSION_2 / "saved" / "ranks", tmp_path / "saved")
    shutil.rmtree(folder / "part-00001-of-00003")
    with pytest.raises(FileNotFoundError, match="2 of the 3 parts"):
        fl.Dataset.load(folder)


def test_a_shard_loads_alone():
    assert list(fl.Dataset.load(VERSION_2 / "saved" / "shard")) == [1, 5, 9, 13, 17]
