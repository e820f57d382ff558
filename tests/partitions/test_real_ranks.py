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


def test_dropping_repeats_nothing_and_the_report_counts_the_rest(job):
    found = outcomes(job, "drop")
    assert all("no batch at all" in message for message in found.pop("an empty rank"))
    for name, ranks in found.items():
        assert set(values(ranks).values()) == {1} and values(ranks).keys() < set(KEPT), name
        if name != "pack":  # There it counts rows.
            assert len(values(ranks)) + sum(dropped for _, dropped in ranks) == len(KEPT), name


def test_a_state_from_past_one_ranks_end_resumes(job):
    for rank in read(job, "uneven", 2):
        for how in "pad", "wrap":
            assert rank[f"{how} resumed"] == rank[f"filter {how}"][0][11:] != []


@pytest.mark.parametrize("job", ["torch"], indirect=True)
def test_one_ranks_state_spares_every_rank_a_replay(job):
    first, second = read(job, "one", 2)
    assert all(same and calls < 1000 for same, calls in [*first[:2], *second])
    assert first[2] == 1
