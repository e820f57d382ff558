"""Stages that hold or count elements resume at the same cost at any depth."""

import gzip
import itertools
import json
import random

import numpy as np
import pytest

import feedline as fl
from feedline.stages import stretches, waiting

D = fl.Dataset


def scrambled(x):
    return (int(x) * 2654435761 % 2**32) ** 2 >> 20


def windows(key, size):
    return lambda ds: ds.group_by_window(key, lambda _, window: window.batch(size), size)


def buckets(is_rare):
    def stage(ds):
        rows = ds.map(lambda x: np.full(3 if is_rare(x) else 1, x))
        return rows.bucket_by_sequence_length(len, [2], [50, 500])

    return stage


def plain(elements):
    return [np.asarray(element).tolist() for element in elements]


def saved(iterator):
    return json.loads(json.dumps(iterator.state_dict()))


def state_after(ds, steps):
    """Also gives the elements that follow."""
    with ds.iterate(epoch=0) as iterator:
        for _ in range(steps):
            next(iterator)
        return saved(iterator), plain(iterator)


def resumed(source, stage, steps):
    """Checks a resume, and returns how many elements it read for its first result, and its state."""
    calls = []
    ds = stage(source.map(lambda x: (calls.append(None), int(x))[1]))
    state, expected = state_after(ds, steps)
    calls.clear()
    with ds.iterate(state=state) as iterator:
        first = plain([next(iterator)])
        cost = len(calls)
        assert first + plain(iterator) == expected
    return cost, state


def lines(folder, count, files=1, suffix=""):
    paths = [folder / f"{number}.txt{suffix}" for number in range(files)]
    for path, part in zip(paths, np.array_split(np.arange(count), files)):
        text = "".join(f"{number}\n" for number in part).encode()
        path.write_bytes(gzip.compress(text, 1) if suffix else text)
    return fl.TextLineDataset(list(map(str, paths)))


def only_column(row):
    return next(iter(row.values()))


SOURCES = {
    "range": lambda _: D.range(30_000),
    "files": lambda folder: lines(folder, 30_000, 3),
    "compressed": lambda folder: lines(folder, 30_000, 10, ".gz"),
    "csv": lambda folder: fl.CsvDataset(list(lines(folder, 30_000)._stage.paths), header=False).map(only_column),
    "generator": lambda _: D.from_generator(lambda: range(30_000)),
    "shuffle": lambda _: D.range(30_000).shuffle(50, seed=0),
    "repeat": lambda _: D.range(3).flat_map(lambda n: D.range(5000 * n, 5000 * n + 5000)).repeat(2),
    "filter": lambda _: D.range(45_000).filter(lambda x: x % 3 != 1),
    "cache": lambda _: D.range(30_000).map(int).cache(),
}


@pytest.mark.parametrize("source", SOURCES)
def test_an_element_that_waited_long_is_fetched_alone(source, tmp_path):
    cost, state = resumed(SOURCES[source](tmp_path), buckets(lambda x: x == 0), 500)
    assert cost < 500
    assert len(json.dumps(state["position"])) < 300


@pytest.mark.parametrize("source", ["range", "files", "repeat", "filter"])
def test_scattered_elements_are_fetched_without_those_between(source, tmp_path):
    cost, _ = resumed(SOURCES[source](tmp_path), buckets(lambda x: x % 300 == 0), 500)
    assert cost < 500


def test_thousands_of_windows_that_never_fill_cost_their_own_elements():
    stage = windows(lambda x: x + 1 if x % 100 < 10 else 0, 50)
    cost, state = resumed(D.range(20_500), stage, 360)
    assert cost < 4000
    assert len(json.dumps(state["position"])) < 3000


@pytest.mark.parametrize("keys, size, steps", [(100, 8, 2000), (1000, 6, 2000), (200, 64, 210)])
def test_many_keys_cost_a_few_times_what_is_held(keys, size, steps):
    cost, state = resumed(D.range(keys * size + steps * size), windows(lambda x: scrambled(x) % keys, size), steps)
    assert cost < 2.5 * keys * size + 1000
    assert len(json.dumps(state["position"])) < 1000 + 2 * keys


@pytest.mark.parametrize("initial", [None, [0.75, 0.25]])
def test_resampling_goes_on_from_its_counts(initial):
    def stage(ds):
        return ds.rejection_resample(lambda x: x % 4 == 0, [0.5, 0.5], initial, seed=0)

    assert resumed(D.range(6000), stage, 2500)[0] < 100


def made_again(source, made, most):
    ds = buckets(lambda x: x % 300 == 0)(source)
    state, expected = state_after(ds, 500)
    made.clear()
    with ds.iterate(state=state) as iterator:
        assert plain([next(iterator)]) == expected[:1]
    assert len(made) < most


