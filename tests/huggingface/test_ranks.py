"""The Trainer on two real ranks. The jobs run once, and the tests share what they returned."""

import pickle
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from tests.frameworks.test_ranks import run_together

pytestmark = [pytest.mark.interop, pytest.mark.xdist_group("trainer")]
ALL = list(range(25))
UNLIKE = "all on each rank, as tensors", "data of its own"  # Their noise or their order depends on the ranks.


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trainer")
    run_together(folder, [[sys.executable, Path(__file__).with_name("jobs.py"), folder]])

    def read(name):
        return pickle.loads((folder / f"{name}.pickle").read_bytes())

    return SimpleNamespace(two=[read("on_two-0"), read("on_two-1")], one=read("on_one-0"), read=read, folder=folder)


def epochs_of(seen):
    return {epoch: sorted(n for number, _, n in seen if number == epoch) for epoch, _, _ in seen}


def test_every_example_is_trained_on_once_an_epoch(found):
    for name, first in found.two[0]["trained"].items():
        second = found.two[1]["trained"][name]
        assert epochs_of(first["seen"] + second["seen"]) == {0: ALL, 1: ALL}, name
        assert np.array_equal(first["weights"], second["weights"]) and np.isfinite(first["weights"]).all(), name
        assert first["steps"][0] == first["steps"][1], name  # The schedule ends with the data.


def test_a_source_that_every_rank_would_train_on_is_refused(found):
    for rank in found.two:
        assert ["Source 1 of" in error for error in rank["partly dealt"]] == [True] * 3


def test_each_epoch_has_its_own_order(found):
    for name in "not dealt", "no seed", "dealt", "partitions":
        seen = found.two[0]["trained"][name]["seen"]
        assert [n for epoch, _, n in seen if epoch == 0] != [n for epoch, _, n in seen if epoch == 1]


def test_a_rank_with_no_batch_adds_nothing_to_the_step(found):
    for two, one in zip(found.two[1]["same steps"], found.one["same steps"], strict=True):
        np.testing.assert_allclose(two["weights"], one["weights"], atol=1e-6)


def test_evaluation_equals_that_of_one_rank(found):
    for rank in found.two:
        for name in rank["trained"]:
            two, one = rank["evaluated"][name], found.one["evaluated"][name]
            assert sorted(two.predictions[1]) == ALL, name
            assert np.array_equal(two.label_ids, two.predictions[1] % 2), name
            assert two.metrics["test_losses"] == len(ALL), name
            for key in () if name in UNLIKE else ("test_loss", "test_accuracy"):
                assert two.metrics[key] == pytest.approx(one.metrics[key], rel=1e-5), name


def test_predictions_keep_the_order_of_the_dataset(found):
    for name in found.two[0]["trained"].keys() - {"partitions", *UNLIKE}:
        two, one = found.two[1]["evaluated"][name], found.one["evaluated"][name]
        np.testing.assert_allclose(two.predictions[0], one.predictions[0], atol=1e-6, err_msg=name)


def test_the_loss_of_a_language_model_is_the_mean_over_all_tokens(found):
    two, one = found.two[0]["evaluated"], found.one["evaluated"]
    assert np.array_equal(two["texts"].label_ids, one["texts"].label_ids)
    expected = one["texts"].metrics["test_loss"]
    assert two["texts"].metrics["test_loss"] == pytest.approx(expected, rel=1e-5)
    assert two["packed"]["eval_packed_loss"] == pytest.approx(expected, rel=1e-5)


def test_a_killed_run_resumes_to_the_same_weights(found):
    assert sorted(path.name for path in (found.folder / "killed").iterdir()) == ["checkpoint-1", "checkpoint-2"]
    for rank in found.two:
        assert np.array_equal(rank["after the kill"]["weights"], rank["straight"]["partitions"]["weights"])


def test_every_checkpoint_resumes_exactly(found):
    for rank in found.two:
        for (name, step), resumed in rank["resumed"].items():
            straight = rank["straight"][name]
            assert resumed["seen"] == [each for each in straight["seen"] if each[1] >= step], (name, step)
            assert np.array_equal(resumed["weights"], straight["weights"]), (name, step)


def test_one_rank_goes_on_from_two_with_nothing_lost_or_repeated(found):
    for (name, step), resumed in found.one["resumed"].items():
        rest = [each for rank in found.two for each in rank["straight"][name]["seen"] if each[1] >= step]
        assert epochs_of(resumed["seen"]) == epochs_of(rest), (name, step)


@pytest.mark.parametrize("name", ["dataset", "loader", "loader on each rank", "prepared"])
def test_the_stock_trainer_and_accelerate_deal_once(found, name):
    assert sorted(n for rank in found.two for n in rank["stock"][name]) == ALL[:24]


def test_a_second_dealing_is_refused(found):
    messages = [rank["stock"][name] for rank in found.two for name in ("dealt dataset", "dealt loader", "sampler")]
    for message in *messages, found.read("dispatched-0"):
        assert "would divide that again" in message and "feedline.huggingface.Trainer" in message


def test_ranks_that_each_read_it_all_need_a_seed(found):
    assert "has no seed" in found.two[0]["stock"]["no seed"]
