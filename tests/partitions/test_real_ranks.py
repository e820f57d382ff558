"""Partitions, uneven ranks and states in real process groups."""

import json
import sys
from collections import Counter
from contextlib import chdir

import pytest

from tests.frameworks.test_ranks import free_port, run_together
from tests.partitions import jobs
from tests.partitions.jobs import GLOBAL_BATCH, SAVED_AT, STEPS

pytestmark = [pytest.mark.interop, pytest.mark.xdist_group("partitions")]

KEPT = [x for x in range(103) if jobs.is_kept({"x": x})]


def launch(folder, framework, names, world):
    run_together(folder, [[sys.executable, jobs.__file__, framework, names, str(world), free_port()]])


def read(folder, name, world):
    return [json.loads((folder / f"{name}-{rank}.json").read_text()) for rank in range(world)]


def global_batches(folder, world, resumed):
    return [
        sorted(row for rows in step for row in rows) for step in zip(*read(folder, f"train-{world}-{resumed}", world))
    ]


@pytest.mark.parametrize("framework, first, later", [("torch", 4, (2, 8)), ("jax", 2, (2, 1))])
def test_a_killed_job_resumes_on_other_ranks_from_one_ranks_state(tmp_path, framework, first, later):
    jobs.write_corpus(tmp_path)
    with chdir(tmp_path):
        expected = [sorted(jobs.rows(batch)) for batch in jobs.pretraining().batch(GLOBAL_BATCH).take(STEPS)]
    launch(tmp_path, framework, "train", first)
    assert global_batches(tmp_path, first, False) == expected[: SAVED_AT + 2]
    for world in later:
        launch(tmp_path, framework, "train", world)
        assert global_batches(tmp_path, world, True) == expected[SAVED_AT:]


@pytest.fixture(scope="module", params=["torch", "jax"])
def job(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    launch(folder, request.param, "uneven,one_state" if request.param == "torch" else "uneven", 2)
    return folder


def outcomes(job, how):
    ranks = read(job, "uneven", 2)
    return {name.removesuffix(f" {how}"): [rank[name] for rank in ranks] for name in ranks[0] if name.endswith(how)}


def values(ranks):
    assert len({len(steps) for steps, _ in ranks}) == 1
    return Counter(x for steps, _ in ranks for step in steps for x in step)


def test_padding_gives_each_example_once_in_as_many_steps(job):
    for name, ranks in outcomes(job, "pad").items():
        assert values(ranks) == Counter(range(0, 103, 2) if name == "an empty rank" else KEPT), name


def test_wrapping_loses_nothing(job):
    for name, ranks in outcomes(job, "wrap").items():
        assert values(ranks).keys() == set(range(0, 103, 2) if name == "an empty rank" else KEPT), name


def test_dropping_repeats_nothing_and_leaves_out_less_than_a_step(job):
    found = outcomes(job, "drop")
    assert all("no batch at all" in message for message in found.pop("an empty rank"))
    for name, ranks in found.items():
        assert set(values(ranks).values()) == {1} and values(ranks).keys() <= set(KEPT), name
        assert len(KEPT) - len(values(ranks)) <= 7, name  # A batch, and under JAX each rank's short last one.
        if name != "pack":  # There it counts rows.
            assert len(values(ranks)) + sum(dropped for _, dropped in ranks) == len(KEPT), name


def test_a_state_from_past_one_ranks_end_resumes(job):
    for rank in read(job, "uneven", 2):
        for how, step in ("drop", 7), ("pad", 11), ("wrap", 11):
            assert rank[f"{how} resumed"] == rank[f"filter {how}"][0][step:] != []


@pytest.fixture(scope="module")
def handed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("handed")
    launch(folder, "torch", "handing_over", 4)
    launch(folder, "torch", "on_fewer_ranks", 2)
    return read(folder, "handed", 4), read(folder, "fewer", 2)


def test_spare_batches_go_to_the_ranks_that_have_run_out(handed):
    for lengths, *ranks in zip(jobs.lengths_of(4), *(rank["epochs"] for rank in handed[0]), strict=True):
        assert [len(steps) for steps, _, _ in ranks] == [sum(lengths) // 4] * 4
        seen = [x for steps, _, _ in ranks for x in steps]
        assert len(set(seen)) == len(seen) and all(x // 4 < lengths[x % 4] for x in seen)
        for steps, resumed, with_a_stateful_filter in ranks:
            assert resumed == [steps[done:] for done in range(1, len(steps) + 1)]
            assert with_a_stateful_filter == steps


def test_a_state_from_any_step_of_the_handing_over_resumes_on_fewer_ranks(handed):
    before, after = [rank["partitions"] for rank in handed[0]], handed[1]
    assert len(before[0]) == len(after[0]) == 10
    for done, rests in enumerate(zip(*after), 1):
        seen = Counter(x for steps in (*(steps[:done] for steps in before), *rests) for step in steps for x in step)
        kept = {x for x in range(200) if x < 90 or x % 4 == 0}
        assert set(seen.values()) == {1} and seen.keys() <= kept and len(kept) - len(seen) <= 1


def test_epochs_that_end_or_are_broken_off_leave_no_batch_behind(handed):
    assert [(rank["left in the store"], rank["iterators left"]) for rank in handed[0]] == [([], 0)] * 4


def test_a_large_batch_arrives_whole(handed):
    for rank in handed[0]:
        assert len(rank["large"]) == 3
        assert all(is_pair and filling == [number] for is_pair, number, filling in rank["large"])


def test_an_error_while_handing_over_stops_every_rank(handed):
    causes = {"unpicklable": "cannot be pickled"} | {f"raises at {bad}": "planted" for bad in range(6)}
    for name, cause in causes.items():
        giver, *others = (rank[name] for rank in handed[0])
        assert cause in giver and all("has stopped" in message for message in others), name


def test_any_batch_can_be_handed_over(handed):
    for rank in handed[0]:
        assert rank["none"] == [None] * 3
        assert rank["drawing"] == [number for _, number, _ in rank["large"]]


def test_a_state_from_after_the_first_batch_has_every_rank(handed):
    assert [rank["states after a peek"] for rank in handed[0]] == [4] * 4


def test_replicas_are_handed_the_same_batches(tmp_path):
    launch(tmp_path, "jax", "replicas", 4)
    first, its_replica, second, the_others_replica = read(tmp_path, "replicas", 4)
    assert first == its_replica and second == the_others_replica and len(first) == len(second)
    assert sorted(first + second) == sorted([0, 2, 4, *range(1, 34, 2)])


@pytest.mark.parametrize("job", ["torch"], indirect=True)
def test_one_ranks_state_spares_every_rank_a_replay(job):
    first, second = read(job, "one", 2)
    assert all(same and calls < 1000 for same, calls in [*first[:2], *second])
    assert first[2] == 1
