"""--from script.py:name."""

import gzip
import importlib
import sys

import pytest

import feedline as fl
from feedline.formats import indexing
from feedline.storage import index as stored
from tests.cli.inputs import write

SCRIPT = """
import numpy as np
import feedline as fl

print("loaded")


class Pairs(fl.Format):
    def __init__(self, width=2):
        self.width = width

    def index(self, file):
        return None if file.is_compressed else range(0, file.size + 1, self.width)

    def read(self, file, block):
        with file.open() as data:
            content = data.read()[block.start : block.stop]
        for start in range(0, len(content), self.width):
            yield {"pair": np.frombuffer(content[start : start + self.width], np.uint8), "first": content[start]}


class Given(fl.Format):
    def __init__(self, *elements):
        self.elements = elements

    def read(self, file, block):
        yield from self.elements


class Broken(fl.Format):
    def read(self, file, block):
        yield {}["key"]


class Unfinished(fl.Format):
    pass


triples = Pairs(3)
records = Given(b"one", b"two")
words = Given("one", "two")
tuples = Given((np.float32(0.5), "a"))
mixed = Given({"x": 1, "ids": np.arange(2), "box": {"w": [np.int8(1)]}}, {"x": 1.5, "ids": np.arange(3), "no": None})
odd = Given({"x": 1}, {"x": {1}})
uneven = Given(np.zeros((2, 2)), np.zeros((2, 3)))
bad = Given(1, ValueError("a bad one"))
"""


@pytest.fixture
def succeed(feedline):
    write("mine.py", SCRIPT)
    write("data", b"abcdef")

    def run(line):
        status, out, err = feedline.attempt(line)
        assert (status, err) == (0, "loaded\n")
        return out

    return run


def test_count_takes_a_class_or_an_instance(succeed):
    write("packed", gzip.compress(b"abcd"))
    assert succeed("count data packed --from mine.py:Pairs") == "5\n"
    assert succeed("count data --from mine.py:triples") == "2\n"


def test_a_program_that_imports_the_format_uses_its_index(succeed, monkeypatch, tmp_path):
    succeed("index data --from mine.py:Pairs")
    monkeypatch.setattr(stored, "_summaries", {})
    monkeypatch.setattr(indexing, "build", lambda *_: pytest.fail("The file was scanned."))
    monkeypatch.syspath_prepend(tmp_path)
    try:
        assert fl.FileDataset("data", importlib.import_module("mine").Pairs())[2]["first"] == ord("e")
    finally:
        del sys.modules["mine"]


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("triples", [{"pair": [97, 98, 99], "first": 97}, {"pair": [100, 101, 102], "first": 100}]),
        ("triples --raw pair", [{"pair": "abc", "first": 97}, {"pair": "def", "first": 100}]),
        ("records", [{"b64": "b25l"}, {"b64": "dHdv"}]),
        ("words", [{"value": "one"}, {"value": "two"}]),
        ("tuples", [{"0": 0.5, "1": "a"}]),
        ("mixed", [{"x": 1.0, "ids": [0, 1], "box.w": 1}, {"x": 1.5, "ids": [0, 1, 2]}]),
    ],
)
def test_elements_become_records(feedline, succeed, name, rows):
    succeed(f"convert data out --from mine.py:{name}")
    assert feedline.rows("out") == rows
    assert succeed(f"size data --from mine.py:{name}").startswith(f"{len(rows)} record")


@pytest.mark.parametrize(
    ("given", "status", "words"),
    [
        ("mine.py", 2, "script.py:name"),
        ("absent.py:Pairs", 2, "absent.py"),
        ("mine.py:Absent", 2, "Its formats: Pairs, Given"),
        ("mine.py:np", 2, "not a feedline Format"),
        ("mine.py:Unfinished", 2, "does not define read"),
        ("mine.py:Pairs --delimiter ,", 2, "--delimiter does not apply to Pairs"),
        ("mine.py:Broken", 1, "mine.py, line 32: KeyError"),
        ("mine.py:odd", 1, "data, element 1: 'x' is a set"),
        ("mine.py:uneven", 1, "only the first axis may vary"),
        ("mine.py:bad", 1, "a bad one"),
    ],
)
def test_mistakes(feedline, succeed, given, status, words):
    outcome = feedline.attempt(f"convert data out --from {given}")
    assert outcome.status == status
    assert words in outcome.err.splitlines()[-1]
