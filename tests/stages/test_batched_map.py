"""`map(batched=n)`, and the mappings that tokenizers return."""

import random
from collections import UserDict

import numpy as np
import pytest

import feedline as fl
from feedline import Dataset
from feedline.elements.ragged import VarLenArray
from tests.support import ints, until_error

TEXTS = ["a b", "b a", "", "a", "b b b a", "", "", "a a", "b"] * 3
IDS = [[" ab".index(word) for word in text.split()] for text in TEXTS]


def tokenize(texts):
    return UserDict(input_ids=[[" ab".index(word) for word in text.split()] for text in texts])


def texts():
    return Dataset.from_tensor_slices(TEXTS)


def shown(value):
    if isinstance(value, dict):
        return {key: shown(child) for key, child in value.items()}
    return type(value), getattr(value, "dtype", None), getattr(value, "shape", None), repr(value)


def sizes_of_calls(ds, most):
    sizes = []
    return ds.map(lambda batch: sizes.append(len(batch)) or batch, batched=most), sizes


def test_it_is_a_dataset_of_single_elements():
    ds = texts().map(tokenize, batched=4)
    assert [row["input_ids"].tolist() for row in ds] == IDS
    assert len(ds) == len(TEXTS)
    assert ds[4]["input_ids"].tolist() == IDS[4]
    assert ds.element_spec == {"input_ids": fl.ArraySpec([None], "int64", ragged=True)}
    assert ds.batch(2).peek()["input_ids"].to_list() == IDS[:2]
    assert [row["input_ids"].tolist() for row in ds.distribute(1, 3)] == IDS[1::3]
    assert sorted(row["input_ids"].tolist() for row in ds.shuffle(seed=0)) == sorted(IDS)


def test_a_resume_may_use_another_size():
    with iter(texts().map(tokenize, batched=4)) as rows:
        next(rows)
        state = rows.state_dict()
    assert [row["input_ids"].tolist() for row in texts().map(tokenize, batched=7).iterate(state=state)] == IDS[1:]


def test_numbers_come_as_arrays_and_all_else_as_lists():
    rows = [{"n": i, "f": i / 2, "s": "x", "same": np.zeros(2), "other": np.zeros(i), "list": [1]} for i in range(3)]
    calls = []
    list(Dataset.from_sequence(rows).map(lambda batch: calls.append(batch) or batch, batched=3))
    (batch,) = calls
    assert [key for key, leaf in batch.items() if type(leaf) is list] == ["s", "other", "list"]
    assert (batch["n"].dtype, batch["f"].dtype, batch["same"].shape) == (np.int64, np.float32, (3, 2))


def test_a_tuple_is_unpacked():
    pairs = Dataset.from_tensor_slices((np.arange(3), ["a", "b", "c"]))
    assert list(pairs.map(lambda xs, names: (names, xs * 2), batched=2)) == [("a", 0), ("b", 2), ("c", 4)]


@pytest.mark.parametrize(
    "values",
    [
        [[1, 2], [3, 4], [], [], [5], [6, 7]],
        [[0.5], [], [], [1], [1, 0.5], [True]],
        [[(0, 1)], [], [(0, 1), (1, 2)], [[1], [2, 3]], ["a"], [None, 1]],
        [1, 2, 0.1, None, 1.7e9 + 0.5, 2**70, True, "a", np.int8(1), 0.2],
        [np.zeros(2), np.ones(2), np.zeros(3), np.zeros(2, np.int8), np.zeros(2).view(VarLenArray)],
        [{"a": 1}, {"a": 2}, {"b": [1]}, {"a": {"c": 0.5}}, [{"role": "user"}]],
    ],
)
def test_the_grouping_does_not_show(values):
    passed = Dataset.from_sequence([{"v": value} for value in values])
    for ds, function in (passed, dict), (Dataset.range(len(values)), lambda xs: {"v": [values[x] for x in xs]}):
        alone, *grouped = ([shown(row) for row in ds.map(function, batched=most)] for most in (1, 2, 3, 99))
        assert len(alone) == len(values)
        assert grouped == [alone] * 3


def test_a_signature_gives_dtypes_and_fixed_shapes():
    signature = {"ids": fl.ArraySpec([None], "int32", ragged=True), "pair": fl.ArraySpec([2], "uint8")}

    def both(xs):
        return {"ids": [[7] * x for x in xs.tolist()], "pair": [[x, x] for x in xs.tolist()]}

    for most in 1, 3:
        batch = Dataset.range(3).map(both, batched=most, output_signature=signature).batch(3).peek()
        assert (batch["ids"].dtype, batch["ids"].to_list()) == (np.int32, [[], [7], [7, 7]])
        assert (batch["pair"].dtype, batch["pair"].tolist()) == (np.uint8, [[0, 0], [1, 1], [2, 2]])


@pytest.mark.parametrize("workers", [None, 2])
def test_draws_are_those_of_each_element(workers):
    rng = np.random.default_rng(0)
    for draw in (
        lambda xs: np.random.rand(len(xs)),
        lambda xs: [random.random()] * len(xs),
        lambda xs: rng.random(len(xs)),
    ):
        found = []
        for most in 1, 4:
            rng.bit_generator.state = np.random.default_rng(0).bit_generator.state
            found.append(list(Dataset.range(9).map(draw, workers, batched=most)))
        assert found[0] == found[1]
        assert len(set(found[0])) == 9


