"""`from_tfds` on folders that are written by hand, so that no framework is needed."""

import json
import os
import pickle

import numpy as np
import pytest

import feedline as fl
from feedline.storage.local_copies import local_copy
from feedline.testing import assert_resumes, assert_same
from tests.http_server import serve
from tests.support import nothing_left_behind, unrewritten

ID = {"tensor": {"dtype": "int64", "shape": {}}}
SPLITS = {"train": range(60), "train[:7]": range(7), "train[25:55]+train[:3]": [*range(25, 55), *range(3)]}


def write(folder, shards, features):
    names = [f"toy-train.tfrecord-{number:05}-of-{len(shards):05}" for number in range(len(shards))]
    for name, examples in zip(names, shards):
        fl.io.write_tfrecords(examples, folder / name)
    info = {"name": "toy", "splits": [{"name": "train", "shardLengths": [str(len(shard)) for shard in shards]}]}
    (folder / "dataset_info.json").write_text(json.dumps(info))
    tree = features if "type" in features else {"featuresDict": {"features": features}}
    (folder / "features.json").write_text(json.dumps(tree))
    return [folder / name for name in names]


def numbered(first, stop):
    return [{"id": number, "image": bytes(20_000)} for number in range(first, stop)]


@pytest.fixture
def folder(tmp_path):
    path = tmp_path / "toy" / "1.0.0"
    write(path, [numbered(first, first + 20) for first in (0, 20, 40)], {"id": ID, "image": {"image": {}}})
    return path


def ids(ds):
    return [int(example["id"]) for example in ds]


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize(
    "chain",
    [
        lambda ds: ds,
        lambda ds: ds.shuffle(seed=0),
        lambda ds: ds.shuffle(4, seed=0, blocks=True),
        lambda ds: ds.partition(4),
        lambda ds: ds.shuffle(8, seed=0, blocks=True).partition(2),
    ],
    ids=["plain", "permuted", "blocks", "partitions", "blocks in partitions"],
)
def test_each_example_comes_once_and_a_pass_resumes(folder, split, chain):
    def build():
        return chain(fl.from_tfds(folder, split, columns=["id"]))

    with nothing_left_behind():
        assert sorted(ids(build())) == sorted(SPLITS[split])
    assert ids(pickle.loads(pickle.dumps(build()))) == ids(build())
    assert_resumes(build, steps=[0, 3, 6, len(SPLITS[split]) - 2, len(SPLITS[split])])


@pytest.mark.parametrize("split", SPLITS)
def test_a_rank_reads_only_its_own_examples(folder, split):
    for rank in 0, 2:
        ds = fl.from_tfds(folder, split).distribute(rank, 3, remainder="uneven")
        assert ids(ds) == list(SPLITS[split])[rank::3]
        assert_same(list(unrewritten(ds)), list(ds))
        assert_resumes(ds, steps=[1, 2])


def test_blocks_are_shuffled_anew_on_each_pass(folder):
    ds = fl.from_tfds(folder, "train").shuffle(1, seed=0, blocks=True)
    assert ids(ds) != ids(ds) and ids(ds.take(10)) != sorted(ids(ds.take(10)))


def test_the_length_and_a_first_slice_need_no_scan(folder):
    with serve(folder) as server:
        ds = fl.from_tfds(server.url, "train[:10%]")
        assert len(ds) == 6 and server.sent < 10_000
        assert ids(ds) == list(range(6))
        assert not any("00001-of" in target or "index" in target for target in server.asked)


def test_an_empty_slice_is_an_empty_dataset(folder):
    ds = fl.from_tfds(folder, "train[5:5]")
    assert list(ds) == list(ds.shuffle()) == list(ds.partition(2)) == [] and ds.element_spec["id"].shape == ()


def test_a_state_or_a_cache_of_another_slice_is_not_used(folder, tmp_path):
    state = iter(fl.from_tfds(folder, "train[:10]")).state_dict()
    with pytest.raises(fl.CheckpointError):
        fl.from_tfds(folder, "train[10:20]").iterate(state=state)
    for first in 0, 5:
        assert ids(fl.from_tfds(folder, f"train[{first}:{first + 2}]").cache(tmp_path / "c")) == [first, first + 1]


