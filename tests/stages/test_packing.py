"""Best-fit rows, the causal format, the padding of labels, and batches by tokens."""

import json
import os
from itertools import islice

import numpy as np
import pytest

import feedline as fl
from feedline import Dataset
from feedline.persist import version1
from feedline.persist.segments.folder import SegmentFolder
from feedline.testing import assert_resumes, assert_same

CHATS = [{"input_ids": [5, 6, 7], "labels": [-100, 6, 7]}, {"input_ids": [8, 9], "labels": [8, 9]}]


def of(*elements):
    return Dataset.from_sequence(list(elements))


def lists(row):
    return {key: value.tolist() for key, value in row.items()}


def numbered(lengths):
    """Example n holds only n + 1."""
    lengths = np.asarray(lengths)
    ids = fl.Ragged(np.repeat(np.arange(1, len(lengths) + 1), lengths), [0, *lengths.cumsum()])
    return Dataset.from_tensor_slices({"input_ids": ids})


def counts(rows, examples):
    return np.bincount(np.concatenate([row["input_ids"].ravel() for row in rows]), minlength=examples + 1)[1:].tolist()


def test_an_example_goes_to_the_fullest_row_with_room():
    rows = [row["input_ids"].tolist() for row in numbered([3, 4, 1, 2, 0, 4]).pack(5, bins=2)]
    assert rows == [[1, 1, 1, 4, 4], [2, 2, 2, 2, 3], [6, 6, 6, 6, 0]]
    assert len(list(numbered([3, 4, 1, 2, 0, 4]).pack(5, bins=2, drop_remainder=True))) == 2


@pytest.mark.parametrize(("mean", "sigma"), [(4.5, 1.0), (5.0, 0.8), (5.5, 0.8), (5.5, 1.0), (6.0, 1.0)])
def test_rows_are_nearly_full(mean, sigma, monkeypatch):
    monkeypatch.setattr(fl.Ragged, "__iter__", None)  # No array is made for an example.
    lengths = np.random.default_rng(0).lognormal(mean, sigma, 4000).astype(int).clip(1, 1024)
    rows = list(numbered(lengths).pack(1024, bins=32, format="causal_lm"))
    assert counts(rows, 4000) == lengths.tolist()
    assert lengths.sum() / (1024 * len(rows)) >= 0.97


@pytest.mark.parametrize("options", [{"bins": 3}, {"bins": 5, "drop_remainder": True}, {"split": True, "bins": 3}])
def test_resumes_at_every_row_around_bad_examples(options):
    lengths = np.random.default_rng(1).integers(0, 12, 70)

    def check(example):
        assert 7 not in example["input_ids"]
        return example

    assert_resumes(lambda: numbered(lengths).map(check).pack(10, format="causal_lm", **options).ignore_errors())


def test_a_row_that_nothing_fits_does_not_make_a_late_resume_dear():
    calls = []

    def example(n):
        calls.append(n)
        return {"input_ids": np.full(7 if n else 5, n + 1)}

    ds = Dataset.range(10**9).map(example).pack(10, bins=4)
    with iter(ds) as rows:
        assert 1 in [row["input_ids"][0] for row in islice(rows, 3000)]
        state, following = json.dumps(rows.state_dict()), next(rows)
    calls.clear()
    with ds.iterate(state=json.loads(state)) as rows:
        assert_same(next(rows), following)
    assert min(calls) > 2950 and len(state) < 1000


def test_examples_that_have_grown_since_the_state_are_all_packed():
    with iter(numbered([3] * 30).map(lambda row: row).pack(10, bins=3)) as rows:
        next(rows)
        state = rows.state_dict()
    longer = numbered([3] * 30).map(lambda row: {"input_ids": row["input_ids"].repeat(2)})
    assert counts(longer.pack(10, bins=3).iterate(state=state), 30) == [0] * 3 + [6] * 27


def test_ranks_get_each_example_once():
    lengths = np.random.default_rng(2).integers(1, 9, 101).tolist()

    def pack(ds):
        return ds.pack(8, bins=4, format="causal_lm")

    for build in (
        lambda rank: pack(numbered(lengths)).partition(4).distribute(rank, 2, remainder="uneven"),
        lambda rank: pack(numbered(lengths).distribute(rank, 2, remainder="pad")),
    ):
        assert counts([row for rank in range(2) for row in build(rank)], 101) == lengths


