"""Caches and checkpoints know a stage by its description, and by nothing else about its class."""

import importlib
import json
import os
import pkgutil
import re
import shutil
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import feedline as fl
import feedline.formats
import feedline.stages
from feedline import Dataset
from feedline.description import describe, tag_of, tagged
from feedline.engine.frozen import Frozen
from feedline.formats.protocol import Format
from feedline.persist.cache_key import key_of
from feedline.persist.fingerprint import fingerprint
from feedline.persist.recipe_digest import lines_of
from feedline.stages.take import Take
from tests.conformance.cases import SOURCES, STAGES, Knobs, build
from tests.released import samples
from tests.support import ints, run_script

BASES = {"Stage", "Unary", "Nary", "Transparent", "Table", "Calling", "Keyed", "Greedy", "Step", "Call"}
BASES |= {"Interleaving", "ChunkedFormat", "StreamedFormat", "_Shards", "_OnColumns", "DivisibleFiles"}
MADE_WHILE_RUNNING = {"Stored", "IndexedFiles", "ReadFile", "Permutation", "Lookup", "_Certain"}
MADE_WHILE_RUNNING |= {"Refer", "Dereference", "_Paths", "_IndexedPortion", "BlockPermutation", "_InTurn", "Advance"}
MADE_WHILE_RUNNING |= {"ExcerptPortions", "ReadExcerpts", "_ReadExcerpt", "_Indexed"}


def descendants(base):
    for kind in base.__subclasses__():
        if kind.__module__.startswith("feedline."):
            yield kind
            yield from descendants(kind)


def key(ds):
    return key_of(ds._stage).digest


def digests(ds):
    return " ".join(line[:8] for line in lines_of(ds._stage))


def test_every_class_that_a_recipe_can_hold_has_a_tag_of_its_own():
    for package in feedline.stages, feedline.formats:
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if module.name != "feedline.formats.array_record":  # It needs an extra, and holds no part of a recipe.
                importlib.import_module(module.name)
    kinds = {*descendants(Frozen), *descendants(Format)}
    assert {kind.__name__ for kind in kinds if not tag_of(kind)} - BASES - MADE_WHILE_RUNNING == set()
    # A subclass that gives the same output may repeat its parent's tag.
    tags = Counter(tag_of(kind) for kind in kinds if tag_of(kind) != tag_of(kind.__base__))
    assert [tag for tag, count in tags.items() if tag and count > 1] == []


def untagged_in(value):
    if not type(value).__module__.startswith("feedline.") and isinstance(value, Format):
        return set()  # A user's format counts by its code.
    if tag_of(type(value)):
        value = describe(value).arguments
    elif isinstance(value, (Frozen, Format)) or (
        type(value).__module__.startswith("feedline.")
        and not hasattr(value, "__feedline_fingerprint__")
        and not hasattr(value, "identity")
    ):
        return {type(value).__name__}
    items = value.values() if isinstance(value, dict) else value if isinstance(value, (tuple, list)) else ()
    return {name for item in items for name in untagged_in(item)}


def test_no_method_puts_anything_untagged_in_a_recipe(tmp_path):
    found = {}
    for number, name in enumerate([*STAGES, *SOURCES]):
        (folder := tmp_path / str(number)).mkdir()
        found[name] = untagged_in(list(build(name, Knobs(folder))._stage.walk()))
    assert {name: kinds for name, kinds in found.items() if kinds} == {}


def test_a_description_is_a_tag_a_version_and_what_shapes_the_output():
    @tagged("pair", 3)
    class Pair(NamedTuple):
        left: int
        right: int

    class Child(Pair):
        pass

    assert describe(Pair(1, 2)) == ("pair", 3, {"left": 1, "right": 2})
    assert tag_of(Child) is None
    assert Dataset.range(9).take(3)._stage.describe() == ("take", 1, {"count": 3})
    assert Dataset.range(9).prefetch(3)._stage.describe() == ("prefetch", 1, {})


def test_the_order_of_fields_and_speed_settings_do_not_count():
    @tagged("box")
    @dataclass
    class Old:
        width: int
        height: int

    @tagged("box")
    @dataclass
    class New:
        height: int
        width: int
        threads: int = field(default=4, compare=False)

    assert fingerprint(Old(1, 2)) == fingerprint(New(2, 1)) != fingerprint(New(1, 2))


def test_a_raised_version_reaches_caches_and_checkpoints(monkeypatch):
    ds = Dataset.range(9).take(3)
    before, state = key(ds), iter(ds).state_dict()
    monkeypatch.setattr(Take, "__feedline_tag__", ("take", 2))
    assert key(ds) != before
    with pytest.raises(fl.CheckpointError, match="take"):
        ds.iterate(state=state)


