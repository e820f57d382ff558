"""Entering a TFRecord file at any offset, with no index."""

import random
from itertools import pairwise

import pytest

import feedline as fl
from feedline._native.framing import frame
from feedline.failures import is_skippable
from feedline.formats import indexing
from feedline.formats.tfrecord.format import TFRecordFormat
from tests.http_server import serve
from tests.record_files import flipped, outcomes, random_records, save

FORMAT = TFRecordFormat()
SMALL = random_records(3000)
FILES = {
    "small": SMALL,
    "empty": [b""] * 5000,
    "large": random_records(30, 150_000),
    "nested": [frame(random_records(1 + number % 9, seed=number)) for number in range(600)],
    "long chains": [frame(random_records(400, seed=number)) for number in range(12)],
    "nested twice": [frame([frame(SMALL[:150])] * 3)] * 8,
    "one": [frame(SMALL)],
}


def in_blocks(path, cuts):
    seen = []
    for ends in pairwise([0, *cuts, None]):
        try:
            for part in FORMAT.read(fl.File(path), fl.Block(*ends)):
                seen += [part] if isinstance(part, Exception) else part.chunk.rows()
        except fl.DataLossError as error:
            seen.append(error)
    return seen


def cuts_of(content, seed):
    return sorted(random.Random(seed).sample(range(1, len(content) + 20), 3 ** (1 + seed % 4)))


def good(seen):
    return [each for each in seen if isinstance(each, bytes)]


@pytest.mark.parametrize("name", FILES)
def test_blocks_hold_each_record_once(tmp_path, monkeypatch, name):
    monkeypatch.setattr(indexing, "bounds_of", None)
    path = save(tmp_path / "a", content := frame(FILES[name]))
    for seed in range(4):
        assert in_blocks(path, cuts_of(content, seed)) == FILES[name]


@pytest.mark.parametrize("seed", range(24))
def test_blocks_lose_to_damage_what_the_whole_file_does(tmp_path, seed):
    at = len(frame(SMALL[: 120 * seed]))
    content = frame(SMALL)
    damaged = [
        flipped(content, at + 2),
        flipped(content, at + 13),
        content[: at + 17],
        content[:at] + bytes(40) + content[at + 40 :],
    ][seed % 4]
    path = save(tmp_path / "a", damaged)
    seen = in_blocks(path, sorted({*cuts_of(content, seed), max(1, at - 300), at + 1}))
    assert good(seen) == good(outcomes(FORMAT, path)[0])
    (error,) = (each for each in seen if isinstance(each, Exception))
    assert is_skippable(error) and error.offset == at and error.record in (-1, 120 * seed)


def test_a_payload_that_passes_for_the_file_cannot_be_skipped(tmp_path):
    path = save(tmp_path / "a", frame([*SMALL, frame(SMALL), *SMALL]))
    *seen, error = in_blocks(path, [len(frame(SMALL)) + 500])[: len(SMALL) + 1]
    assert seen == SMALL and "holds TFRecord data of its own" in str(error) and not is_skippable(error)


def test_records_of_an_entered_block_have_no_number(tmp_path):
    at = len(frame(SMALL[:2000]))
    file = fl.File(save(tmp_path / "a", flipped(frame(SMALL), at + 13)))
    first = next(FORMAT.read(file, fl.Block(999)))
    for block in fl.Block(999), fl.Block(999, None, first.place_after(3)):
        (error,) = (part for part in FORMAT.read(file, block) if isinstance(part, Exception))
        assert f"the record at offset {at}:" in str(error)


def test_another_format_is_refused_at_once(tmp_path):
    with pytest.raises(fl.DataLossError, match="it holds text"):
        FORMAT.place_at(fl.File(save(tmp_path / "a", b"some text\n" * 999)), 50)


@pytest.mark.parametrize("length, requests", [(100, 2), (5000, 2), (20_000, 2), (100_000, 4), (600_000, 4)])
def test_a_remote_file_is_entered_with_few_requests(tmp_path, length, requests):
    save(tmp_path / "a", frame([bytes(length)] * (4_000_000 // length)))
    with serve(tmp_path) as server:
        start = FORMAT.place_at(fl.File(f"{server.url}/a"), 1_000_000)[0]
        assert start == -(-1_000_000 // (length + 16)) * (length + 16)
        assert server.requests <= requests
