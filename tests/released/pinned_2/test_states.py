"""A stored state gives the rest of its pass, and then the next. If one fails, mend the code and not the sample."""

import json
import shutil

import pytest

from tests.released.pinned_2.checkpointed import CHANGED, LOADED, MERGED, PIPELINES, trained
from tests.released.pinned_2.stored import VERSION_2, records
from tests.released.values import digest, digest_of_pass

pytestmark = pytest.mark.usefixtures("beside_the_files")


def label(saved):
    return ": ".join(saved[key] for key in ("name", "at") if key in saved)


def following(ds, state):
    return [digest_of_pass(ds.iterate(state=state)), digest_of_pass(iter(ds))]


@pytest.mark.parametrize("saved", records("states"), ids=label)
def test_a_state_resumes(saved):
    assert following(PIPELINES[saved["name"]](), saved["state"]) == saved["following"]


@pytest.mark.parametrize("saved", records("changed"), ids=label)
def test_a_state_resumes_after_a_change_of_course(saved):
    _, build = CHANGED[saved["name"]]
    assert following(build(), saved["state"]) == saved["following"]


@pytest.mark.parametrize("saved", records("merged"), ids=label)
def test_a_merged_state_resumes_on_any_number_of_ranks(saved):
    for rests in saved["rests"].values():
        ranks = [MERGED[saved["name"]](rank, len(rests)) for rank in range(len(rests))]
        assert [digest(ds.iterate(state=saved["state"])) for ds in ranks] == rests


@pytest.mark.parametrize("saved", records("loaders"), ids=label)
def test_a_loader_resumes_without_its_framework(saved):
    from feedline.engine.origin import Origin
    from feedline.frameworks.loader import Loader

    loader = Loader(LOADED[saved["name"]](), Origin("to_torch", None))
    loader.load_state_dict(saved["state"])
    assert [digest(loader), digest(loader)] == saved["following"]


@pytest.mark.interop
@pytest.mark.parametrize("saved", records("loaders"), ids=label)
def test_a_loader_resumes(saved):
    loader = LOADED[saved["name"]]().to_torch()
    loader.load_state_dict(saved["state"])
    assert [digest(loader), digest(loader)] == saved["following"]


def test_the_state_in_a_trainers_checkpoint_resumes():
    ds = trained("uneven")  # As the Trainer runs it.
    saved = json.loads((VERSION_2 / "feedline_state_0.json").read_text())
    batches = [*ds.iterate(state=saved["iterator"]), *ds]
    assert [{"following": [batch["number"].tolist() for batch in batches]}] == records("trainer")


@pytest.mark.interop
def test_a_trainer_resumes(tmp_path):
    from tests.released.pinned_2 import training

    training.train(tmp_path / "first")  # For the files that are transformers' own.
    checkpoint = tmp_path / "first" / training.CHECKPOINT
    shutil.copy(VERSION_2 / training.FILE, checkpoint)
    assert [{"following": training.train(tmp_path / "second", checkpoint)}] == records("trainer")
