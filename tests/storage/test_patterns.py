from pathlib import Path

import fsspec
import pytest

from feedline.storage.patterns import expand

NAMES = ["set [v2]/0.txt", "set [v2]/1.txt", "set [v2]/^.txt", "set [v2]/in [a]/2.txt", "set 2/0.txt", "set 2/0.csv"]
NAMES += ["top [1]-a.txt"]
CASES = {
    "set [v2]/*.txt": NAMES[:3],
    "set [[]v2]/*.txt": NAMES[:3],
    "set [2v]/*.txt": ["set 2/0.txt"],
    "set [v2]/*.csv": ["set 2/0.csv"],
    "set [v2]/[01].txt": NAMES[:2],
    "set [v2]/[^0].txt": NAMES[1:3],
    "set [v2]/[!0].txt": NAMES[1:3],
    "set [v2]/[0^].txt": [NAMES[0], NAMES[2]],
    "*/in [a]/*": [NAMES[3]],
    "set [v2]/**/2.txt": [NAMES[3]],
    "set [v2]/{0..1}.txt": NAMES[:2],
    "top [1]-*": ["top [1]-a.txt"],
}


@pytest.mark.parametrize("pattern, names", CASES.items())
def test_brackets_in_local_patterns(tmp_path, pattern, names):
    for name in NAMES:
        Path(tmp_path, name).parent.mkdir(exist_ok=True)
        Path(tmp_path, name).touch()
    assert expand(f"{tmp_path}/{pattern}") == [f"{tmp_path}/{name}" for name in names]


@pytest.mark.parametrize("pattern, names", CASES.items())
def test_brackets_in_remote_patterns(tmp_path, pattern, names):
    store = fsspec.filesystem("memory")
    for name in NAMES:
        store.pipe_file(f"/{tmp_path.name}/{name}", b"")
    found = expand(f"memory://{tmp_path.name}/{pattern}")
    store.rm(f"/{tmp_path.name}", recursive=True)
    assert [url.partition(f"{tmp_path.name}/")[2] for url in found] == names


def test_a_folder_with_brackets_is_named_as_a_folder(tmp_path):
    (tmp_path / "set [v2]").mkdir()
    with pytest.raises(IsADirectoryError, match="use a glob"):
        expand(tmp_path / "set [v2]")
