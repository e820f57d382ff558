import pickle

import numpy as np
import pytest

from feedline.formats.example import features
from feedline.formats.example.features import FixedLenFeature, FixedLenSequenceFeature, RaggedFeature, VarLenFeature

FEATURES = [
    FixedLenFeature([], bytes),
    FixedLenFeature([], str, default_value=b"a\0"),
    FixedLenFeature((2, 1), np.float32, default_value=[1, 0.1]),
    FixedLenFeature([0], "int64", default_value=[]),
    FixedLenSequenceFeature([2], int, allow_missing=True, default_value=-1),
    VarLenFeature("string"),
    RaggedFeature("string"),
    RaggedFeature(float, value_key="other"),
]


@pytest.mark.parametrize("feature", FEATURES, ids=repr)
def test_a_feature_survives_pickling_and_pasting(feature):
    assert pickle.loads(pickle.dumps(feature)) == eval(repr(feature), vars(features)) == feature
    assert FEATURES.count(feature) == 1


def test_a_feature_does_not_follow_its_arguments():
    shape, default = [2], np.array([1, 2])
    feature = FixedLenFeature(shape, "int64", default)
    shape[0] = default[0] = feature.default_value[1] = 9
    assert (feature.shape, feature.default_value.tolist()) == ((2,), [1, 2])


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: FixedLenFeature([None], "int64"), ValueError, "use VarLenFeature"),
        (lambda: FixedLenFeature([-1], "int64"), ValueError, "known sizes"),
        (lambda: FixedLenFeature([], "int32"), ValueError, "not int32"),
        (lambda: FixedLenFeature([2], "int64", 0), ValueError, "has 1 values, but needs 2"),
        (lambda: FixedLenFeature([], "int64", 0.5), TypeError, "not of the feature's type"),
        (lambda: FixedLenFeature([], "int64", "0"), TypeError, "not of the feature's type"),
        (lambda: FixedLenFeature([], bytes, 0), TypeError, "not of the feature's type"),
        (lambda: FixedLenSequenceFeature([0], "int64"), ValueError, "hold nothing"),
        (lambda: RaggedFeature("int64", partitions=["lengths"]), NotImplementedError, "fl.Ragged"),
        (lambda: RaggedFeature("int64", row_splits_dtype="float32"), ValueError, "int32 or int64"),
    ],
)
def test_bad_arguments_are_refused(build, error, message):
    with pytest.raises(error, match=message):
        build()
