import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feedline.elements.chunk import Columns
from feedline.elements.ragged import VarLenArray
from feedline.elements.spec import ArraySpec
from feedline.formats.example import parsing as example_module
from feedline.formats.example.encoding import encode_example, encode_sequence_example
from feedline.formats.example.features import FixedLenFeature, FixedLenSequenceFeature, RaggedFeature, VarLenFeature
from feedline.formats.example.parsing import (
    ExampleParser,
    ParseError,
    parse_example,
    parse_sequence_example,
    parse_single_example,
    parse_single_sequence_example,
)
from feedline.formats.example.schema import list_record
from feedline.formats.example.wire import message_field
from tests.example_records import DTYPES, VALUES, example, feature, plain

INT = FixedLenFeature([], "int64")
SPEC = {
    "id": INT,
    "weight": FixedLenFeature([], "float32", default_value=0.5),
    "name": FixedLenFeature([], bytes, default_value="none"),
    "box": FixedLenFeature([2, 1], "float32", default_value=[7, 8]),
    "tokens": VarLenFeature("int64"),
    "words": RaggedFeature(bytes, value_key="text"),
}
PADDED = {"tokens": FixedLenSequenceFeature([], "int64", allow_missing=True)}
RECORDS = [
    encode_example(
        {"id": -1, "weight": 2.0, "name": b"a\0", "box": [1.0, 2.0], "tokens": range(99), "text": ["x", ""]}
    ),
    encode_example({"tokens": [2**40], "id": 300}),
]


def test_one_record_gives_scalars_bytes_and_arrays():
    parsed = parse_single_example(RECORDS[1], SPEC)
    assert list(parsed) == list(SPEC)
    assert list(map(type, parsed.values())) == [np.int64, np.float32, bytes, np.ndarray, VarLenArray, VarLenArray]
    assert [np.asarray(value).tolist() for value in parsed.values()] == [300, 0.5, b"none", [[7], [8]], [2**40], []]


@pytest.mark.parametrize("spec", [SPEC, PADDED, None, {}])
@pytest.mark.parametrize("records", [RECORDS, np.array(RECORDS, object), []])
def test_the_rows_of_a_chunk_are_the_records_parsed_alone(spec, records):
    parser = pickle.loads(pickle.dumps(ExampleParser(spec)))
    chunk = parser.parse_chunk(records)
    assert isinstance(chunk, Columns) == (spec not in (PADDED, None))
    assert list(map(plain, chunk.rows())) == [plain(parser.parse_one(record)) for record in records]


def test_a_batch_with_no_spec_has_every_key_of_any_record():
    batch = parse_example([encode_example({"a": 1, "no kind": []}), encode_example({"b": ["x", "y"]})])
    assert {key: rows.to_list() for key, rows in batch.items()} == {
        "a": [[1], []],
        "no kind": [[], []],
        "b": [[], [b"x", b"y"]],
    }


@pytest.mark.parametrize("value", [2**62 + 1, 0.1, b"x"])
def test_a_feature_with_no_kind_joins_any_other_and_is_written_back_as_it_was(value):
    records = [encode_example({"x": []}), encode_example({"x": value})]
    empty, filled = (parse_single_example(record)["x"] for record in records)
    assert plain(np.concatenate([empty, filled])) == plain(filled) == plain(parse_example(records)["x"].values)
    assert [encode_example({"x": empty}), encode_example({"x": filled})] == records


def test_results_belong_to_the_receiver():
    parser = ExampleParser(SPEC)
    for parse in (lambda: parser.parse_one(RECORDS[1]), lambda: parser.parse_batch(RECORDS)):
        before = plain(parse())
        for key in ("box", "tokens"):
            value = parse()[key]
            getattr(value, "values", value).fill(0)
        assert plain(parse()) == before


def test_threads_share_a_parser():
    parser = ExampleParser(SPEC)
    batches = [[encode_example({"id": i, "tokens": [i] * i})] * 200 for i in range(16)]
    with ThreadPoolExecutor(4) as pool:
        parsed = list(pool.map(parser.parse_batch, batches))
    assert [batch["tokens"].to_list() for batch in parsed] == [[[i] * i] * 200 for i in range(16)]


def test_signatures():
    parser = ExampleParser({"box": SPEC["box"], "words": SPEC["words"], **PADDED})
    for batched, leading in [(False, ()), (True, (None,))]:
        assert parser.signature(batched) == {
            "box": ArraySpec((*leading, 2, 1), "float32"),
            "words": ArraySpec((*leading, None), bytes, ragged=True),
            "tokens": ArraySpec((*leading, None), "int64"),
        }
    assert ExampleParser(None).signature(True) is None


def test_a_description_depends_on_the_features_and_not_on_their_order():
    assert ExampleParser(SPEC).describe() == ExampleParser(dict(reversed(SPEC.items()))).describe()
    specs = [None, {}, SPEC, {**SPEC, "weight": FixedLenFeature([], "float32", default_value=0.25)}]
    assert len({ExampleParser(spec).__feedline_fingerprint__() for spec in specs}) == len(specs)


