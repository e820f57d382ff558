import json
from pathlib import Path

import pytest

from tests.cli.inputs import write

SCRIPT = """
import feedline as fl
print("loading")
dataset = fl.Dataset.range(100).map(lambda x: x + 1, name="<b>add</b>").batch(10)
def build():
    return dataset
def broken():
    return fl.CsvDataset("train.py", delimiter="ab")
def needy(size):
    return dataset
failing = dataset.map(lambda x: {}["key"])
if __name__ == "__main__":
    raise AssertionError("training started")
"""


@pytest.fixture(autouse=True)
def script(feedline):
    write("train.py", SCRIPT)


def test_profile_writes_a_page_and_a_trace(feedline):
    status, out, err = feedline.attempt("profile train.py:dataset --html report.html --trace trace.json")
    page = Path("report.html").read_text()
    assert (status, err) == (0, "loading\n")
    assert "<b>add</b>" in out
    assert "&lt;b&gt;add" in page
    assert "<b>add" not in page
    assert json.loads(Path("trace.json").read_text())


def test_what_the_script_prints_stays_out_of_the_json(feedline):
    assert "bottleneck" in json.loads(feedline.attempt("profile train.py:build --json --max-elements 3").out)


@pytest.mark.parametrize(
    ("target", "status", "words"),
    [
        ("train.py", 2, "as in train.py:dataset"),
        ("train.py:nothing", 2, "Its datasets: dataset, failing."),
        ("train.py:needy", 2, "no arguments"),
        ("train.py:fl", 2, "is a module"),
        ("train.py:dataset --html train.py --overwrite", 2, "is an input"),
        ("exits.py:dataset", 2, "exits when it is run"),
        ("train.py:broken", 1, "train.py, line 8: ValueError: delimiter= must"),
        ("train.py:failing", 1, "train.py, line 11: KeyError"),
    ],
)
def test_mistakes(feedline, target, status, words):
    write("exits.py", "raise SystemExit(0)")
    outcome = feedline.attempt(f"profile {target}")
    assert (outcome.status, outcome.out) == (status, "")
    assert words in outcome.err.splitlines()[-1]
