"""inspect, head, count and verify."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import feedline as fl
from feedline._native.framing import frame
from tests.cli.inputs import encoded, write
from tests.record_files import flipped

RED, BLUE = (255, 0, 0), (0, 0, 255)


@pytest.fixture
def photos(feedline):
    rows = [
        {"image": encoded(np.full((8, 8, 3), RED)), "label": 3, "boxes": [0.5, np.nan], "note": "one"},
        {"image": encoded(np.full((4, 6, 3), BLUE)), "label": -1, "boxes": [2.0]},
    ]
    fl.io.write_tfrecords(rows, "photos", compression="GZIP")


def pasted(text):
    names = {"fl": fl}
    exec(text, names)
    return names


def test_inspect_describes_each_feature(feedline, photos):
    found = feedline.json("inspect photos")
    image, label, boxes, note = (found["features"][key] for key in ("image", "label", "boxes", "note"))
    assert (found["records"], found["files"][0]["compression"], found["kinds"]) == (2, "GZIP", {"example": 2})
    assert (image["contents"], image["heights"], image["widths"]) == ({"PNG": 2}, [4, 8], [6, 8])
    assert (label["kinds"], label["numbers"], note["present"]) == (["int64"], [-1, 3], 1)
    assert (boxes["lengths"], boxes["numbers"], boxes["nans"]) == ([1, 2], [0.5, 2.0], 1)
    assert 0.95 < sum(feature["share_of_bytes"] for feature in found["features"].values()) <= 1


def test_the_printed_spec_parses_the_records(feedline, photos):
    text = feedline("inspect photos")
    assert "PNG, 4 to 8 high, 6 to 8 wide" in text
    spec = pasted(text[text.index("spec = ") :])["spec"]
    assert fl.TFRecordDataset("photos").batch(2).parse_example(spec).peek()["label"].tolist() == [3, -1]


def test_inspect_recognises_sequence_examples_and_other_records(feedline):
    record = fl.io.encode_sequence_example({"id": 1}, {"steps": [[1, 2], [3, 4], [5, 6]]})
    write("clips", frame([record]))
    write("other", frame([b"plain text"]))
    assert "SequenceExamples" in feedline("inspect clips")
    assert "not Examples" in feedline("inspect other")
    assert "3 steps: [1, 2] [3, 4] [5, 6]" in feedline("head clips")
    assert "not an Example: 'plain text'" in feedline("head other")
    names = pasted(feedline.json("inspect clips")["spec"])
    assert fl.io.parse_single_sequence_example(record, names["context"], names["sequence"])[1]["steps"].shape == (3, 2)


def test_inspect_samples_the_whole_file_and_counts_all_of_it(feedline):
    fl.io.write_tfrecords([{"x": x} for x in range(2000)], "data")
    found = feedline.json("inspect data --sample 50")
    assert (found["records"], found["surveyed_records"]) == (2000, 50)
    assert found["features"]["x"]["numbers"][1] > 1500
    assert feedline.json("inspect data --sample 50 --all")["features"]["x"]["numbers"] == [0, 1999]


def test_a_feature_of_two_types_is_left_out_of_the_spec(feedline):
    write("data", frame([fl.io.encode_example({"x": x, "y": 1}) for x in (1, "one")]))
    assert "# 'x' is left out: it has more than one type." in feedline("inspect data")


def test_head_and_count_run_across_shards(feedline):
    fl.io.write_tfrecords([{"x": x} for x in range(6)], "data", num_shards=2)
    assert feedline("head data@2 --skip 2 -n 2 --json") == '{"x": 4}\n{"x": 1}\n'
    assert feedline("head data@2").count("Record") == 5
    assert feedline("count 'data-*'") == "6\n"
    assert [file["records"] for file in feedline.json("count data@2")["files"]] == [3, 3]


def test_json_has_no_bare_nan(feedline, photos):
    assert feedline.rows("photos")[0]["boxes"] == [0.5, "NaN"]


def test_head_draws_images(feedline, photos):
    assert feedline("head photos --images sheet.png") == "Drew 2 images in sheet.png.\n"
    with Image.open("sheet.png") as sheet:
        assert [sheet.getpixel((x, 90)) for x in (90, 260)] == [RED, BLUE]


def test_verify_lists_all_damage_and_salvages_the_rest(feedline):
    records = [b"record %d" % number for number in range(10)]
    content = frame(records)
    step = len(content) // 10
    write("data", flipped(flipped(content, 2 * step + 14), 5 * step + 1)[:-1])
    write("sound", content)
    assert feedline("verify sound") == "10 sound records in 1 file, and no damage.\n"
    status, out, _ = feedline.attempt("verify data sound --salvage saved.gz --json")
    damage = json.loads(out)["files"][0]["damage"]
    assert status == 1
    assert [(place["record"], place["offset"]) for place in damage] == [(n, n * step) for n in (2, 5, 9)]
    assert list(fl.TFRecordDataset("saved.gz", "GZIP")) == [records[n] for n in (0, 1, 3, 4, 6, 7, 8)] + records
    assert "7 sound records in 1 file, and damage in 3 places" in feedline.attempt("verify data").out


def test_every_file_of_the_corpus(feedline, corpus):
    manifest = json.loads((corpus / "manifest.json").read_text())
    assert manifest["files"]
    for name, facts in manifest["files"].items():
        path, records = corpus / name, facts["records"]
        found = feedline.json(f"inspect {path}")
        assert found["records"] == records == int(feedline(f"count {path}"))
        assert found["files"][0]["compression"] == (facts["compression"] or "none").replace("NONE", "none")
        assert feedline.json(f"verify {path}")["sound_records"] == records == feedline.json(f"size {path}")["records"]
        assert len(feedline.rows(path)) == min(records, 1000)
        assert feedline(f"head {path}").count("Record ") >= min(records, 5)
        assert all(feedline(f"{command} {path}") for command in ("inspect", "size", "verify"))
        if facts["kind"] == "example":
            kinds = {key: [seen["kind"]] if seen["kind"] else [] for key, seen in facts["features"].items()}
            assert {key: seen["kinds"] for key, seen in found["features"].items()} == kinds


def test_every_image_of_the_corpus(feedline, corpus):
    count = len(list((corpus / "images").iterdir()))
    feedline(f"convert '{corpus}/images/*' images")
    assert feedline.json(f"size '{corpus}/images/*'")["forms"]["plain"]["bytes"] == Path("images").stat().st_size
    assert feedline("head images --images sheet.png") == f"Drew {count} images in sheet.png.\n"