def test_an_equal_spec_is_compiled_once():
    parsers = [example_module.example_parser({"x": FixedLenFeature([1], float, [np.nan])}) for _ in range(3)]
    assert parsers[0] is parsers[1] is parsers[2]


def test_a_spec_that_changes_between_calls_is_followed():
    spec = {"x": FixedLenFeature([], "int64", 1)}
    assert parse_single_example(b"", spec) == {"x": 1}
    spec["x"] = FixedLenFeature([], "int64", 2)
    assert parse_single_example(b"", spec) == {"x": 2}
    spec["y"] = spec.pop("x")
    assert parse_single_example(b"", spec) == {"y": 2}
    spec.clear()
    assert parse_single_example(b"", spec) == {}


@given(st.lists(VALUES["int64"], max_size=150), st.booleans())
def test_integers_of_every_length(values, packed):
    scalars = [example(("x", feature("int64", [value], packed))) for value in values]
    assert parse_example(scalars, {"x": INT})["x"].tolist() == values
    assert parse_single_example(example(("x", feature("int64", values, packed))))["x"].tolist() == values


def test_many_similar_keys_are_told_apart():
    row = {f"{'p' * (i % 12)}{i}{'s' * (i % 13)}": i for i in range(2000)} | {"": -1, "\0": -2}
    assert parse_single_example(encode_example(row), dict.fromkeys(reversed(row), INT)) == row


@pytest.mark.parametrize(
    "record",
    [
        example(("x", feature("int64", [1]) + feature("int64", [2], packed=False))),
        example(("x", feature("float", [5.0]) + feature("int64", [1, 2]))),
        example(("x", message_field(3, b"\x0a\x01\x01\x10\x09\x0a\x01\x02") + b"\x20\x01")),
        example(("x", feature("int64", [9]))) + example(("x", feature("int64", [1, 2]))),
        message_field(1, message_field(1, message_field(2, feature("int64", [1, 2])) + message_field(1, b"x"))),
        bytearray(encode_example({"x": [1, 2]})),
        memoryview(encode_example({"x": [1, 2]})),
    ],
    ids=["two lists", "kind replaced", "unknown fields", "concatenated", "value first", "bytearray", "memoryview"],
)
def test_every_legal_spelling_gives_the_same_values(record):
    assert parse_example([record], {"x": FixedLenFeature([2], "int64")})["x"].tolist() == [[1, 2]]
    assert parse_single_example(record)["x"].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (encode_example({"Labels": 1, "image": b""}), r"'label' is missing.*Did you mean 'Labels'\?.*default_value"),
        (encode_example({"label": 1.5}), r"'label' should hold 1 int64 value.*holds 1 float value: \[1.5\].*dtype"),
        (encode_example({"label": range(9)}), r"holds 9 int64 values: \[0, 1, 2, 3, \.\.\.\].*VarLenFeature"),
        (example(("label", feature("int64"))), "holds 0 int64 values"),
        (encode_example({"label": []}), "no kind, which counts as missing"),
        (encode_sequence_example({}, {"label": [1]}), "use parse_sequence_example"),
        (example(("label", b"\x1a\x03\x0a\x01\x80")), "'label'.*malformed"),
        (example(("label", b"\x1a\x0d\x0a\x0b" + b"\x80" * 10 + b"\x01")), "'label'.*malformed"),
        (encode_example({"label": 1})[:-1], "not an Example"),
        (b"\x1b[2Jplain text", r"not an Example: its 14 bytes begin b'\\x1b"),
        ("text", "is bytes, not str"),
        (None, "is bytes, not NoneType"),
    ],
)
def test_errors_say_what_is_wrong_and_where(record, message):
    good = encode_example({"label": 1})
    with pytest.raises(ParseError, match=message) as raised:
        parse_example([good, good, record, b"\xff"], {"label": INT})
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (copy.index, str(copy)) == (2, str(raised.value))
    with pytest.raises(ParseError, match=message):
        parse_single_example(record, {"label": INT})


@pytest.mark.parametrize("spec", [SPEC, PADDED, None])
@pytest.mark.parametrize("method", ["parse_chunk", "parse_batch"])
def test_every_layout_reports_the_first_bad_record(spec, method):
    with pytest.raises(ParseError) as raised:
        getattr(ExampleParser(spec), method)([*RECORDS, b"\xff", None])
    assert raised.value.index == 2


