import pytest

from tests.released.pinned.stored import VERSION_1, copy_data, working_in


@pytest.fixture(scope="session")
def data_copy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    copy_data(VERSION_1, folder)
    return folder / "data"


@pytest.fixture(autouse=True)
def beside_the_data(data_copy, tmp_path):
    (tmp_path / "data").symlink_to(data_copy)
    with working_in(tmp_path):
        yield
