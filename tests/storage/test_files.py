import json
import os
from pathlib import Path

import numpy as np
import pytest

from feedline.storage import files
from feedline.storage.patterns import expand
from feedline.storage.publishing import Draft, publishing


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def touch(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(name)
    return list(names)


@pytest.mark.parametrize(
    "pattern, names",
    [
        ("*.rec", ["a.rec", "b.rec", "c.rec"]),
        ("**/?.rec", ["a.rec", "deep/er/b.rec"]),
        ("t@2", ["t-00000-of-00002", "t-00001-of-00002"]),
        ("t@1.rec.gz", ["t-00000-of-00001.rec.gz"]),
        ("t{008..010}.tar", ["t008.tar", "t009.tar", "t010.tar"]),
        ("{9..10}-{0..1}", ["9-0", "9-1", "10-0", "10-1"]),
        ("{0..1}/*", ["0/a", "0/b", "1/a"]),
    ],
)
def test_patterns(pattern, names):
    touch(*reversed(names))
    os.mkdir("folder.rec")
    assert expand(pattern) == names


@pytest.mark.parametrize("name", ["a[1]", "a*", "a@2", "a{0..1}", "a@0", "a@99999999999"])
def test_an_existing_file_wins_over_a_pattern(name):
    touch(name, "a1", "a0", "a-00000-of-00002", "a-00001-of-00002")
    assert expand(name) == [name]


def test_kinds_of_argument(folder):
    touch("a", "b")
    for given in Path("a"), b"a", np.array("a"), np.array([b"a"], object), iter(["a"]):
        assert expand(given) == ["a"]
    assert expand(["b", Path("a"), "b", f"file://{folder}/a"]) == ["b", "a", "b", f"{folder}/a"]
    with pytest.raises(TypeError, match="file name"):
        expand(3)


@pytest.mark.parametrize(
    "pattern, kind, message",
    [
        ("data/*.tfrecords", FileNotFoundError, r"No file matches.*holds 't-00000-of-00002'"),
        ("dada/*", FileNotFoundError, "dada.*cannot be listed"),
        ("data/t", FileNotFoundError, "There is no file 'data/t'"),
        ("data/t@2", FileNotFoundError, r"shard of 'data/t@2' is missing.*t-00001-of-00002.*glob"),
        ("data", IsADirectoryError, r"use a glob such as 'data/\*'"),
        ("t@0", ValueError, "1 to 1,000,000 shards"),
        ("t{5..1}", ValueError, "rising order"),
        ("t{0..99999999999}", ValueError, "1 to 1,000,000 shards"),
    ],
)
def test_mistakes_say_what_to_do(pattern, kind, message):
    touch("data/t-00000-of-00002")
    with pytest.raises(kind, match=message):
        expand(pattern)


def test_stat_is_plain_json():
    touch("abc")
    os.utime("abc", ns=(1, 12345))
    assert json.dumps(files.stat_all(["abc"])) == "[[3, 12345]]"


def test_read_file():
    touch("abc")
    for name in "abc", b"abc", Path("abc"), np.array(b"abc", object), np.str_("abc"):
        assert files.read_file(name) == b"abc"
    with pytest.raises(FileNotFoundError, match="holds 'abc'"):
        files.read_file("abd")


def test_publishing_is_hidden_from_globs_and_follows_links():
    touch("real")
    os.symlink("real", "link")
    with publishing("link") as file:
        file.write(b"new")
        file.flush()
        assert (expand("*"), files.read_file("link")) == (["link", "real"], b"real")
    assert (files.read_file("real"), sorted(os.listdir())) == (b"new", ["link", "real"])


def test_publishing_makes_folders_and_leaves_no_file_after_an_error():
    with pytest.raises(KeyError), publishing("new/file"):
        raise KeyError
    assert os.listdir("new") == []
    with pytest.raises(IsADirectoryError):
        Draft("new")


def test_the_cache_folder(monkeypatch, private_cache_folder):
    assert files.user_cache_folder() == private_cache_folder
    monkeypatch.delenv("FEEDLINE_CACHE_DIR")
    assert files.user_cache_folder().name == "feedline"
