import collections
import functools
import itertools
import logging
import os
import random
import re
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from feedline.persist.fingerprint import TooLargeError, fingerprint

HELPERS = """
SCALE = 2
UNUSED = 1
def scale(x):
    return x * SCALE
"""
LATE = "def shift(x): return x + 11\n"
PROGRAM = """
import abc, collections, dataclasses, enum, functools, logging, pathlib, random, re, threading, typing
from random import randint
import numpy as np
from numpy.random import rand
import helpers
from feedline.persist.fingerprint import fingerprint

class Mode(enum.Enum):
    A = 21
    B = 22

class Point(typing.NamedTuple):
    x: int = 23

@dataclasses.dataclass(frozen=True)
class Config:
    #doc
    size: int | None = 24
    tags: frozenset = frozenset({"a", "b", "c", "d"})

class Base(abc.ABC):
    LIMIT = 25
    @property
    def limit(self):
        return self.LIMIT + 26

class Step(Base):
    __slots__ = ("weight",)
    def __init__(self):
        self.weight, self.lock, self.log, self.me = 27, threading.Lock(), logging.getLogger("x"), self
    def __call__(self, x):
        return super().limit

@functools.lru_cache
def cached(x):
    return cached(x - 28)

DATA = [{Config(1), Config(2), Config(3), Mode.A, ("p", "q")}, re.compile("29"), pathlib.Path("30"), np.arange(31),
        np.random.default_rng(32), random.Random(33), collections.defaultdict(list, a=[34]), Point(),
        np.vectorize(lambda x: x + 35), functools.partial(np.clip, a_max=36), np.add, np.float32]

def make(factor):
    def function(x, offset=37, *, flag=38):
        #doc
        from late import shift
        import colorsys
        class Local:
            #doc
            value = 39
        try:
            #pass
            if x in {"u", "v", "w"}:
                return [cached(y) + 40 for y in DATA]
        except KeyError:
            return randint(0, 1) + rand() + np.random.rand()
        return STEP(helpers.scale(shift(x))) * factor, Config().size, Local, None
    return function

STEP = Step()
result = fingerprint(make(41))
assert not result.unknown, result.unknown
print(result.digest)
"""


def digest(value):
    return fingerprint(value).digest


def run(folder, program=PROGRAM, helpers=HELPERS, late=LATE, hash_seed=0):
    folder.mkdir()
    for name, text in {"main.py": program, "helpers.py": helpers, "late.py": late}.items():
        (folder / name).write_text(text)
    environment = {**os.environ, "PYTHONHASHSEED": str(hash_seed)}
    return subprocess.check_output([sys.executable, folder / "main.py"], env=environment, text=True)


def test_a_new_process_agrees_whatever_the_layout(tmp_path):
    original = run(tmp_path / "a")
    relaid = "# A comment.\n\n" + PROGRAM.replace("#doc", '"""Words."""').replace("#pass", "pass")
    assert run(tmp_path / "b", relaid, HELPERS.replace("UNUSED = 1", "UNUSED = 2"), hash_seed=1) == original
    assert run(tmp_path / "c", helpers=HELPERS.replace("SCALE = 2", "SCALE = 3")) != original
    assert run(tmp_path / "d", late=LATE.replace("11", "12")) != original


def test_every_constant_of_a_program_counts(tmp_path):
    numbers = [number for number in range(21, 42) if PROGRAM.count(str(number)) == 1]
    versions = [PROGRAM, PROGRAM, *(PROGRAM.replace(str(number), "99") for number in numbers)]
    digests = run(tmp_path / "a", f"for text in {versions!r}: exec(text, {{'__name__': '__main__'}})").split()
    assert digests[0] == digests[1]
    assert len(set(digests)) == len(numbers) + 1 > 20


def test_an_installed_package_counts_by_version(tmp_path):
    def installed(name, version, body):
        site = tmp_path / f"site-{name}"
        (site / f"tool-{version}.dist-info").mkdir(parents=True)
        (site / f"tool-{version}.dist-info" / "METADATA").write_text(f"Name: tool\nVersion: {version}\n")
        (site / "tool").mkdir()
        (site / "tool" / "__init__.py").write_text(f"def work(): return {body}")
        program = f"import sys; sys.path.append({str(site)!r}); from tool import work\n"
        return run(tmp_path / name, program + "from feedline.persist.fingerprint import *; print(fingerprint(work))")

    assert installed("a", "1.0", 1) == installed("b", "1.0", 2) != installed("c", "2.0", 1)


