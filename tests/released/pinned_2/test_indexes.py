"""A stored index or schema is used, and is not built again. If one fails, mend the code and not the sample.

Whatever is built is written to the cache folder, so a folder that stays as it was shows that nothing was.
"""

import os
import shutil

import pytest

from tests.released.pinned_2.files import BESIDE, INDEXED, WITH_SCHEMAS
from tests.released.pinned_2.stored import TIME, VERSION_2, at_a_fixed_place, snapshot
from tests.released.values import plain


@pytest.fixture
def user_cache(private_cache_folder, monkeypatch):
    """What this process remembers would hide whether the files are read."""
    monkeypatch.setattr("feedline.storage.index._summaries", {})
    monkeypatch.setattr("feedline.formats.csv.schema_cache._remembered", {})
    monkeypatch.setattr("pyarrow.__version__", "pinned")  # The key of a Parquet schema holds it.
    return shutil.copytree(VERSION_2 / "user-cache", private_cache_folder, dirs_exist_ok=True)


def without_urls(elements):
    rows = plain(list(elements))
    return [{k: v for k, v in row.items() if k != "__url__"} if isinstance(row, dict) else row for row in rows]


def assert_whole(ds, stored):
    assert len(ds) == len(stored.elements)
    elements = [ds[number] for number in range(len(ds))] if stored.has_offsets else ds
    assert without_urls(elements) == stored.elements


@pytest.mark.parametrize("name", INDEXED)
def test_an_index_in_the_cache_folder_is_used(name, beside_the_files, user_cache, tmp_path):
    before = snapshot(user_cache)
    with at_a_fixed_place(tmp_path):
        assert_whole(INDEXED[name].read(), INDEXED[name])
    assert snapshot(user_cache) == before


@pytest.mark.parametrize("name", BESIDE)
def test_an_index_beside_its_file_is_used_wherever_they_lie(name, private_cache_folder, tmp_path):
    stored, folder = INDEXED[name], shutil.copytree(VERSION_2 / "beside", tmp_path / "copy")
    path = shutil.copy(VERSION_2 / "files" / stored.file, folder)
    os.utime(path, ns=(TIME, TIME))
    before = snapshot(folder)
    assert_whole(stored.read(folder), stored)
    assert (snapshot(folder), snapshot(private_cache_folder)) == (before, {})

    os.utime(path)  # Now it is stale, and the new one shows.
    assert_whole(stored.read(folder), stored)
    assert snapshot(private_cache_folder)


@pytest.mark.parametrize("name", WITH_SCHEMAS)
def test_a_schema_is_used(name, beside_the_files, user_cache, tmp_path):
    stored, before = WITH_SCHEMAS[name], snapshot(user_cache)
    with at_a_fixed_place(tmp_path):
        elements = plain(list(stored.read()))
    assert repr(elements) == repr(stored.elements)  # The types count too.
    assert snapshot(user_cache) == before
