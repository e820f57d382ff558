"""A stored cache is found, and none of it is computed again. If one fails, mend the code and not the sample."""

import shutil
import sys
import tarfile

import pytest

from tests.released.pinned.cached import NEED_PYTHON_3_11, cached
from tests.released.pinned.stored import VERSION_1, records
from tests.released.values import digest


@pytest.fixture(scope="session")
def caches(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released-caches")
    with tarfile.open(VERSION_1 / "caches.tar.gz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # Python 3.11.3 and earlier lack it.
        archive.extractall(folder)
    return folder / "caches"


def label(saved):
    return f"{saved['name']}: part {saved['part']}: {saved['folder'].partition('-')[2]}"


def run(ds):
    """The digest of a pass, and how many of its elements were served and how many computed."""
    with iter(ds) as iterator:
        elements = digest(iterator)
        stages = iterator.report().stages
    return elements, *(sum(stage.counts.get(count, 0) for stage in stages) for count in ("hits", "misses"))


@pytest.mark.parametrize("saved", records("caches"), ids=label)
def test_a_cache_serves_all_that_it_holds(saved, caches, tmp_path):
    if saved["name"] in NEED_PYTHON_3_11 and sys.version_info[:2] != (3, 11):
        pytest.skip("its key is that of Python 3.11")
    folder = shutil.copytree(caches / saved["folder"], tmp_path / "cache")
    total, stored = int(saved["all"].partition(":")[0]), saved["stored"]
    assert run(cached(saved["name"], saved["part"], folder)) == (saved["all"], stored, total - stored)
    if stored < total:  # What was added must join the old part.
        assert run(cached(saved["name"], saved["part"], folder)) == (saved["all"], total, 0)
