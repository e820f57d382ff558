"""Random chains of stages: no rewrite, speed setting, lookup or restart changes what they give."""

import json
import re
import tempfile
from collections import Counter
from contextlib import contextmanager
from itertools import cycle, islice

import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

import feedline as fl
from feedline.testing import assert_resumes, assert_same
from tests import chains as shared
from tests.chains import ANY, FEEDLINE, SAME, build, chains, numbers, outcome
from tests.support import unrewritten, write_numbers

pytestmark = pytest.mark.filterwarnings("ignore::feedline.errors.PipelineWarning")

LIMIT = 30
SOURCES = [
    *shared.SOURCES,
    ("Dataset.random(<few>).take(<size>).map(lambda x: x % 50)", "S"),
    ("Dataset.from_sequence(list(numbers(<size>)), W)", "S"),
    ("TFRecordDataset(files).map(np.int64, W)", "S"),
    ("TFRecordDataset(files, num_parallel_reads=<width>).map(np.int64, W)", "S"),
    ("TFRecordDataset(compressed, num_parallel_reads=<width>).map(np.int64)", "S"),
    ("TFRecordDataset(Dataset.list_files(files, seed=<few>), num_parallel_reads=<width>).map(np.int64, W)", "S"),
    ("Dataset.list_files(files, seed=0).interleave(TFRecordDataset, <width>, <width>, W).map(np.int64)", "S"),
]
OWN = [
    (ANY, "$.shuffle(<modulus>, <few>, <flag>)", SAME),
    (ANY, "$.shuffle(50, <few>)", SAME),
    (ANY, "permuted($, <few>, <flag>)", SAME),
    (ANY, "permuted($, <few>, True).repeat(2)", SAME),
    (ANY, "$.random_map(lambda *e: total(e[:-1]) + e[-1].integers(9), W, seed=<few>)", "S"),
    (ANY, "parts($, <few>)[<flag>]", SAME),
    (ANY, "$.distribute(<rank>, remainder=<remainder>)", SAME),
    ("ST", "$.map(lambda *e: {'e': e}, W).distribute(<rank>, remainder='pad')", "T"),
    (ANY, "$.cache(folder(), version=0)", SAME),
    (ANY, "$.with_options(Options(cpu_budget=1, ram_budget=1))", SAME),
    ("V", "$.map(lambda t: {'t': t[:4]}).pack(<width> + 3, drop_remainder=<flag>)", "B"),
    ("V", "$.map(lambda t: {'t': t}, W).pack(<width>, split=True, drop_remainder=<flag>)", "B"),
    ("S", "$.map(lambda x: np.full(2 + (x % 7 == 3), x)).batch(<width> + 2).ignore_errors()", "B"),
    ("S", "$.map(tokens).batch_by_tokens(len, <count> + 4)", "B"),
    ("S", "$.batch(<width>, num_parallel_calls=W, collate_fn=sum)", "S"),
    ("S", "$.map(lambda x: encode_example({'x': x, 't': tokens(x)}), W).parse_example(SPEC)", "O"),
    ("S", "$.map(lambda x: encode_example({'x': x, 't': tokens(x)})).parse_example(SPEC).batch(<width>)", "B"),
    ("S", "$.interleave(lambda x: few(x).shuffle(<width>, 0), <width>, <width>, W)", "S"),
    ("S", "$.flat_map(lambda x: few(x).shuffle(seed=0).repeat(2))", "S"),
    ("S", "Dataset.sample_from_datasets([$, <chain>], [<width>, 2], <few>, <flag>)", "S"),
    ("S", "$.rejection_resample(lambda x: x % 2, [0.3, 0.7], seed=<few>)", "T"),
]
STAGES = shared.STAGES + shared.IGNORING + OWN * 3
# A wrong `assert_cardinality` is a false promise, on which `len` and the planner may rely.
FAILING = [rule for rule in shared.FAILING if "assert_cardinality" not in rule[1]]
IGNORE = [(ANY, "$.ignore_errors()", SAME)]
sound = chains(SOURCES, (STAGES, 6))
failing = chains(SOURCES, (STAGES, 2), (FAILING, 2), (STAGES, 3), (IGNORE, 1), (STAGES, 1))
# A zip drops a failed element's partners too, and the other three may work on indices, before anything has failed.
STREAMING = [rule for rule in STAGES if not re.search("zip|permuted|parts|distribute|ignore_errors", rule[1])]
marked = chains(SOURCES, (STREAMING, 2), ([(ANY, "$.DROP", SAME)], 2), (STREAMING, 4))


def permuted(ds, seed, fresh):
    try:
        return ds.shuffle(None, seed, fresh)
    except fl.NoRandomAccessError:
        return ds.cache().shuffle(None, seed, fresh)


def parts(ds, seed):
    try:
        return ds.split([0.6, 0.4], seed)
    except ValueError:  # Its order changes between passes.
        return [ds, ds.take(0)]