def test_a_folder_above_the_only_version_will_do(folder, tmp_path):
    assert len(fl.from_tfds(tmp_path, "train")) == len(fl.from_tfds(folder.parent, "train")) == 60
    write(folder.parent / "2.0.0", [numbered(0, 1)], {"id": ID})
    with pytest.raises(ValueError, match=r"Name one of them: .*1\.0\.0, .*2\.0\.0"):
        fl.from_tfds(folder.parent, "train")
    with pytest.raises(FileNotFoundError, match="prepares nothing itself"):
        fl.from_tfds(tmp_path / "mnist", "train")


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ("valid", "no split 'valid'. It has 'train'"),
        ("train[:61]", "beyond the split's 60 examples"),
        ("train[:101%]", "beyond"),
        ("train[3shard]", "beyond the split's 3 shards"),
        *((text, "is not a split") for text in ("", "train[5]", "train[]", "train[::2]", "train[.5:]", "all[:3]")),
    ],
)
def test_a_bad_split_is_explained(folder, split, message):
    with pytest.raises(ValueError, match=message):
        fl.from_tfds(folder, split)


@pytest.mark.parametrize("count", [19, 21])
@pytest.mark.parametrize("chain", [lambda ds: ds, lambda ds: ds.shuffle(), lambda ds: ds.ignore_errors()])
def test_a_shard_of_another_length_raises(folder, count, chain):
    fl.io.write_tfrecords(numbered(0, count), folder / "toy-train.tfrecord-00001-of-00003")
    with pytest.raises(fl.DataLossError, match=r"00001-of.*dataset_info\.json says 20"):
        list(chain(fl.from_tfds(folder, "train")))


def test_a_missing_shard_raises_at_once_if_the_slice_needs_it(folder):
    os.remove(folder / "toy-train.tfrecord-00002-of-00003")
    assert len(ids(fl.from_tfds(folder, "train[:40]"))) == 40
    with pytest.raises(FileNotFoundError, match="00002-of"):
        fl.from_tfds(folder, "train")


def test_a_skipped_record_does_not_move_the_edge_of_a_slice(folder):
    shard = folder / "toy-train.tfrecord-00000-of-00003"
    shard.write_bytes(shard.read_bytes()[:30_000] + b"x" + shard.read_bytes()[30_001:])
    assert ids(fl.from_tfds(folder, "train[:4]").ignore_errors()) == [0, 2, 3]
    assert ids(fl.from_tfds(folder, "train[4:6]").ignore_errors()) == [4, 5]


def test_a_record_that_does_not_fit_its_feature_costs_only_itself(tmp_path):
    pairs = {"tensor": {"dtype": "int32", "shape": {"dimensions": ["-1", "2"]}}}
    write(tmp_path, [[{"xy": [1, 2]}, {"xy": [1, 2, 3]}, {"xy": [3, 4, 5, 6]}]], {"xy": pairs})
    ds = fl.from_tfds(tmp_path, "train")
    with pytest.raises(ValueError, match=r"'xy' is not stored as features\.json says"):
        list(ds)
    assert ds.ignore_errors().batch(2).peek()["xy"].to_list() == [[[1, 2]], [[3, 4], [5, 6]]]
    batch = ds.ignore_errors().bucket_by_sequence_length("xy", [4], [2, 2], pad_to_bucket_boundary=True).peek()
    assert batch["xy"].shape == (2, 3, 2)


def test_a_feature_of_an_unknown_class_can_be_left_out(tmp_path):
    own = {"pythonClassName": "mine.Mesh", "jsonFeature": {"json": "{}"}}
    write(tmp_path, [numbered(0, 2)], {"id": ID, "mesh": own})
    with pytest.raises(ValueError, match=r"'mesh' is a mine\.Mesh.*columns="):
        fl.from_tfds(tmp_path, "train")
    assert ids(fl.from_tfds(tmp_path, "train", columns=["id"])) == [0, 1]
    with pytest.raises(ValueError, match="no feature 'label'"):
        fl.from_tfds(tmp_path, "train", columns=["label"])


