"""A stored state gives the rest of its pass, and then the next. If one fails, mend the code and not the sample."""

import pytest

from tests.released.pinned.checkpointed import ADAPTED, HANDED_OVER, PIPELINES
from tests.released.pinned.stored import records
from tests.released.values import digest, digest_of_pass


def label(saved):
    return ": ".join(saved[key] for key in ("adapter", "name", "at") if key in saved)


def following(ds, state):
    return [digest_of_pass(ds.iterate(state=state)), digest_of_pass(iter(ds))]


@pytest.mark.parametrize("saved", records("states"), ids=label)
def test_a_state_resumes(saved):
    assert following(PIPELINES[saved["name"]](), saved["state"]) == saved["following"]


@pytest.mark.parametrize("saved", records("handovers"), ids=label)
def test_a_state_resumes_on_other_ranks(saved):
    _, build = HANDED_OVER[saved["name"]]
    assert following(build(), saved["state"]) == saved["following"]


@pytest.mark.interop
@pytest.mark.parametrize("saved", records("adapters"), ids=label)
def test_an_adapter_resumes(saved):
    loader = getattr(ADAPTED[saved["name"]](), saved["adapter"])()
    loader.load_state_dict(saved["state"])
    assert [digest(loader), digest(loader)] == saved["following"]
