import os
import pickle

import fsspec
import pytest

from feedline.image.listing import list_directory

IMAGES = ["cat/B.JPG", "cat/a.jpeg", "cat/more/c.png", "cat-like/d.webp", "dog [1]/e.gif"]
STRAYS = ["top.jpg", "cat/Thumbs.db", "cat/._a.jpeg", "cat/.thumbs/a.jpg", ".git/x.png", "__MACOSX/cat/a.jpg"]


def fill(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)
    return root


def test_classes_and_files_are_sorted_and_strays_left_out(tmp_path, monkeypatch):
    (fill(tmp_path, STRAYS + IMAGES[::-1]) / "cow").mkdir()
    monkeypatch.chdir(tmp_path)
    files = pickle.loads(pickle.dumps(list_directory(".")))
    monkeypatch.chdir(tmp_path / "cow")
    assert files.class_names == ["cat", "cat-like", "cow", "dog [1]"]
    assert list(files) == list(zip(map(str.encode, IMAGES), [0, 0, 0, 1, 3]))


def test_a_url_lists_as_a_folder_does(tmp_path):
    root = f"memory://{tmp_path.name}"
    fsspec.filesystem("memory").pipe({f"{root}/{name}": name.encode() for name in STRAYS + IMAGES})
    assert list(list_directory(root + "/")) == list(list_directory(fill(tmp_path, IMAGES)))


def test_links_are_followed_but_not_round_a_loop(tmp_path):
    fill(tmp_path, ["store/a.jpg", "root/cat/b.jpg"])
    (tmp_path / "root/dog").symlink_to(tmp_path / "store")
    (tmp_path / "root/cat/loop").symlink_to(tmp_path / "root")
    assert list(list_directory(tmp_path / "root")) == [(b"root/cat/b.jpg", 0), (b"store/a.jpg", 1)]


def test_the_fingerprint_follows_the_files(tmp_path):
    files = list_directory(fill(tmp_path, IMAGES))
    before = files.__feedline_fingerprint__()
    assert list_directory(tmp_path).__feedline_fingerprint__() == before
    os.utime(tmp_path / IMAGES[0], (1, 1))
    assert files.__feedline_fingerprint__() != before


def test_images_of_other_formats_are_not_dropped_silently(tmp_path):
    with pytest.raises(ValueError, match=r"cannot decode 1 .*cat/b\.TIF"):
        list_directory(fill(tmp_path, ["cat/a.jpg", "cat/b.TIF"]))
    assert list(list_directory(tmp_path, [".jpg"])) == [(b"cat/a.jpg", 0)]
    assert len(list_directory(tmp_path, ["JPG", ".tif"])) == 2


def test_a_folder_without_classes_is_explained(tmp_path):
    with pytest.raises(FileNotFoundError, match="folder above the classes"):
        list_directory(fill(tmp_path, ["a.jpg"]))
    with pytest.raises(FileNotFoundError, match="missing"):
        list_directory(tmp_path / "missing")
