import os
from pathlib import Path

import pytest

from feedline.storage.mapping import map_file


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "data"
    path.write_bytes(bytes(range(200)))
    return path


def test_holds_no_descriptor_and_is_unmapped_with_the_last_view(path):
    descriptors = len(os.listdir("/proc/self/fd"))
    with path.open("rb") as file:
        view = map_file(file.fileno(), 200)[10:13]
    assert len(os.listdir("/proc/self/fd")) == descriptors
    path.unlink()
    assert view.tolist() == [10, 11, 12]
    assert str(path) in Path("/proc/self/maps").read_text()
    del view
    assert str(path) not in Path("/proc/self/maps").read_text()


def test_is_read_only_unless_asked(path):
    with path.open("r+b") as file:
        reader, writer = map_file(file.fileno(), 200), map_file(file.fileno(), 200, writable=True)
    with pytest.raises(ValueError, match="WRITEABLE"):
        reader.flags.writeable = True
    writer[0] = 77
    assert reader[0] == path.read_bytes()[0] == 77


def test_limits(path):
    with path.open("rb") as file:
        assert len(map_file(file.fileno(), 0)) == 0
        with pytest.raises(ValueError, match="has 200"):
            map_file(file.fileno(), 201)
        with pytest.raises(PermissionError):
            map_file(file.fileno(), 200, writable=True)