def test_different_values_differ():
    values = [
        *(None, 0, False, 0.0, -0.0, "0", b"0", bytearray(b"0"), 10**5000, np.int8(0), np.uint8(0), np.array(0, "i1")),
        *([], (), {}, set(), frozenset(), [[]], [[], []], [[[]]], ["a", "b"], ["ab"], {"a": "b"}, {"b": "a"}),
        *({1: 1, 2: 2}, {2: 2, 1: 1}, collections.OrderedDict(), range(1), slice(1), Path("a"), np.str_("a")),
        *(np.zeros((2, 3)), np.zeros((3, 2)), np.zeros((2, 3), ">f8"), np.zeros(1, "M8[s]"), np.zeros(1, "M8[D]")),
        *(np.array([b"a"], object), np.ma.array([1], mask=[0]), np.ma.array([1], mask=[1]), np.zeros(1, "u1,u2")),
        *(np.sin, np.cos, np.sum, len, str.upper, str.lower, "a".join, "b".join, int, float, np, re, dict.fromkeys),
        *(lambda x: x + 1, lambda x: x - 1, lambda x: np.sin(x), lambda x: np.cos(x), lambda *x: x, lambda x: x),
    ]
    results = list(map(fingerprint, values))
    assert len({result.digest for result in results}) == len(values)
    assert not any(result.unknown for result in results)


def test_arrays_count_by_content():
    array = np.arange(3_000_000).reshape(1, 1000, 3000)[..., ::2]
    assert digest(array) == digest(array.copy()) == digest(np.asfortranarray(array))
    before = digest(array)
    array[0, 777, 777] += 1
    assert digest(array) != before


@pytest.mark.interop
def test_torch():
    import torch

    def layer(seed):
        torch.manual_seed(seed)
        return torch.nn.Linear(2, 2).to(torch.bfloat16), torch.add, torch.Generator().manual_seed(1), torch.tensor(1)

    assert fingerprint(layer(0)) == fingerprint(layer(0)) != fingerprint(layer(1))
    assert not fingerprint(layer(0)).unknown


calls = 0


def count_globally():
    global calls
    calls += 1


def count_in_closure():
    count = 0

    def function():
        nonlocal count
        count += 1

    return function


class Counter:
    count = 0

    def on_instance(self):
        self.count += 1

    def on_class(self):
        type(self).count += 1


@pytest.mark.parametrize(
    "function",
    [
        count_globally,
        count_in_closure(),
        Counter().on_instance,
        Counter().on_class,
        lambda seen=[]: seen.append(1),
        functools.partial([].append, 1),
        functools.partial(collections.deque().append, 1),
        functools.partial(next, itertools.count()),
        functools.partial(next, iter([1, 2])),
        np.random.default_rng(0).random,
        np.random.RandomState(0).rand,
        random.Random(0).random,
    ],
)
def test_a_call_that_changes_what_it_captured_shows(function):
    before = digest(function)
    assert digest(function) == before
    function()
    assert digest(function) != before


def test_a_pure_call_does_not_show():
    lock, log, pattern, table, path = (
        threading.RLock(),
        logging.getLogger("a"),
        re.compile("a"),
        np.arange(9),
        Path("a"),
    )
    double = functools.singledispatch(functools.cache(lambda x: 2 * x))

    def function(x):
        import colorsys

        with lock:
            log.debug("%s", pattern.match(str(path)))
            return table[double(x)], colorsys.rgb_to_hsv(0, 0, 0), np.random.rand(), Counter().count

    before = fingerprint(function)
    for x in range(100):
        function(x % 4)
    assert fingerprint(function) == before
    assert not before.unknown


def test_names_what_it_cannot_look_into():
    with open(os.devnull) as file:
        hidden = np.frompyfunc(abs, 1, 1)
        assert fingerprint(lambda: (file, hidden, globals()["calls"], os.environ["HOME"])).unknown == (
            "`file` (a _io.TextIOWrapper)",
            "`hidden` (a function inside np.frompyfunc)",
            "`os.environ` (environment variables)",
            "`globals` (names looked up as the code runs)",
        )


def test_an_object_can_speak_for_itself():
    class Table:
        def __init__(self, version):
            self.version, self.rows = version, (row for row in ())

        def __feedline_fingerprint__(self):
            return self.version

    assert fingerprint(Table(1)) == fingerprint(Table(1)) != fingerprint(Table(2))
    assert not fingerprint(Table(1)).unknown


def test_deep_and_tangled_values():
    class Node:
        pass

    chain = None
    for _ in range(10_000):
        chain = [chain]
    nodes = [Node() for _ in range(15)]
    for number, node in enumerate(nodes):
        node.number, node.others = number, set(nodes)
    assert digest([chain, nodes]) == digest([chain, nodes]) != digest([[chain], nodes])


@pytest.mark.parametrize("value", [np.broadcast_to(0, (2**40,)), list(range(10_000)), [[n] for n in range(10_000)]])
def test_too_large(value):
    with pytest.raises(TooLargeError):
        fingerprint(lambda: value, max_bytes=20_000)


def test_other_threads_may_change_containers():
    containers = [{}, collections.OrderedDict(), collections.defaultdict(list), collections.UserDict()]
    members, queue, stop = set(), collections.deque(maxlen=50), threading.Event()

    def churn():
        for n in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
            for container in containers:
                container[n] = [n]
                container.pop(n - 50, None)
            members.symmetric_difference_update({(n % 50,)})
            queue.append([n])

    thread, interval = threading.Thread(target=churn), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    thread.start()
    try:
        assert not any(fingerprint([containers, members, queue]).unknown for _ in range(50))
    finally:
        stop.set()
        thread.join()
        sys.setswitchinterval(interval)
