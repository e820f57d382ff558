import json
import shlex
from typing import NamedTuple

import pytest

from feedline.cli import run


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


class Command:
    """Runs `feedline` in this process. A traceback would be an exception, and fail the test."""

    def __init__(self, capsys):
        self._capsys = capsys

    def attempt(self, line):
        status = run(shlex.split(line))
        return Outcome(status, *self._capsys.readouterr())

    def __call__(self, line):
        status, out, err = self.attempt(line)
        assert (status, err) == (0, "")
        return out

    def json(self, line):
        return json.loads(self(f"{line} --json"))

    def rows(self, files):
        return [json.loads(line) for line in self(f"head {files} -n 1000 --json").splitlines()]


@pytest.fixture
def feedline(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Command(capsys)
