"""`from_tfds` against what tensorflow-datasets reads from the folders that it built."""

import shutil

import numpy as np
import pytest

import feedline as fl
from feedline.elements.structure import map_across
from feedline.testing import assert_resumes, assert_same
from tests.formats.test_tfds import ids, write
from tests.formats.tfds_folders import prepare
from tests.http_server import serve
from tests.support import nothing_left_behind, run_script

pytestmark = [pytest.mark.interop, pytest.mark.xdist_group("tfds")]
FORMATS = ["tfrecord", "array_record"]


@pytest.fixture(scope="module")
def tfds(tf):
    import tensorflow_datasets

    tensorflow_datasets.core.utils.gcs_utils._is_gcs_disabled = True
    tensorflow_datasets.disable_progress_bar()
    return tensorflow_datasets


@pytest.fixture(scope="module")
def builders(tfds, tmp_path_factory):
    return {name: prepare(tfds, tmp_path_factory.mktemp(name), name) for name in FORMATS}


@pytest.fixture(scope="module")
def expected(tf, tfds, builders):
    """The examples of "train" as TensorFlow gives them, with the steps of an episode in a list."""
    ds = builders["tfrecord"].as_dataset("train", read_config=tfds.ReadConfig(interleave_cycle_length=1))
    return [{**example, "steps": list(example["steps"])} for example in ds]


def as_lists(value):
    return value.to_list() if hasattr(value, "to_list") else np.asarray(value, object).tolist()


def check_leaf(pair, path):
    ours, theirs = pair
    if path.endswith("['image']"):
        ours = fl.image.decode(ours)
    elif path == "['video']":
        ours = np.stack(list(map(fl.image.decode, ours)))
    elif path == "['depth']":
        ours = fl.image.decode(ours, channels=4).view(np.float32)
    assert (np.dtype(object) if isinstance(ours, bytes) else ours.dtype) == theirs.dtype.as_numpy_dtype, path
    if not hasattr(theirs, "to_list"):
        assert getattr(ours, "shape", ()) == tuple(theirs.shape), path
        theirs = theirs.numpy()
    assert as_lists(ours) == as_lists(theirs), path


@pytest.mark.parametrize("file_format", FORMATS)
def test_every_feature_is_as_tensorflow_decodes_it(builders, expected, file_format):
    ds = fl.from_tfds(builders[file_format].data_dir, "train")
    assert len(ds) == len(expected)
    for ours, theirs in zip(ds, expected, strict=True):
        map_across(
            lambda pair, path: pair[0].admits(getattr(pair[1], "shape", ())) or pytest.fail(path),
            [ds.element_spec, ours],
        )
        steps = list(fl.Dataset.from_sequence([ours["steps"]]).unbatch())
        for step, their_step in zip(steps, theirs["steps"], strict=True):
            map_across(check_leaf, [step, their_step])
        map_across(check_leaf, [{key: tree[key] for key in tree if key != "steps"} for tree in (ours, theirs)])
    assert_same([ds[index] for index in range(len(ds))], list(ds))


def test_shapes_that_tensorflow_datasets_writes_and_cannot_read(tfds, tmp_path):
    f = tfds.features
    rows = f.Tensor(shape=(None,), dtype=np.int32, encoding="zlib")
    features = f.FeaturesDict({"steps": f.Dataset({"xy": f.Sequence(np.int32, length=2), "row": rows})})
    steps = [{"xy": [1, 2], "row": [3]}, {"xy": [4, 5], "row": [6, 7]}]
    write(tmp_path, [[features.serialize_example({"steps": steps[:count]}) for count in (2, 0)]], {})
    features.save_config(tmp_path)
    full, empty = (episode["steps"] for episode in fl.from_tfds(tmp_path, "train"))
    assert full["xy"].tolist() == [[1, 2], [4, 5]] and [row.tolist() for row in full["row"]] == [[3], [6, 7]]
    assert empty["xy"].shape == (0, 2) and not len(empty["row"])


SPLITS = (
    "test all train[:5] train[7:] train[-12:-2] train[:50%] train[50%:] test[:25%] test[25%:35%] train[-10%:] "
    "train[12.5%:33.3%] train[1_0:2_0] train[2shard] train[-1shard] train[1shard:3shard] train[:-1shard] "
    "test+train[:3] train[:4]+train[2:6] all+test"
)


@pytest.mark.parametrize("file_format", FORMATS)
def test_splits_hold_the_same_examples(builders, file_format):
    source = builders["array_record"].as_data_source
    for split in [*SPLITS.split(), "train[:10%] + test"]:
        records = source(split).data_source
        wanted = ids(
            fl.io.parse_single_example(record, {"id": fl.io.FixedLenFeature([], "int64")}) for record in records
        )
        ds = fl.from_tfds(builders[file_format].data_dir, split, columns=["id"])
        assert (ids(ds), ds.cardinality()) == (wanted, len(wanted)), split


@pytest.mark.parametrize("file_format", FORMATS)
def test_it_works_remotely_in_processes_and_without_tensorflow(builders, file_format, tmp_path):
    folder = builders[file_format].data_dir
    with serve(folder) as server:
        script = f"""
def build(folder):
    return fl.from_tfds(folder, "train[3:]").shuffle(seed=0)

for folder in {folder!r}, {server.url!r}:
    fl.testing.assert_same(list(build(folder)), list(build({folder!r})))
ids = [int(example["id"]) for example in fl.from_tfds(folder, "all").partition(3, executor="process")]
assert sorted(ids) == [*range(37), *range(1000, 1010)]
assert "tensorflow" not in sys.modules
"""
        run_script(tmp_path, script)


def test_array_records_resume_and_divide(builders):
    def build():
        return fl.from_tfds(builders["array_record"].data_dir, "train[3:30]+test", columns=["id"])

    whole = sorted(ids(build()))
    with nothing_left_behind():
        for chain in (
            lambda ds: ds,
            lambda ds: ds.shuffle(seed=0),
            lambda ds: ds.shuffle(5, seed=0, blocks=True).partition(3),
        ):
            assert sorted(ids(chain(build()))) == whole
            assert_resumes(lambda chain=chain: chain(build()), steps=[0, 9, 30])
    shares = [ids(build().shuffle(seed=0).distribute(rank, 2, remainder="uneven")) for rank in range(2)]
    assert sorted(shares[0] + shares[1]) == whole


def test_a_damaged_array_record_costs_only_itself(builders, tmp_path):
    folder = shutil.copytree(builders["array_record"].data_dir, tmp_path / "copy")
    ds, shard = fl.from_tfds(folder, "test"), sorted(folder.glob("*-test.*"))[0]
    content = bytearray(shard.read_bytes())
    content[300] ^= 1
    shard.write_bytes(content)
    with pytest.raises(fl.DataLossError, match="record 0"):
        list(ds)
    assert len(list(ds.ignore_errors())) == 9
    shard.write_bytes(content[:70_000])
    with pytest.raises(fl.DataLossError, match="cut short"):
        list(ds.ignore_errors())
