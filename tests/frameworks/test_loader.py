"""What all adapters share. It needs no framework."""

import json
import pickle
import threading
from itertools import islice

import pytest

import feedline as fl
from feedline.engine.origin import Origin
from feedline.frameworks.loader import Loader, Route
from tests.support import eventually, ints, nothing_left_behind, until_error


class RoutedFeed(Loader):
    def __init__(self, dataset, route):
        super().__init__(dataset, Origin("to_framework"))
        self.route = route

    def _route(self):
        return self.route


@pytest.fixture(params=[0, 2], ids=["inline", "ahead"])
def feed(request):
    return lambda dataset, **route: RoutedFeed(dataset, Route(ahead=request.param, **route))


def shuffled(seed=0):
    return fl.Dataset.range(8).shuffle(4, seed=seed)


PASSES = [ints(shuffled().iterate(epoch=epoch)) for epoch in range(5)]


def restored(loader, saved):
    loader.load_state_dict(json.loads(json.dumps(saved.state_dict())))
    return loader


def test_each_iteration_that_is_read_from_is_the_next_pass(feed):
    loader = feed(shuffled())
    iter(loader), len(loader), loader.state_dict(), loader.report()
    assert [ints(loader), ints(loader)] == PASSES[:2]
    assert loader.report().elements == 8


def test_set_epoch_holds_until_the_first_batch_and_counts_on(feed):
    loader = feed(shuffled())
    batches = iter(loader)
    loader.set_epoch(2)
    assert [ints(batches), ints(loader)] == PASSES[2:4]
    assert ints(pickle.loads(pickle.dumps(loader))) == PASSES[4]
    with pytest.raises(ValueError, match="epoch must be at least 0"):
        loader.set_epoch(-1)


@pytest.mark.parametrize("done", range(9))
@pytest.mark.parametrize("set_epoch", [False, True])
def test_a_state_resumes_after_the_delivered_batches(feed, done, set_epoch):
    loader = feed(shuffled())
    loader.set_epoch(1)
    head = ints(islice(loader, done))
    resumed = restored(feed(shuffled()), restored(feed(shuffled()), loader))
    if set_epoch:
        resumed.set_epoch(1)
    assert [head + ints(resumed), ints(resumed)] == PASSES[1:3]


def test_a_state_from_after_the_loop_starts_the_next_pass_with_the_drawn_seed(feed):
    loader = feed(shuffled(None))
    list(loader)
    resumed = restored(feed(shuffled(None)), loader)
    assert ints(resumed) == ints(loader)


def test_another_epoch_drops_the_rest_of_a_loaded_pass(feed):
    loader = feed(shuffled())
    next(iter(loader))
    resumed = restored(feed(shuffled()), loader)
    resumed.set_epoch(1)
    assert ints(resumed) == PASSES[1]


def test_a_foreign_state_is_refused_as_it_is_loaded(feed):
    with pytest.raises(fl.CheckpointError, match="another pipeline"):
        restored(feed(fl.Dataset.range(3)), feed(shuffled()))
    with pytest.raises(fl.CheckpointError, match="not an adapter's state"):
        feed(shuffled()).load_state_dict(iter(shuffled()).state_dict())


def test_fewer_ranks_or_more_lose_nothing_at_the_nominal_length(feed):
    loader = feed(fl.Dataset.range(24).distribute(0, 4))
    list(islice(loader, 2))
    for world in 2, 8:
        assert ints(restored(feed(fl.Dataset.range(24).distribute(0, world)), loader)) == list(range(8, 24, world))


def test_sending_runs_a_bounded_way_ahead_on_another_thread():
    senders = []
    route = Route(lambda batch: senders.append(threading.current_thread()) or batch, ahead=2)
    loader = RoutedFeed(fl.Dataset.range(10_000), route)
    batches = iter(loader)
    for done in range(1, 200):
        next(batches)
        eventually(lambda done=done: len(senders) > done)
        assert len(senders) <= done + 4
    assert threading.current_thread() not in senders
    assert int(next(iter(restored(RoutedFeed(fl.Dataset.range(10_000), route), loader)))) == 199


def test_the_last_batch_finishes_the_pass(feed):
    finished = []

    def numbers():
        yield from range(3)
        finished.append(True)

    batches = iter(feed(fl.Dataset.from_generator(numbers).assert_cardinality(3)))
    assert ints(islice(batches, 3)) == [0, 1, 2] and finished
    with pytest.raises(ValueError, match="assert_cardinality"):
        list(islice(feed(fl.Dataset.from_generator(numbers).assert_cardinality(2)), 2))


def test_errors_keep_their_place_and_type(feed):
    def check(x):
        return x + 0 // (int(x) - 3)

    failing = {"map": feed(fl.Dataset.range(9).map(check)), "to_framework": feed(fl.Dataset.range(9), send=check)}
    for stage, loader in failing.items():
        with nothing_left_behind():
            found, error = until_error(loader)
        assert ints(found) == [0, 1, 2] and type(error) is ZeroDivisionError
        assert [note.split()[2] for note in error.__notes__] == [stage]
        assert loader.state_dict()["iterator"]["position"][0] == 3


def test_a_break_leaves_nothing_behind(feed):
    loader = feed(fl.Dataset.counter().map(lambda x: x, 2).prefetch(2))
    with nothing_left_behind():
        for _ in loader:
            break


def test_ranks_that_would_all_read_everything_raise(feed, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ValueError, match="Add distribute"):
        list(feed(fl.Dataset.range(4)))
    assert ints(feed(fl.Dataset.range(2).distribute(0, 1))) == [0, 1]
    assert ints(feed(fl.Dataset.range(4).distribute())) == ints(feed(fl.Dataset.range(4).shard(2, 1))) == [1, 3]