def test_speed_settings_and_names_reach_neither(tmp_path):
    (path := tmp_path / "lines").write_text("1\n2\n")
    plain = fl.TextLineDataset(path).map(int).batch(2)
    tuned = fl.TextLineDataset(path, buffer_size=1 << 12, name="lines").prefetch(2)
    tuned = tuned.map(int, 3, executor="thread", name="parse").batch(2, num_parallel_calls=2)
    tuned = tuned.with_options(fl.Options(ram_budget=1 << 28))
    assert (key(tuned), digests(tuned)) == (key(plain), digests(plain))


def test_every_argument_that_shapes_the_output_reaches_both():
    numbers = Dataset.range(9)
    variants = [
        numbers,
        Dataset.range(1, 10),
        Dataset.range(9, output_type=np.int32),
        *(getattr(numbers, method)(count) for method in ("take", "skip", "repeat", "batch") for count in (2, 3)),
        numbers.batch(2, drop_remainder=True),
        numbers.padded_batch(2),
        numbers.padded_batch(2, padding_values=1),
        numbers.shuffle(seed=0),
        numbers.shuffle(3, seed=0),
        numbers.shuffle(3, seed=1),
        numbers.shuffle(3, seed=1, reshuffle_each_iteration=False),
        numbers.shard(2, 0),
        numbers.shard(2, 1),
        numbers.distribute(0, 2),
        numbers.distribute(0, 2, remainder="wrap"),
        numbers.enumerate(),
        numbers.enumerate(1),
        Dataset.zip(numbers, numbers),
        Dataset.zip({"a": numbers, "b": numbers}),
        *numbers.split([0.5, 0.5]),
        *numbers.split([0.5, 0.5], key=0),
        *numbers.split([0.5, 0.5], key=1),
    ]
    assert len(set(map(key, variants))) == len(set(map(digests, variants))) == len(variants)


def pinned():
    """None has a function, because bytecode differs between versions of Python."""
    rows = Dataset.from_tensor_slices({"x": np.arange(6, dtype="<i8"), "s": [b"%d" % x for x in range(6)]})
    numbers = Dataset.range(20)
    return {
        "batched": numbers.shuffle(5, seed=1).batch(4, drop_remainder=True),
        "rows": rows.skip(1).repeat(2).padded_batch(3),
        "split": rows.split([0.5, 0.5], key="s")[0],
        "mixed": Dataset.sample_from_datasets([numbers, numbers.shard(2, 1)], [0.25, 0.75], seed=2),
        "dealt": numbers.shuffle(seed=0).distribute(1, 2).enumerate(),
    }


def test_keys_and_digests_never_change():
    """If this fails, users' caches are rebuilt and their checkpoints refused. Mend the code and not these values."""
    assert {name: (key(ds), digests(ds)) for name, ds in pinned().items()} == {
        "batched": ("6e38cb676594e152", "197fc7a5 7b25ba4f f65380a7"),
        "rows": ("ae352a84915ca6c2", "e8285834 7aa6838c 6fe11c8d f667df53"),
        "split": ("10ccd2825849fc85", "e8285834 e586922f"),
        "mixed": ("14eb76c66e727415", "197fc7a5 9cd9d8b7 e6571638"),
        "dealt": ("f365828f10c3b7ca", "197fc7a5 cc7aef37 55a8ffb5 40723a35"),
    }


def test_the_digests_of_readers_never_change(tmp_path):
    (path := tmp_path / "table.csv").write_bytes(b"a,b\n1,x\n2,y\n")
    readers = fl.TextLineDataset(path), fl.FixedLengthRecordDataset(path, 4), fl.CsvDataset(path)
    assert list(map(digests, readers)) == ["42da2de4", "b88fece0", "88f38c09"]


