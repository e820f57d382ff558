"""What a loader tells the other ranks."""

from unittest.mock import Mock

import pytest

from feedline import Dataset
from feedline.engine.origin import Origin
from feedline.frameworks.loader import Loader


@pytest.mark.parametrize("closed", [False, True])
def test_only_a_pass_that_reached_its_end_says_that_it_has_ended(closed):
    ds, exchange = Dataset.from_generator(lambda: iter(range(1000))).batch(10), Mock()
    iterator = iter(ds)
    sending = Loader(ds, Origin("to_torch", None))._read(iterator, exchange, None)
    next(sending)
    if closed:
        iterator._pass.abandon()
    list(sending)
    assert [call.args for call in exchange.have.call_args_list if call.kwargs] == ([] if closed else [(100,)])
