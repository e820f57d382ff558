"""Random chains of stages give the same elements, cardinality and kind of error here and in tf.data."""

import re

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import feedline as fl
from tests.chains import FAILING, FEEDLINE, IGNORING, SOURCES, STAGES, Planted, build, chains, outcome, vocabulary
from tests.parity.oracle import plain

pytestmark = [pytest.mark.interop, pytest.mark.filterwarnings("ignore::feedline.errors.PipelineWarning")]

LIMIT = 80
workers = st.sampled_from([None, 2, fl.AUTOTUNE])


@pytest.fixture(scope="module")
def oracle(tf):
    return oracle_of(tf)


def oracle_of(tf):
    names = vocabulary(
        tf.data.Dataset,
        tf.TensorSpec((), tf.int64),
        tf.range,
        tf.reduce_sum,
        lambda x: tf.shape(x)[0],
        lambda bad: tf.debugging.Assert(~bad, ["planted"]),
        tf.nest.flatten,
    ) | {"assert_cardinality": tf.data.experimental.assert_cardinality}
    options = tf.data.Options()
    options.autotune.enabled = options.experimental_optimization.apply_default_optimizations = False
    return lambda chain: tf.autograph.experimental.do_not_convert(build)(chain, names).with_options(options)


def kind(error):
    """tf.data has a class for each status code, and feedline raises the function's own exception or `ValueError`."""
    if error is None:
        return None
    if isinstance(error, Planted) or "planted" in str(error):
        return "planted"
    if type(error).__name__ not in ("ValueError", "InvalidArgumentError", "FailedPreconditionError", "DataLossError"):
        raise error
    return "cardinality" if re.search("assert_cardinality|expected to contain", str(error)) else "shape"


def compare(oracle, chain, workers):
    ours, theirs = build(chain, FEEDLINE, workers), oracle(chain)
    found, error = outcome(iter(ours), LIMIT)
    assume("its input is empty" not in str(error))  # tf.data ends quietly where it repeats nothing for ever.
    expected, expected_error = outcome(iter(theirs), LIMIT)
    assert (list(map(plain, found)), kind(error)) == (list(map(plain, expected)), kind(expected_error))
    assert ours.cardinality() == theirs.cardinality()


@settings(max_examples=80)
@given(chains(SOURCES, (STAGES * 2 + IGNORING, 6)), st.sampled_from(["", "", ".repeat()"]), workers)
def test_chains_agree(oracle, chain, ending, workers):
    compare(oracle, chain + ending, workers)


@settings(max_examples=60)
@given(chains(SOURCES, (STAGES, 2), (FAILING, 2), (STAGES, 3)), workers)
def test_chains_fail_alike(oracle, chain, workers):
    compare(oracle, chain, workers)
