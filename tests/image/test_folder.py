import pickle

import pytest

import feedline as fl
from tests.image.pictures import noise, saved


@pytest.fixture
def photos(tmp_path):
    jpeg = saved(noise(40, 50, 3), "JPEG")
    files = {"cat/1.JPG": jpeg, "cat/2.jpg": jpeg[:-200], "dog/1.jpg": saved(noise(30, 30), "PNG"), "dog/notes": b""}
    for name, data in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(data)
    return fl.image.from_directory(tmp_path)


def test_a_folder_has_class_names_and_random_access(photos, tmp_path):
    assert pickle.loads(pickle.dumps(photos)).class_names == ["cat", "dog"]
    assert len(photos) == 3
    assert photos[2] == ((tmp_path / "dog/1.jpg").read_bytes(), 1)


def test_a_cut_image_raises_or_is_skipped(photos, backend):
    def augment(data, label, rng):
        return fl.image.random_flip(fl.image.random_resized_crop(data, (8, 8), rng), rng), label

    augmented = photos.random_map(augment, 2, seed=0)
    with pytest.raises(fl.image.ImageError):
        list(augmented)
    [(images, labels)] = augmented.ignore_errors().batch(4)
    assert images.shape == (2, 8, 8, 3)
    assert labels.tolist() == [0, 1]


def test_labels_follow_the_class_names_given(photos, tmp_path):
    (tmp_path / "empty").mkdir()
    named = fl.image.from_directory(tmp_path, class_names=("dog", "fox", "cat"))
    assert named.class_names == ["dog", "fox", "cat"] and [label for _, label in named] == [2, 2, 0]
    with pytest.raises(ValueError, match="not in class_names, such as 'dog'"):
        fl.image.from_directory(tmp_path, ["cat"])
    with pytest.raises(ValueError, match="'cat' more than once"):
        fl.image.from_directory(tmp_path, ["cat", "dog", "cat"])
    for unordered in "cat", {"cat", "dog"}, [0, 1], {"cat": 1, "dog": 0}:
        with pytest.raises(TypeError, match="list of folder names"):
            fl.image.from_directory(tmp_path, unordered)
