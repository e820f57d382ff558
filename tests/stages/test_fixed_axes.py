"""What a signature fixes stays as it is."""

import numpy as np
import pytest

import feedline as fl
from tests.support import ints

D, Spec = fl.Dataset, fl.ArraySpec


def utterances(declared):
    def generate():
        return [{"frames": np.ones((n, 8)), "bands": np.ones((3, n)), "speaker": np.ones(2)} for n in (8, 5)]

    signature = {"frames": Spec([None, 8]), "bands": Spec([3, None]), "speaker": Spec([2])}
    return D.from_generator(generate, output_signature=signature if declared else None)


def shapes(batch):
    return [leaf.shape[1:] for leaf in batch.values()]


def buckets(ds, **options):
    return ds.bucket_by_sequence_length("frames", [20], [2, 2], pad_to_bucket_boundary=True, **options)


def test_a_bucket_pads_only_the_free_axes():
    assert shapes(buckets(utterances(True)).peek()) == [(19, 8), (3, 19), (2,)]
    assert shapes(buckets(utterances(True), padded_shapes={"frames": [None, 9]}).peek()) == [(19, 9), (3, 19), (2,)]


def test_with_no_signature_a_later_axis_is_free_if_it_differs():
    assert shapes(buckets(utterances(False)).peek()) == [(19, 8), (19, 19), (19,)]


def test_a_multiple_rounds_only_free_axes_if_there_are_any():
    assert shapes(utterances(True).padded_batch(2, pad_to_multiple_of=5).peek()) == [(10, 8), (3, 8), (2,)]
    fixed = D.from_tensor_slices(np.ones((4, 3, 2))).padded_batch(2, pad_to_multiple_of=5)
    assert fixed.peek().shape == (2, 5, 2) and fixed.element_spec.shape == (None, None, 2)


@pytest.mark.parametrize("batch", [buckets, lambda ds: ds.padded_batch(2), lambda ds: ds.batch_by_tokens("frames", 99)])
def test_the_spec_keeps_only_declared_sizes(batch):
    assert shapes(batch(utterances(True)).element_spec) == [(None, 8), (3, None), (2,)]
    assert shapes(batch(utterances(False)).element_spec) == [(None, None), (None, None), (None,)]


@pytest.mark.parametrize(
    "sized",
    [
        lambda row: np.zeros_like(row, shape=4),
        lambda row: np.full_like(row, 1, shape=4),
        lambda row: np.take(row, range(4), mode="wrap"),
        lambda row: row.take([0] * 4),
        lambda row: np.bincount(row, minlength=4),
        lambda row: np.resize(row, 4),
        lambda row: np.pad(row, (0, 4 - len(row))),
    ],
)
def test_a_row_made_at_a_fixed_size_batches_densely(sized):
    records = D.from_tensor_slices([fl.io.encode_example({"v": [1] * n}) for n in (1, 3)])
    rows = records.parse_example({"v": fl.io.VarLenFeature("int64")}).map(lambda example: example["v"])
    assert rows.map(sized).batch(2).peek().shape == (2, 4)
    assert rows.map(np.ones_like).batch(2).peek().to_list() == [[1], [1, 1, 1]]


@pytest.mark.parametrize("value", [None, 3, [b"a", 0.5]])
def test_declared_strings_are_checked_and_declared_objects_are_not(value):
    for dtype in bytes, str, "string":
        with pytest.raises(TypeError, match="strings are declared"):
            list(D.from_generator(lambda: [b"a", "b", value], output_signature=Spec(None, dtype)))
    assert len(list(D.from_generator(lambda: [value], output_signature=Spec(None, object)))) == 1


def test_slices_of_datasets_are_those_datasets(tmp_path):
    for start in 5, 6:
        parts = D.from_tensor_slices(([D.range(2), D.range(start, 7).filter(bool)], [10, 20]))
        joined = parts.flat_map(lambda part, shift: part.map(lambda n: n + shift))
        assert ints(joined.cache(tmp_path)) == [10, 11, *range(20 + start, 27)]
    fl.testing.assert_resumes(D.from_tensor_slices([D.range(2), D.counter()]).interleave(lambda part: part).take(6))
