"""A seed gives the same stream in every release, because a state holds seeds and no elements."""

import pytest

from tests.released.pinned.seeded import STREAMS
from tests.released.pinned.stored import records
from tests.released.values import digest_of_pass


@pytest.mark.parametrize("saved", records("streams"), ids=lambda saved: saved["name"])
def test_a_seed_gives_the_stream_that_it_gave(saved):
    ds = STREAMS[saved["name"]]()
    assert {epoch: digest_of_pass(ds.iterate(epoch=int(epoch))) for epoch in saved["passes"]} == saved["passes"]