def test_the_causal_format():
    assert lists(of(*CHATS).pack(7, format="causal_lm", pad_value=3).peek()) == {
        "input_ids": [5, 6, 7, 8, 9, 3, 3],
        "labels": [-100, 6, 7, -100, 9, -100, -100],
        "position_ids": [0, 1, 2, 0, 1, 0, 0],
    }
    rows = list(of({"input_ids": np.arange(1, 6, dtype=np.uint16)}).pack(3, split=True, format="causal_lm"))
    assert [row["labels"].tolist() for row in rows] == [[-100, 2, 3], [-100, 5, -100]]
    assert {value.dtype for value in rows[0].values()} == {np.dtype(np.int64)}


def test_the_causal_format_applies_masks_and_drops_other_keys():
    examples = of(
        {"input_ids": [0, 1, 2], "attention_mask": [0, 1, 1], "text": "a"},
        {"input_ids": [3, 4, 5], "assistant_masks": [0, 0, 1], "labels": None},
        {"input_ids": []},
        [6, 7],
    )
    row = examples.pack(7, format="causal_lm").peek()
    assert row["input_ids"].tolist() == [1, 2, 3, 4, 5, 6, 7]
    assert row["labels"].tolist() == [-100, 2, -100, -100, 5, -100, 7]


@pytest.mark.parametrize(
    ("example", "message"),
    [
        ({"tokens": [1]}, "needs a dict with 'input_ids'"),
        ({"input_ids": [1, 2], "labels": [2]}, "as long as"),
        ({"input_ids": [0.5]}, "must hold integers"),
        ({"input_ids": [[1, 2]]}, "1-D"),
    ],
)
def test_a_bad_example_costs_only_itself(example, message):
    ds = of(CHATS[0], example, CHATS[1]).pack(5, format="causal_lm")
    with pytest.raises((TypeError, ValueError), match=message):
        list(ds)
    assert [row["input_ids"].tolist() for row in ds.ignore_errors()] == [[5, 6, 7, 8, 9]]


PADDERS = {
    "pack": lambda ds, *value: ds.pack(3, **dict(zip(["pad_value"], value))).batch(2),
    "padded_batch": lambda ds, *value: ds.padded_batch(2, None, *value),
    "buckets": lambda ds, *value: ds.bucket_by_sequence_length("labels", [9], [2, 2], None, *value),
    "batch_by_tokens": lambda ds, *value: ds.batch_by_tokens("labels", 9, **dict(zip(["padding_values"], value))),
}


@pytest.mark.parametrize("name", PADDERS)
def test_labels_are_not_padded_with_a_token(name):
    def padding(ds, *value):
        padded = PADDERS[name](ds, *value)
        assert padded.element_spec["labels"].dtype == padded.peek()["labels"].dtype
        return padded.peek()["labels"][1, 2]

    chats, ids = of(*CHATS), fl.Ragged(np.arange(5, dtype=np.uint16), [0, 3, 5])
    assert padding(chats) == padding(chats, 50256) == padding(chats, {"input_ids": 1}) == -100
    assert padding(Dataset.from_tensor_slices({"input_ids": ids, "labels": ids})) == -100
    assert (padding(chats, {"labels": 0}), padding(chats, -1)) == (0, -1)
    assert padding(chats.map(lambda chat: {"labels": chat["labels"]})) == 0


def test_labels_of_whole_examples_stay_as_they_are():
    batch = of(({"input_ids": [1], "labels": np.uint8(3)}, 1)).padded_batch(1).peek()
    assert batch[0]["labels"].dtype == np.uint8


@pytest.mark.parametrize(
    ("dtype", "value"), [("i8", {"label": 1}), ("u2", -1), ("u1", 256), ("?", 2), ("f2", 1e9), ("i4", "x")]
)
def test_a_wrong_pad_value_raises(dtype, value):
    with pytest.raises((TypeError, ValueError), match=r"pad_value names|does not fit"):
        list(of({"t": np.ones(1, dtype)}).pack(2, pad_value=value).ignore_errors())


@pytest.mark.parametrize("name", PADDERS)
@pytest.mark.parametrize(("value", "served"), [((), False), (({"labels": -100},), True)])
def test_a_cache_with_the_old_padding_is_not_served(name, value, served, tmp_path):
    padded, stored = PADDERS[name](of(*CHATS), *value), {"input_ids": 7, "labels": 7}
    list(of(stored).cache(tmp_path, version=1))
    (entry,) = (path for path in tmp_path.iterdir() if path.name.startswith("all-"))
    folder = SegmentFolder(str(entry))
    manifest = folder.read_manifest()
    folder.write_manifest(manifest._replace(about={name: manifest.about[name] for name in ("key", "seeds")}))
    os.rename(entry, version1.entry_of(str(tmp_path), "all", padded._stage, 1, False))
    assert_same(list(padded.cache(tmp_path, version=1)), [stored] if served else list(padded))