@pytest.fixture(scope="module")
def names(tmp_path_factory):
    return names_in(tmp_path_factory.mktemp("chains"))


def names_in(folder):
    def write(compression):
        sizes = enumerate([5, 0, 1, 8])
        return [
            write_numbers(folder / f"{compression}-{i}", numbers(n) + i, compression=compression)[0] for i, n in sizes
        ]

    return FEEDLINE | {
        "TFRecordDataset": fl.TFRecordDataset,
        "Options": fl.Options,
        "encode_example": fl.io.encode_example,
        "SPEC": {"x": fl.io.FixedLenFeature([], "int64"), "t": fl.io.VarLenFeature("int64")},
        "files": write(None),
        "compressed": write("GZIP"),
        "folder": lambda: tempfile.mkdtemp(dir=folder),
        "permuted": permuted,
        "parts": parts,
    }


@contextmanager
def unless_refused():
    """For checks of chains that are meant to run to their end."""
    try:
        yield
    except ValueError as error:
        if re.search("its input is empty|most elements differ", str(error)):
            reject()
        raise


def check_speed(names, chain):
    expected, expected_error = outcome(unrewritten(build(chain, names)), LIMIT)
    for workers in None, 3, fl.AUTOTUNE:
        with iter(build(chain, names, workers)) as elements:
            found, error = outcome(elements, LIMIT)
        assert_same(found, expected)
        assert type(error) is type(expected_error), (error, expected_error)
    if error and not isinstance(error, (shared.Planted, ValueError)):
        raise error


@unless_refused()
def check_lookups(names, chain):
    ds = build(chain, names)
    for _ in range(2):
        try:
            size = len(ds)
        except TypeError:
            return
        try:
            looked_up = [ds[index] for index in range(min(size, LIMIT))]
        except fl.NoRandomAccessError:
            looked_up = None
        elements = list(ds)
        assert len(elements) == size
        if looked_up is not None:
            assert_same(looked_up, elements[:LIMIT])


def check_resuming(names, chain):
    workers = cycle([None, 2, None, fl.AUTOTUNE])
    expected, _ = outcome(iter(build(chain, names)), LIMIT)
    assert_resumes(lambda: build(chain, names, next(workers)), max_elements=len(expected))


def check_relay(names, chain):
    """Each element comes from a new pipeline, opened at the state that the last one left."""
    workers, found = cycle([None, 2, fl.AUTOTUNE]), []
    expected, expected_error = outcome(build(chain, names).iterate(epoch=1), LIMIT)
    state = build(chain, names).iterate(epoch=1).state_dict()
    for _ in range(min(len(expected) + 1, LIMIT)):
        with build(chain, names, next(workers)).iterate(state=json.loads(json.dumps(state))) as elements:
            element, error = outcome(elements, 1)
            found, state = found + element, elements.state_dict()
    assert_same(found, expected)
    assert type(error) is type(expected_error), (error, expected_error)


@unless_refused()
def check_nothing_lost(names, chain, world=3):
    def epoch(ending):
        return [int(x) for x in build(ending.replace("$", chain), names, 2)]

    whole = epoch("$")
    for rank in range(world):
        assert epoch(f"$.distribute({rank}, {world}, remainder='uneven')") == whole[rank::world]
    assert Counter(epoch("$.shuffle(5, 9)")) == Counter(epoch("permuted($, 9, True)")) == Counter(whole)
    assert Counter(epoch("parts($, 9)[0]") + epoch("parts($, 9)[1]")) == Counter(whole)


@unless_refused()
def check_ignoring(names, chain):
    filtered = chain.replace("DROP", "filter(lambda *e: total(e) % 3 != 1)")
    expected = list(islice(build(filtered, names), LIMIT))
    for workers in None, 2:
        ignoring = build(chain.replace("DROP", "map(fail(3, 1), W)"), names, workers).ignore_errors()
        assert_same(list(islice(ignoring, LIMIT)), expected)


@settings(max_examples=300)
@given(sound | failing)
def test_rewrites_and_workers_change_nothing(names, chain):
    check_speed(names, chain)


@settings(max_examples=200)
@given(sound)
def test_length_and_lookups_agree_with_the_stream(names, chain):
    check_lookups(names, chain)


@settings(max_examples=150)
@given(sound | failing)
def test_resumes_at_every_step(names, chain):
    check_resuming(names, chain)


@settings(max_examples=150)
@given(sound | failing)
def test_a_resumed_pass_can_be_saved_again(names, chain):
    check_relay(names, chain)


@settings(max_examples=100)
@given(chains(SOURCES, (STAGES, 4), scalars=True), st.integers(2, 4))
def test_ranks_shuffles_and_splits_lose_nothing(names, chain, world):
    check_nothing_lost(names, chain, world)


@settings(max_examples=100)
@given(marked)
def test_ignoring_errors_is_filtering_where_they_arise(names, chain):
    check_ignoring(names, chain)