def test_a_shuffle_buffer_is_not_rebuilt_for_each_element():
    made = []
    made_again(D.range(30_000).map(lambda x: (made.append(None), x)[1]).shuffle(1000, seed=0), made, 45_000)


@pytest.mark.parametrize("inside_a_function", [False, True])
def test_a_generator_is_not_replayed_for_each_element(inside_a_function):
    made = []
    source = D.from_generator(lambda: (made.append(None) or x for x in range(30_000)))
    made_again(D.range(1).flat_map(lambda _: source) if inside_a_function else source, made, 45_000)


def test_a_compressed_file_is_not_inflated_for_each_element(tmp_path, monkeypatch):
    source, opened = lines(tmp_path, 30_000, 1, ".gz"), []
    kind = type(source._stage.format)
    scan = kind.scan
    monkeypatch.setattr(kind, "scan", lambda *arguments: opened.append(None) or scan(*arguments))
    made_again(source.map(int), opened, 8)


def test_a_position_stays_small_however_scattered_the_elements(monkeypatch):
    monkeypatch.setattr(stretches, "_MOST_BYTES", 100)
    _, state = resumed(D.range(30_000), buckets(lambda x: scrambled(x) % 100 == 0), 500)
    assert len(waiting.Waiting.of(state["position"][1]).stretches) == 9


def failing(x):
    if scrambled(x) % 37 == 1:
        raise ValueError(x)
    return x


def skewed(x):
    return int(x) if scrambled(x) % 150 == 0 else -1 - scrambled(x) % 3


CHAINS = {
    "draws": lambda: windows(skewed, 7)(D.range(1200).map(lambda x: int(x) * 1000 + random.randrange(1000))),
    "drawn keys": lambda: windows(lambda _: int(random.paretovariate(1)), 7)(D.range(600).repeat(2)),
    "workers": lambda: windows(skewed, 7)(D.range(1200).map(int, 2).prefetch(2)),
    "shuffled passes": lambda: windows(skewed, 7)(D.range(400).shuffle(20, seed=0).repeat(3)),
    "failing input": lambda: windows(skewed, 7)(D.range(600).map(failing).repeat(2)).ignore_errors(),
    "failing key": lambda: windows(lambda x: skewed(failing(x)), 7)(D.range(1200)).ignore_errors(),
    "nested": lambda: windows(lambda x: skewed(x + 1), 5)(windows(skewed, 7)(D.range(1200)).unbatch()),
    "resample": lambda: D.range(1200).rejection_resample(lambda x: failing(x) % 2, [0.1, 0.9], seed=0).ignore_errors(),
}


@pytest.mark.parametrize("only_firsts", [False, True])
@pytest.mark.parametrize("chain", CHAINS)
def test_a_run_that_is_resumed_again_and_again_is_unchanged(chain, only_firsts, monkeypatch):
    monkeypatch.setattr(waiting, "BULK", 50)
    monkeypatch.setattr(waiting, "_MOST_LISTED", 0 if only_firsts else 10**6)
    ds, steps = CHAINS[chain](), random.Random(0)
    expected, found = plain(ds.iterate(epoch=0)), []
    iterator = ds.iterate(epoch=0)
    while len(found) < len(expected):
        with iterator:
            found += plain(itertools.islice(iterator, steps.choice([0, 1, 2, len(expected) // 8])))
            state = saved(iterator)
        assert "{" not in json.dumps(state["position"])
        iterator = ds.iterate(state=state)
    assert found + plain(iterator) == expected


def test_nothing_is_lost_if_few_wait_and_their_keys_change():
    by_length = [
        D.range(2000).map(lambda x: [x]).bucket_by_sequence_length(length, [2, 3], [16] * 3)
        for length in (lambda row: 1 + scrambled(row[0]) % 3, lambda row: 1)
    ]
    with iter(by_length[0]) as iterator:
        before = plain(itertools.islice(iterator, 50))
        state = saved(iterator)
    batches = before + plain(by_length[1].iterate(state=state))
    assert sorted(x for batch in batches for (x,) in batch) == list(range(2000))


def test_changed_keys_are_refused_if_many_wait():
    state, _ = state_after(windows(lambda x: scrambled(x) % 100, 64)(D.range(20_000)), 110)
    with pytest.raises(fl.CheckpointError, match="other keys"):
        next(windows(lambda x: x % 100, 64)(D.range(20_000)).iterate(state=state))


def test_no_position_is_worked_out_unless_asked_for(monkeypatch):
    monkeypatch.delattr(waiting, "covering")
    assert len(np.concatenate(list(windows(skewed, 7)(D.range(9000))))) == 9000