def test_hidden_draws_are_found_in_a_worker():
    def draw(xs):
        return [eval("__import__('random').random()") for _ in xs]

    one, many = (list(Dataset.range(9).map(draw, batched=most, executor="process")) for most in (1, 4))
    assert one == many


def test_calls_are_full_after_a_filter_and_a_generator():
    ds, sizes = sizes_of_calls(Dataset.from_generator(lambda: iter(range(300))).filter(lambda x: x % 3), 64)
    assert len(list(ds.batch(5))) == 40
    assert sizes == [64, 64, 64, 8]


def test_take_caps_the_calls():
    ds, sizes = sizes_of_calls(Dataset.counter().filter(lambda x: x % 3), 64)
    assert ints(ds.take(3)) == [1, 2, 4]
    assert sizes == [3]


def test_an_earlier_stages_error_comes_after_the_elements_before_it():
    found, error = until_error(iter(Dataset.range(9).map(lambda x: {}[x] if x == 5 else x).map(abs, batched=64)))
    assert (ints(found), type(error)) == ([0, 1, 2, 3, 4], KeyError)


def failing_after_a_change(xs):
    xs += 100
    if (xs % 10 == 3).any():
        raise KeyError("bad")
    return xs


@pytest.mark.parametrize("run", [{}, {"num_parallel_calls": 2}, {"num_parallel_calls": 2, "executor": "process"}])
def test_only_the_bad_row_is_lost(run):
    ds = Dataset.range(40).map(failing_after_a_change, batched=16, **run)
    found, error = until_error(iter(ds))
    assert (ints(found), type(error)) == ([100, 101, 102], KeyError)
    assert "at element 3: " in error.__notes__[0]
    assert ints(ds.ignore_errors()) == [100 + x for x in range(40) if x % 10 != 3]


@pytest.mark.parametrize(
    "function",
    [lambda xs: xs[:1], lambda xs: xs[xs != 2], lambda xs: {"a": xs, "b": 1}, lambda xs: None, lambda xs: {}],
)
def test_a_wrong_number_of_rows_raises_even_if_errors_are_ignored(function):
    with pytest.raises(ValueError, match="one row for each element"):
        list(Dataset.range(8).map(function, batched=4).ignore_errors())


@pytest.mark.parametrize(("most", "error"), [(True, TypeError), (0, ValueError), (2.5, TypeError)])
def test_batched_is_a_number(most, error):
    with pytest.raises(error, match="batched"):
        texts().map(tokenize, batched=most)


def test_a_buffer_that_the_function_keeps_is_copied():
    buffer = np.zeros(4, np.int64)

    def fill(xs):
        buffer[:] = xs
        return {"x": buffer[:, None]}

    assert [row["x"][0] for row in list(Dataset.range(12).map(fill, batched=4))] == list(range(12))


def test_any_mapping_is_a_structure(tmp_path):
    ds = Dataset.range(1, 3).map(lambda x: UserDict(ids=np.full(x, x)))
    assert ds.element_spec.keys() == {"ids"}
    assert ds.padded_batch(2).peek()["ids"].tolist() == [[1, 0], [2, 2]]
    assert ds.ragged_batch(2).peek()["ids"].to_list() == [[1], [2, 2]]
    assert ds.pack(4).peek()["ids"].tolist() == [1, 2, 2, 0]
    assert ds.take(1).batch(1).peek()["ids"].tolist() == [[1]]
    assert ds.distribute(0, 2, remainder="pad").peek()["mask"]
    ds.save(str(tmp_path / "saved"))
    assert [row["ids"].tolist() for row in Dataset.load(str(tmp_path / "saved"))] == [[1], [2, 2]]
    assert list(Dataset.from_tensor_slices(UserDict(x=[1, 2]))) == [{"x": 1}, {"x": 2}]


def test_a_tokenizers_batch_can_be_unbatched():
    ds = texts().skip(2).batch(2).map(tokenize).unbatch()
    assert [row["input_ids"].tolist() for row in ds] == IDS[2:]
    assert ds.element_spec == {"input_ids": fl.ArraySpec([None], "int64", ragged=True)}


@pytest.mark.interop
@pytest.mark.parametrize("run", [{}, {"num_parallel_calls": fl.AUTOTUNE}])
def test_with_a_fast_tokenizer(run):
    tokenizers, transformers = pytest.importorskip("tokenizers"), pytest.importorskip("transformers")
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "a": 1, "b": 2}, unk_token="?"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core)
    sizes = texts().map(lambda batch: {**tokenizer(batch), "size": [len(batch)] * len(batch)}, batched=9, **run)
    assert {row["size"] for row in sizes} == {9}
    for ds in (
        texts().map(tokenizer, batched=9, **run),
        texts().map(tokenizer),
        texts().batch(4).map(list).map(tokenizer).unbatch(),
    ):
        packed = np.concatenate([row["input_ids"] for row in ds.pack(6, split=True)])
        assert packed.tolist() == [token for row in IDS for token in row]