def test_cu_seqlens():
    offsets, longest = fl.cu_seqlens(np.array([[0, 1, 2, 0], [5, 6, 0, 0]]))
    assert (offsets.tolist(), offsets.dtype, longest) == ([0, 3, 4, 6, 7, 8], np.int32, 3)
    assert fl.cu_seqlens([])[0].tolist() == [0]
    with pytest.raises(ValueError, match="one or two axes"):
        fl.cu_seqlens(np.zeros((1, 1, 1), int))


@pytest.mark.interop
@pytest.mark.parametrize(("family", "attention"), [("gpt2", "eager"), ("llama", "sdpa")])
def test_the_packed_loss_is_that_of_the_examples(family, attention):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(family, **sizes, intermediate_size=16, initializer_range=0.5)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention).eval()
    rng = np.random.default_rng(0)
    tokens = [rng.integers(0, 50, length) for length in rng.integers(3, 20, 12)]
    chats = of(
        *({"input_ids": ids, "labels": np.where(np.arange(len(ids)) < len(ids) % 3, -100, ids)} for ids in tokens)
    )

    def mean_loss(batches):
        losses = [
            (model(**batch, use_cache=False).loss.item(), (batch["labels"][:, 1:] != -100).sum()) for batch in batches
        ]
        return np.average([loss for loss, _ in losses], weights=[int(count) for _, count in losses])

    packed = list(chats.pack(32, bins=3, format="causal_lm").batch(2).to_torch())
    assert mean_loss(packed) == pytest.approx(mean_loss(chats.batch(1).to_torch()), rel=1e-5)
    offsets, longest = fl.cu_seqlens(packed[0]["position_ids"])
    assert (offsets.dtype, offsets[-1], type(longest)) == (torch.int32, 64, int)


@pytest.mark.parametrize("length", ["mel", lambda clip: len(clip["mel"])])
@pytest.mark.parametrize("make", [np.zeros, lambda shape: np.zeros(shape).tolist()])
def test_features_by_time_must_be_measured_along_time(length, make):
    clips = Dataset.range(9).map(lambda n: {"mel": make((8, 50 + n))})
    with pytest.raises(ValueError, match="Measure that axis"):
        list(clips.batch_by_tokens(length, 200).ignore_errors())
    batches = clips.batch_by_tokens(lambda clip: len(clip["mel"][0]), 200)
    assert [batch["mel"].shape for batch in batches] == [(3, 8, 52), (3, 8, 55), (3, 8, 58)]


def test_mono_and_stereo_clips_must_be_measured_along_time():
    clips = Dataset.range(9).map(lambda n: {"wave": np.zeros((1 + n % 2, 800 + n))})
    with pytest.raises(ValueError, match="Measure that axis"):
        list(clips.batch_by_tokens("wave", 2000))
    embedded = Dataset.range(9).map(lambda n: {"words": np.zeros((1 + n % 2, 800))})
    assert [len(batch["words"]) for batch in embedded.batch_by_tokens("words", 10)] == [5, 4]


@pytest.mark.parametrize("text", ["19.5", b"19"])
def test_a_duration_in_text_is_not_measured_in_characters(text):
    with pytest.raises(TypeError, match="measured in characters"):
        list(Dataset.from_sequence([{"seconds": text}] * 3).batch_by_tokens("seconds", 40).ignore_errors())
    lines = Dataset.from_sequence([{"text": "a b"}, {"text": "19.5"}])
    assert len(lines.batch_by_tokens("text", 40).peek()["text"]) == 2


@pytest.mark.parametrize("length", ["seconds", lambda clip: clip["seconds"]])
def test_lengths_may_be_seconds(length):
    clips = Dataset.from_tensor_slices({"seconds": [0.25, 0.5, 0.25, 0.75, 1.5]})
    assert [len(batch["seconds"]) for batch in clips.batch_by_tokens(length, 1.5)] == [3, 1, 1]
    with pytest.raises(ValueError, match="finite"):
        list(Dataset.from_tensor_slices({"seconds": [np.nan]}).batch_by_tokens(length, 1.5))


def test_sorting_saves_padding_and_keeps_the_budget():
    lengths = np.random.default_rng(0).lognormal(3, 0.8, 2000).astype(int).clip(1, 400)
    batches = list(numbered(lengths).batch_by_tokens("input_ids", 400, sort_window=700))
    sizes = [batch["input_ids"].size for batch in batches]
    assert counts(batches, 2000) == lengths.tolist()
    assert max(sizes) <= 400 and lengths.sum() / sum(sizes) > 0.9