def test_a_subclass_is_not_taken_for_its_base(tmp_path):
    write(tmp_path, [[{"id": 0, "depth": 1500}]], {"id": ID, "depth": {"pythonClassName": "mine.Millimetres", **ID}})
    with pytest.raises(ValueError, match=r"'depth' is a mine\.Millimetres"):
        fl.from_tfds(tmp_path, "train")
    assert ids(fl.from_tfds(tmp_path, "train", columns=["id"])) == [0]
    whole = {"pythonClassName": "mine.Episode", "featuresDict": {"features": {"id": ID}}}
    (tmp_path / "features.json").write_text(json.dumps(whole))
    with pytest.raises(ValueError, match=r"is a mine\.Episode"):
        fl.from_tfds(tmp_path, "train", columns=["id"])


def test_the_older_form_of_features_is_read(tmp_path):
    def old(name, content):
        return {"type": f"tensorflow_datasets.core.features.feature.{name}", "content": content}

    half = old("Tensor", {"shape": [None], "dtype": "bfloat16", "encoding": "bytes"})
    words = old("Sequence", {"feature": old("Text", {}), "length": None})
    features = old("FeaturesDict", {"half": half, "words": words, "label": old("ClassLabel", {"num_classes": 2})})
    write(tmp_path, [[{"half": b"\xc0\x3f", "words": [b"a", b"b"], "label": 1}]], features)
    example = fl.from_tfds(tmp_path, "train").peek()
    assert {key: np.asarray(value).tolist() for key, value in example.items()} == {
        "half": [1.5],
        "label": 1,
        "words": [b"a", b"b"],
    }


def test_a_local_copy_follows_its_file(tmp_path):
    with serve(tmp_path) as server:
        copies = []
        for tag, content in enumerate([b"one", b"two"]):
            (tmp_path / "data").write_bytes(content)
            server.headers = {"ETag": f'"{tag}"'}
            copies.append(local_copy(f"{server.url}/data"))
            assert fl.io.read_file(copies[-1]) == content
        assert local_copy(f"{server.url}/data") == copies[1] and not os.path.exists(copies[0])


@pytest.mark.parametrize(
    "change",
    [
        {"alternativeFileFormats": 3},
        {"splits": [{"name": "train", "shardLengths": ["-1", "2"]}]},
        {"splits": [{"name": "train", "shardLengths": "11"}]},
        {"splits": [{"name": "train", "shardLengths": [1e999]}]},
        {"splits": [{"name": "train", "shardLengths": ["2"], "filepathTemplate": "{}"}]},
        {"splits": [{"name": "train", "shardLengths": ["2"], "filepathTemplate": 3}]},
    ],
)
def test_misstated_info_is_refused_by_the_name_of_its_file(tmp_path, change):
    write(tmp_path, [[{"id": 0}], [{"id": 1}]], {"id": ID})
    info = tmp_path / "dataset_info.json"
    info.write_text(json.dumps(json.loads(info.read_text()) | change))
    with pytest.raises(ValueError, match=r"dataset_info\.json lacks or misstates"):
        fl.from_tfds(tmp_path, "train")


@pytest.mark.parametrize(
    ("tensor", "message"),
    [
        ({"dtype": "int64", "shape": ["x"]}, r"features\.json lacks or misstates"),
        ({"dtype": "int64", "shape": [1e999]}, r"features\.json lacks or misstates"),
        ({"dtype": "int64", "shape": [2**40], "optional": True}, "'id' has a shape that is too large"),
        ({"dtype": "int65"}, "'id' has the unknown dtype"),
        ({"dtype": None}, "'id' has the unknown dtype"),
    ],
)
def test_a_misstated_feature_is_explained(tmp_path, tensor, message):
    write(tmp_path, [[{"id": 0}]], {"id": {"tensor": tensor}})
    with pytest.raises(ValueError, match=message):
        fl.from_tfds(tmp_path, "train")
