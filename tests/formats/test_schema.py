import json

import pytest

from feedline.formats.example.encoding import encode_example, encode_sequence_example
from feedline.formats.example.features import FixedLenFeature, VarLenFeature
from feedline.formats.example.parsing import parse_example
from feedline.formats.example.schema import infer_spec, list_record
from feedline.formats.tfrecord.format import TFRecordFormat
from tests.record_files import read_file_as


def test_a_listing_accounts_for_the_bytes():
    record = encode_example({"ids": [1, 300], "text": "hello", "gap": []})
    listing = list_record(record)
    assert listing.kind == "example"
    summary = {key: (item.kind, item.key_bytes, item.payload_bytes) for key, item in listing.features.items()}
    assert summary == {"ids": ("int64", 3, 3), "text": ("bytes", 4, 5), "gap": (None, 3, 0)}
    assert sum(item.total_bytes for item in listing.features.values()) == len(record) - 2


def test_a_sequence_example_lists_its_steps():
    listing = list_record(encode_sequence_example({"id": 1}, {"x": [[1.0], [2.0, 3.0]]}))
    steps = listing.feature_lists["x"]
    assert (listing.kind, list(listing.features)) == ("sequence_example", ["id"])
    assert (steps.kind, steps.payload_bytes, [step.tolist() for step in steps.steps]) == ("float", 12, [[1], [2, 3]])


@pytest.mark.parametrize("record", [b"text", b"\x08\x01", b"\x1a\x01x", b"\x0a\x02\x10\x01", b"\x0a\x05hello"])
def test_other_messages_are_not_examples(record):
    assert list_record(record) is None
    with pytest.raises(ValueError, match="Record 1 is not an Example"):
        infer_spec([b"", record])


def test_only_a_feature_that_every_record_has_at_one_length_is_fixed():
    rows = [{"one": 1, "two": [1.0, 2.0], "varies": ["a"], "rare": 1, "gap": 1}, {"varies": ["a", "b"], "gap": []}]
    assert infer_spec(encode_example({**row, "one": 1, "two": [0.0, 0.0], "never": []}) for row in rows) == {
        "one": FixedLenFeature([], "int64"),
        "two": FixedLenFeature([2], "float32"),
        "varies": VarLenFeature(bytes),
        "rare": VarLenFeature("int64"),
        "gap": VarLenFeature("int64"),
    }


def test_a_feature_of_two_kinds_has_no_spec():
    with pytest.raises(ValueError, match="'x' is int64 in record 0 but float in record 1"):
        infer_spec([encode_example({"x": 1}), encode_example({"x": 1.0})])


def summary_of(found):
    lengths = [0 if item.values is None else len(item.values) for item in found]
    kinds = [item.kind for item in found]
    return {
        "kind": next(filter(None, kinds), None),
        "min_len": min(lengths),
        "max_len": max(lengths),
        "present_in": len(found),
        "kind_unset_in": kinds.count(None),
    }


def test_the_corpus_matches_its_manifest(corpus):
    for name, expected in json.loads((corpus / "manifest.json").read_text())["files"].items():
        records = [
            record for block in read_file_as(TFRecordFormat(), str(corpus / name)) for record in block.chunk.rows()
        ]
        listings = list(map(list_record, records))
        assert {listing.kind if listing else "other" for listing in listings} <= {expected["kind"]}, name
        if expected["kind"] != "example":
            continue
        found = {}
        for listing in listings:
            for key, item in listing.features.items():
                found.setdefault(key, []).append(item)
        assert {key: summary_of(items) for key, items in found.items()} == expected["features"], name

        columns = parse_example(records, infer_spec(records))
        assert set(columns) == {key for key, item in expected["features"].items() if item["kind"]}, name
        for key, column in columns.items():
            listed = [value for item in found[key] if item.kind for value in item.values.tolist()]
            assert repr(getattr(column, "values", column).ravel().tolist()) == repr(listed), (name, key)