RENAMED = [
    "Shuffle", "Permute", "Group", "Collate", "Stacked", "Padded", "Slices", "Transform", "Distribute", "KeyedPart",
    "Interleave", "Randomness", "UserFunction", "Content", "Ranks", "TextLineFormat", "CsvFormat", "TFRecordFormat",
    "Style", "ExampleParser", "_Arguments", "Manifest", "Recipe", "Batching", "Sources", "Cache",
]  # fmt: skip
MOVED = {
    "stages.shuffle": "stages.mixing",
    "formats.text": "formats.prose",
    "formats.example.features": "formats.declaring",
}
KEYS_AND_STATES = """
    spec = {"x": fl.io.FixedLenFeature([], np.int64), "y": fl.io.VarLenFeature(np.int64)}
    numbers = fl.Dataset.range(20)
    pipelines = [
        numbers.shuffle(5, seed=1).distribute(0, 2).map(lambda x: x + 1).batch(2),
        numbers.cache().shuffle(seed=0).split([0.5, 0.5], key=int)[0].padded_batch(2),
        fl.Dataset.from_tensor_slices(["table.csv"] * 2).interleave(lambda path: fl.TextLineDataset(path), 2),
        fl.Dataset.range(3).flat_map(lambda x: numbers.concatenate(fl.Dataset.range(x))),
        fl.TextLineDataset("table.csv"),
        fl.CsvDataset("table.csv"),
        fl.TFRecordDataset("records").parse_example(spec),
        fl.TFRecordDataset("records").map(lambda record: fl.io.parse_single_example(record, spec)),
        fl.Dataset.load("saved"),
    ]
    states, misses = [], 0
    for number, ds in enumerate(pipelines):
        elements = iter(ds.cache(f"cache/{number}"))
        list(elements)
        misses += elements.report().stages[-1].counts.get("misses", 0)
        with iter(ds) as elements:
            next(elements)
            state = elements.state_dict()
        states.append([os.listdir(f"cache/{number}"), state["pipeline"], state["position"]])
    print(json.dumps([fl.__file__, type(numbers.shuffle(2)._stage).__module__, misses, states]))
"""


def test_renaming_classes_and_moving_modules_changes_no_key_and_no_checkpoint(tmp_path):
    package = shutil.copytree(
        Path(fl.__file__).parent, tmp_path / "copy" / "feedline", ignore=shutil.ignore_patterns("__pycache__")
    )
    for native in "_native", "_image":  # An editable install keeps these apart from the sources.
        shutil.copy(importlib.import_module(f"feedline.{native}").__file__, package)
    defined = set()
    for path in package.rglob("*.py"):
        text = path.read_text()
        defined.update(re.findall(r"^class (\w+)", text, re.MULTILINE))
        text = re.sub(rf"\b({'|'.join(RENAMED)})\b", r"\1Renamed", text)
        for old, new in MOVED.items():
            text = re.sub(rf"feedline\.{old}\b", f"feedline.{new}", text)
        path.write_text(text)
    assert set(RENAMED) - defined == set()
    for old, new in MOVED.items():
        (package / f"{old.replace('.', '/')}.py").rename(package / f"{new.replace('.', '/')}.py")
    (tmp_path / "table.csv").write_text("a,b\n1,x\n2,y\n")
    fl.io.write_tfrecords([{"x": x, "y": [x]} for x in range(3)], tmp_path / "records")
    Dataset.range(3).save(tmp_path / "saved")

    _, home, misses, before = json.loads(run_script(tmp_path, KEYS_AND_STATES)[0])
    assert home == "feedline.stages.shuffle"
    assert misses > 0
    # An editable install's finder comes before the path.
    (package.parent / "sitecustomize.py").write_text(
        "import sys\nsys.meta_path[:] = [each for each in sys.meta_path if 'feedline' not in each.__module__]"
    )
    environment = os.environ | {"PYTHONPATH": str(package.parent)}
    after = json.loads(run_script(tmp_path, KEYS_AND_STATES, env=environment)[0])
    assert after == [str(package / "__init__.py"), "feedline.stages.mixing", 0, before]


VERSION_1 = Path(__file__).parents[1] / "released" / "version-1"


@pytest.fixture
def old_cache(tmp_path):
    return Path(shutil.copytree(VERSION_1 / "cache", tmp_path / "cache"))


def misses(ds):
    elements = iter(ds)
    list(elements)
    return elements.report().stages[-1].counts.get("misses", 0)


def test_a_cache_of_version_1_is_taken_over_and_outlasts_a_neighbour(old_cache):
    assert ints(Dataset.range(3).cache(old_cache)) == [0, 1, 2]
    assert [misses(samples.cached(old_cache)) for _ in range(2)] == [0, 0]
    assert len(os.listdir(old_cache)) == 2


def test_a_cache_of_version_1_that_cannot_be_moved_is_read_in_place(old_cache, monkeypatch):
    def refuse(*paths):
        raise PermissionError

    monkeypatch.setattr(os, "rename", refuse)
    assert misses(samples.cached(old_cache)) == 0
    assert os.listdir(old_cache) == os.listdir(VERSION_1 / "cache")


def test_a_state_of_version_1_is_refused_by_another_pipeline(tmp_path):
    saved = map(json.loads, (VERSION_1 / "checkpoints.jsonl").read_text().splitlines())
    state = next(each["state"] for each in saved if each["name"] == "batch")
    with pytest.raises(fl.CheckpointError, match="another pipeline"):
        build("batch", Knobs(tmp_path)).skip(1).iterate(state=state)