def test_feature_list_errors_name_the_step():
    record = encode_sequence_example({"id": 1}, {"steps": [[1], [2, 3]]})
    steps = FixedLenSequenceFeature([], "int64")
    with pytest.raises(ParseError, match=r"'steps', at step 1, should hold 1 int64 value a step.*holds 2"):
        parse_single_sequence_example(record, None, {"steps": steps})
    with pytest.raises(ParseError, match=r"Did you mean 'steps'.*allow_missing"):
        parse_single_sequence_example(record, None, {"step": steps})
    with pytest.raises(ParseError, match="move it to context_features"):
        parse_single_sequence_example(record, None, {"id": steps})


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: parse_single_example(RECORDS, SPEC), ValueError, "Use parse_example"),
        (lambda: parse_example(np.array([RECORDS], object), SPEC), ValueError, r"shape \(1, 2\)"),
        (lambda: parse_example(np.array(RECORDS), SPEC), TypeError, "trailing NULs"),
        (lambda: parse_example(RECORDS, [INT]), TypeError, "A spec is a dict"),
        (lambda: parse_example(RECORDS, {"id": "int64"}), TypeError, "must be one of"),
        (lambda: parse_example(RECORDS, {"x": FixedLenSequenceFeature([], int)}), ValueError, "allow_missing=True"),
        (lambda: parse_sequence_example(RECORDS, None, {"x": INT}), ValueError, "use FixedLenSequenceFeature"),
        (lambda: parse_sequence_example(RECORDS), ValueError, "Give context_features"),
    ],
)
def test_misuse_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()


SEEDS = [*RECORDS, encode_sequence_example({"id": 1}, {"tokens": [[1], [2]], "text": [["a"], []]})]


@settings(max_examples=1000)
@given(
    st.sampled_from(SEEDS),
    st.lists(st.tuples(st.integers(0, 999), st.integers(0, 1), st.binary(max_size=2)), max_size=3),
)
def test_mutated_bytes_parse_or_raise_a_parse_error(record, edits):
    for place, removed, inserted in edits:
        place %= len(record)
        record = record[:place] + inserted + record[place + removed :]
    list_record(record)
    with suppress(ParseError):
        parse_sequence_example([record], None, {**PADDED, "words": SPEC["words"]})
    for parser in (ExampleParser(SPEC), ExampleParser(None)):
        try:
            alone = parser.parse_one(record)
        except ParseError:
            with pytest.raises(ParseError):
                parser.parse_batch([record])
        else:
            assert plain(alone) == {key: plain(rows[0]) for key, rows in parser.parse_batch([record]).items()}


@pytest.mark.parametrize("seed", range(5))
def test_a_batch_equals_its_records_alone_when_their_key_order_comes_and_goes(seed):
    rng = np.random.default_rng(seed)
    names = ["a", "b", "a_long_name_1", "a_long_name_2"]
    spec = {name: FixedLenFeature([], "int64", default_value=-7) for name in names}
    spec |= {"weight": FixedLenFeature([], "float32", default_value=0.5), "tokens": VarLenFeature("int64")}

    def record(number):
        entries = [(name, feature("int64", [number * 1000 + place])) for place, name in enumerate(names)]
        entries += [("weight", feature("float", [number])), ("tokens", feature("int64", range(number % 4)))]
        one, other = rng.integers(len(entries), size=2)
        change = rng.integers(20)
        if change == 0:
            entries[one], entries[other] = entries[other], entries[one]
        elif change == 1:
            del entries[one]
        elif change == 2:
            entries.append((names[one % 4], feature("int64", [-number], packed=False)))
        elif change == 3:
            entries[one] = entries[one][0], b""
        return example(*entries)

    records = [record(number) for number in range(900)]
    batch, alone = parse_example(records, spec), [parse_single_example(record, spec) for record in records]
    assert batch["tokens"].to_list() == [row["tokens"].tolist() for row in alone]
    for name in *names, "weight":
        assert batch[name].tolist() == [row[name] for row in alone]


@pytest.mark.parametrize("key", ["a", "four", "twelve_bytes", "thirteen_byte", "k" * 60, "k" * 61])
@pytest.mark.parametrize("kind", ["int64", "float"])
def test_a_record_with_any_byte_changed_reads_after_others_as_it_does_alone(key, kind):
    spec = {key: FixedLenFeature([], DTYPES[kind], default_value=-7)}

    def outcome(parse):
        try:
            return np.asarray(parse()).tobytes()
        except ParseError:
            return None

    for value in 5, 300_000, 2**55:
        sound = example((key, feature(kind, [value])), ("rest", feature("bytes", [bytes(20)])))
        for place, bit in itertools.product(range(len(sound) - 25), (1, 2, 128)):
            record = sound[:place] + bytes([sound[place] ^ bit]) + sound[place + 1 :]
            alone = outcome(lambda: parse_single_example(record, spec)[key])  # noqa: B023
            assert outcome(lambda: parse_example([sound, record], spec)[key][1]) == alone  # noqa: B023


@pytest.mark.parametrize("most_bits", [7, 14, 21, 28, 29, 64])
def test_long_lists_of_integers_of_every_length(most_bits):
    rng = np.random.default_rng(most_bits)
    rows = [
        (rng.integers(0, 2**64, count, np.uint64) >> (64 - rng.integers(1, most_bits + 1, count, np.uint64))).view(int)
        for count in range(150)
    ]
    records = [example(("x", feature("int64", row.tolist()))) for row in rows]
    parsed = parse_example(records, {"x": VarLenFeature("int64")})["x"]
    assert parsed.to_list() == [row.tolist() for row in rows]
