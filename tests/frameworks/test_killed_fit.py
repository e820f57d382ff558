import json
import signal
import sys
from pathlib import Path

import pytest

from tests.frameworks.test_ranks import free_port, run_together

pytestmark = [pytest.mark.interop, pytest.mark.xdist_group("ranks")]


def test_lightning_fits_with_validation_on_two_ranks_is_killed_and_resumes_to_the_same_weights(tmp_path):
    def run(phase, code):
        commands = [[sys.executable, Path(__file__).with_name("killed_fit.py"), rank, phase] for rank in "01"]
        run_together(tmp_path, commands, code, MASTER_ADDR="127.0.0.1", MASTER_PORT=free_port())
        return [json.loads((tmp_path / f"{phase}-{rank}.json").read_text()) for rank in "01"]

    one, other = run("first", -signal.SIGKILL)
    assert one["weights"] == other["weights"]
    assert run("resumed", 0) == 2 * [{"step": one["weights"], "epoch": one["weights"]}]
    _sanity_check, *evaluations = zip(one["evaluations"], other["evaluations"])
    assert len(evaluations) > 4
    for mine, theirs in evaluations:
        assert [sorted(a + b) for a, b in zip(mine, theirs)] == [list(range(1, 21, 2)), list(range(7))]
    assert sorted(one["predicted"] + other["predicted"]) == list(range(9))
    assert sorted(one["fabric"] + other["fabric"]) == list(range(8))
