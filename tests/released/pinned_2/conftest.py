from contextlib import suppress

import pytest

from tests.released.pinned.stored import working_in
from tests.released.pinned_2.stored import VERSION_2, copy_files


@pytest.fixture(scope="session", autouse=True)
def pandas_is_loaded():
    """pyarrow imports pandas if it can. That import reads pyarrow's version, which some tests replace."""
    with suppress(ImportError):
        import pandas  # noqa: F401


@pytest.fixture(scope="session")
def files_copy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released-2")
    copy_files(VERSION_2, folder)
    return folder


@pytest.fixture
def beside_the_files(files_copy, tmp_path):
    """For tests that change none of them."""
    for name in "files", "data":
        (tmp_path / name).symlink_to(files_copy / name)
    with working_in(tmp_path):
        yield


@pytest.fixture
def own_files(tmp_path):
    copy_files(VERSION_2, tmp_path)
    with working_in(tmp_path):
        yield
