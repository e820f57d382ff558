"""A simple function runs on whole columns, which must never show."""

import collections
import functools
import warnings

import numpy as np
import pytest

import feedline as fl
from feedline import Dataset
from feedline.elements.chunk import Columns
from feedline.elements.ragged import Ragged
from feedline.elements.sequences import Sequences
from feedline.stages.columnwise.calls import answers_by_column, map_by_column
from feedline.testing import assert_resumes, assert_same
from tests.support import ints, until_error

COUNT = 12
MEAN = np.array([1.5, 2.5, 3.5], np.float32)
KEYS = ["n", "image"]
SCALES = {"image": 255, "n": 2.0}
Pair = collections.namedtuple("Pair", "a b")
calls = []


def chunk():
    rng = np.random.default_rng(0)
    lengths = rng.integers(0, 6, COUNT)
    tokens = Ragged(rng.integers(1, 99, lengths.sum()), [0, *lengths.cumsum()])
    tree = {
        "n": np.arange(COUNT, dtype=np.int32),
        "weight": rng.random(COUNT),
        "image": rng.integers(0, 256, (COUNT, 2, 3), np.uint8),
        "square": rng.random((COUNT, COUNT)),
        "name": np.array([b"a", None] * (COUNT // 2), object),
        "tokens": tokens,
        "frames": Ragged(rng.random((lengths.sum(), 3)), tokens.row_splits),
    }
    return Sequences(Columns(tree, COUNT), (*[False] * 6, True))


def normalized(image, by=255):
    return (image.astype(np.float32) - MEAN) / by


def popping(row):
    label = row.pop("n")
    row["weight"] = -row["weight"]
    del row["name"]
    return row, label


def in_place(row):
    row["image"] += 300 - 299
    return row["image"]


def counting(row):
    calls.append(1)
    return row


def storing(row):
    SCALES["seen"] = 1
    return row


def guarded(row):
    try:
        return row["n"] if row["n"] else row["weight"]
    except Exception:
        return row["name"]


BY_COLUMN = [
    lambda row: row,
    lambda row: (row["image"], row["image"], {"t": row["tokens"], "f": row["frames"]}),
    lambda row: row["image"] / 255,
    lambda row: row["image"] + 250,
    lambda row: 1 - row["n"] * 2.5 // 2 % 3,
    lambda row: np.float32(2) * row["n"],
    lambda row: row["image"] * row["weight"],
    lambda row: row["n"] + row["square"],
    lambda row: (row["n"] > 3) & (row["weight"] <= 0.5),
    lambda row: normalized(row["image"]),
    lambda row: MEAN - row["frames"],
    lambda row: row["tokens"] + 1,
    lambda row: (row["image"][0], row["image"][1, -1], row["image"][:, ::-1], row["image"][..., None]),
    lambda row: row["image"].reshape(-1).astype("int64"),
    lambda row: {key: row[key] / SCALES[key] for key in KEYS},
    functools.partial(lambda key, row: row[key], "name"),
    popping,
]
BY_ROW = [
    lambda row: (row["n"], 0),
    lambda row: len(row["tokens"]),
    lambda row: int(row["n"]),
    lambda row: row["n"] if row["n"] > 3 else row["weight"],
    lambda row: row["name"] is None,
    lambda row: row["name"] == b"a",
    lambda row: f"{row['n']}",
    lambda row: str(row["n"]),
    lambda row: [row["n"], row["n"]],
    lambda row: row["n"] + MEAN,
    lambda row: row["n"] + np.float32([1.0] * COUNT),
    lambda row: row["weight"] ** 0.3,
    lambda row: row["weight"].astype(np.uint8),
    lambda row: row["tokens"].astype(np.int32),
    lambda row: row["tokens"][:2],
    lambda row: row["image"].sum(),
    lambda row: row["image"][[0, 1]],
    lambda row: row["square"][..., 0],
    lambda row: (row["n"], MEAN),
    lambda row: (row["n"], SCALES),
    lambda row: Pair(row["n"], row["n"]),
    lambda row: max(row["n"], 3),
    lambda row: (),
    in_place,
    counting,
    storing,
    guarded,
]


@pytest.mark.parametrize("function", BY_COLUMN)
def test_columns_give_what_rows_would(function):
    found = map_by_column(function, chunk()).rows()
    expected = list(map(function, chunk().rows()))
    assert_same(found, expected)
    assert fl.elements.structure.map_leaves(type, found[0]) == fl.elements.structure.map_leaves(type, expected[0])


@pytest.mark.parametrize("function", BY_ROW)
def test_any_other_function_is_left_to_its_rows_with_no_side_effect(function):
    assert map_by_column(function, chunk()) is None
    assert not calls and "seen" not in SCALES


@pytest.mark.parametrize(
    "function",
    [
        lambda row: len(row["tokens"]),
        lambda row: row["frames"].shape[0],
        lambda row: row["frames"].size,
        lambda row: np.shape(row["tokens"])[-1],
        lambda row: int(np.size(row["tokens"])) + 2,
        lambda row: max(len(row["tokens"]), min(3, 2 * len(row["frames"]))),
        lambda row: len(row["image"]),
        lambda row: row["n"],
        lambda row: len(row["tokens"]) > 2,
    ],
)
def test_each_spelling_of_a_length_is_measured_by_column(function):
    assert answers_by_column(function, chunk(), "iu").tolist() == list(map(function, chunk().rows()))


def test_no_two_leaves_share_an_array_and_the_source_is_left_alone():
    table = np.zeros((4, 2))
    for one, other in Dataset.from_tensor_slices(table).map(lambda x: (x, x)):
        one += 1
        assert not other.any()
    assert not table.any()


def test_a_variable_stays_live():
    offset = 0
    ds = Dataset.range(3).map(lambda x: x + offset)
    assert ints(ds) == [0, 1, 2]
    offset = 10
    assert ints(ds) == [10, 11, 12]


@pytest.mark.parametrize("sign", ["+", "-", "*", "/", "//", "%", "&", "|", "^"])
def test_an_array_of_the_users_is_changed_in_place(sign):
    def made():
        names = {"held": np.array([10**6], float if sign == "/" else int), "__name__": __name__}
        exec(f"def running(x, total=held):\n total {sign}= x\n return x + total", names)
        return names["running"]

    values = np.arange(1, 9).reshape(8, 1)
    assert_same(list(Dataset.from_tensor_slices(values).map(made())), list(map(made(), values)))


def test_an_error_keeps_its_row():
    ds = Dataset.from_tensor_slices(np.arange(9, dtype=np.uint8)).map(lambda x: x + 300)
    with warnings.catch_warnings(action="error"), pytest.raises(OverflowError) as caught:
        list(ds)
    assert "at element 0" in "".join(caught.value.__notes__)


SPEC = {
    "tokens": fl.io.FixedLenSequenceFeature([], "int64", allow_missing=True),
    "pairs": fl.io.FixedLenSequenceFeature([2], "float32", allow_missing=True),
    "words": fl.io.VarLenFeature(bytes),
    "label": fl.io.FixedLenFeature([], "int64"),
}


def parse(record):
    example = fl.io.parse_single_example(record, SPEC)
    return example, example.pop("label")


@pytest.fixture
def records(tmp_path):
    rng = np.random.default_rng(0)
    rows = [
        {"tokens": rng.integers(1, 99, n), "pairs": rng.random(2 * n, np.float32), "words": [b"w"] * 2, "label": i}
        for i, n in enumerate(rng.integers(1, 40, 900))
    ]
    return fl.TFRecordDataset(fl.io.write_tfrecords(map(fl.io.encode_example, rows), tmp_path / "text"))


@pytest.mark.parametrize(
    "then",
    [
        lambda ds: ds,
        lambda ds: ds.batch(1),
        lambda ds: ds.ragged_batch(7),
        lambda ds: ds.shuffle(50, seed=0).padded_batch(7),
        lambda ds: ds.cache().repeat(2).filter(lambda example, label: label % 3),
        lambda ds: ds.bucket_by_sequence_length(lambda example, _: len(example["tokens"]), [3, 20], [50, 8, 16]),
        lambda ds: ds.bucket_by_sequence_length(lambda example, _: len(example["tokens"]), [9], [4, 4]).map(
            lambda example, label: example, 2, executor="process"
        ),
        lambda ds: ds.batch_by_tokens(lambda example, _: example["tokens"].size, 200),
    ],
)
def test_parsing_in_a_function_gives_what_single_records_do(records, then):
    by_row = Dataset.from_generator(lambda: map(parse, records))
    assert_same(list(then(records.map(parse))), list(then(by_row)))


def test_sequence_features_are_parsed_by_column_and_still_refuse_a_plain_batch(records):
    assert isinstance(map_by_column(parse, Columns(records.batch(9).peek(), 9)), Sequences)
    with pytest.raises(ValueError, match="different shapes"):
        list(records.map(parse).batch(9))


def test_a_bad_record_costs_only_itself(tmp_path):
    rows = [fl.io.encode_example({"label": [1, 2] if i == 70 else i}) for i in range(200)]
    ds = fl.TFRecordDataset(fl.io.write_tfrecords(rows, tmp_path / "a")).map(parse).map(lambda _, label: label)
    before, error = until_error(iter(ds))
    assert len(before) == 70 and isinstance(error, fl.io.ParseError)
    assert ints(ds.ignore_errors()) == [*range(70), *range(71, 200)]


def test_buckets_of_columns_resume(records):
    def build():
        return records.map(parse).bucket_by_sequence_length(lambda row, _: len(row["tokens"]), [2, 20], [64, 8, 16])

    assert_resumes(build, steps=[0, 1, 17, 60])
