"""What a function returns is its receiver's, and only what is not yet its own is copied."""

import collections
import dataclasses
import gc
import signal
import subprocess
import sys
import types
import weakref
from typing import Any, NamedTuple

import numpy as np
import pytest

import feedline as fl
from feedline.elements.chunk import Rows
from feedline.elements.ownership import copy_arrays
from feedline.elements.ragged import VarLenArray
from feedline.elements.sizes import size_of
from feedline.elements.spec import object_array
from feedline.workers.task import call_each

D = fl.Dataset


class Pair(NamedTuple):
    x: Any
    y: Any = 0


@dataclasses.dataclass
class Record:
    x: Any


@dataclasses.dataclass(frozen=True, slots=True)
class FrozenRecord:
    x: Any


class Plain:
    def __init__(self, x):
        self.x = x


class Mirrored(dict):
    def __init__(self, x):
        super().__init__(x=x)
        self.x = x


class OwnDict(dict):
    def __init__(self, x):
        super().__init__(x=x)
        self.__dict__ = self


class Listed(list):
    pass


def first(box):
    return box[0]


def item(box):
    return box["x"]


def attribute(box):
    return box.x


RECORDS = {
    "dataclass": (Record, attribute),
    "frozen slots": (FrozenRecord, attribute),
    "namespace": (lambda x: types.SimpleNamespace(x=x), attribute),
    "UserDict": (lambda x: collections.UserDict(x=x), item),
    "nested": (lambda x: {"x": [Record((x,))]}, lambda box: box["x"][0].x[0]),
}
CONTAINERS = RECORDS | {
    "bare": (lambda x: x, lambda box: box),
    "tuple": (lambda x: (x, 1), first),
    "named tuple": (Pair, first),
    "list": (lambda x: [x], first),
    "list subclass": (lambda x: Listed([x]), first),
    "dict": (lambda x: {"x": x}, item),
    "OrderedDict": (lambda x: collections.OrderedDict(x=x), item),
    "defaultdict": (lambda x: collections.defaultdict(list, x=x), item),
    "mirrored dict": (Mirrored, attribute),
    "object array": (lambda x: object_array([x]), first),
    "Ragged": (lambda x: fl.Ragged(x, [0, len(x)]), lambda box: box.values),
}


def each(cases):
    return pytest.mark.parametrize(("wrap", "unwrap"), cases.values(), ids=cases)


def owned(function, row=0):
    results, error = call_each(function, [row], own=True)
    if error:
        raise error
    return results[0]


def address(array):
    return array.__array_interface__["data"][0]


def noting(addresses, array):
    addresses.append(address(array))
    return array


@each(CONTAINERS | {"object": (Plain, attribute), "own dict": (OwnDict, attribute)})
def test_a_reused_buffer_is_copied(wrap, unwrap):
    buffer = np.zeros(2)

    def fill(x):
        buffer[:] = x
        return wrap(buffer)

    assert [unwrap(box)[0] for box in list(D.range(40).map(fill))] == list(range(40))


@each(CONTAINERS | {"own dict": (OwnDict, attribute)})
def test_a_reused_container_is_copied_and_keeps_its_type(wrap, unwrap):
    box = wrap(np.arange(4))
    before = address(unwrap(box))
    result = owned(lambda _: box)
    assert type(result) is type(box)
    assert unwrap(result).tolist() == [0, 1, 2, 3]
    assert address(unwrap(result)) != before == address(unwrap(box))


@each(CONTAINERS | {"object": (Plain, attribute)})
def test_a_fresh_array_is_not_copied(wrap, unwrap):
    made = []
    assert [address(unwrap(owned(lambda _: wrap(noting(made, np.ones(4))))))] == made


@each(CONTAINERS)
@pytest.mark.parametrize("rewrap", [False, True])
def test_an_input_that_is_passed_through_is_not_copied(wrap, unwrap, rewrap):
    row = np.ones((100, 4))[3]
    box = wrap(row)
    result = owned((lambda given: wrap(unwrap(given))) if rewrap else (lambda given: given), (box,))
    assert unwrap(result) is row


@each(CONTAINERS)
@pytest.mark.parametrize("keep", ["box", "array", "view"])
def test_an_input_that_the_function_kept_is_copied(wrap, unwrap, keep):
    kept = []

    def function(box):
        kept.append({"box": box, "array": unwrap(box), "view": unwrap(box)[:1]}[keep])
        return [unwrap(box)]

    table = np.ones((100, 4))
    assert not np.shares_memory(owned(function, (wrap(table[3]),))[0], table)


@pytest.mark.parametrize(
    "view", [lambda x: x.reshape(-1), lambda x: x.T, lambda x: x[::-1], lambda x: x[:2], lambda x: x.view(np.uint8)]
)
def test_a_large_view_is_kept_only_if_its_base_is_alone(view):
    assert not owned(lambda _: view(np.ones((4, 4)))).flags.owndata
    table = np.ones((4, 4))
    assert np.shares_memory(owned(view, table), table)
    assert not np.shares_memory(owned(lambda _: view(table)), table)


def test_crops_and_read_only_arrays_are_copied():
    assert owned(lambda _: np.ones((9, 9))[:2, :2]).flags.owndata
    assert owned(lambda x: x[:2, :2], np.ones((9, 9))).flags.owndata
    assert owned(lambda _: np.frombuffer(bytes(8))).flags.writeable
    assert owned(lambda _: np.broadcast_to(np.ones(3), (2, 3))).flags.writeable


def test_a_crop_does_not_cost_a_copy_of_its_image():
    image = np.ones((9, 9))
    result = owned(lambda e: {**e, "crop": e["image"][:2]}, {"image": image})
    assert result["image"] is image
    assert result["crop"].flags.owndata


def test_a_copy_keeps_its_order_and_subclass():
    table, row = np.ones((3, 4), order="F"), np.arange(3).view(VarLenArray)
    result = owned(lambda _: (table, row))
    assert result[0].flags.f_contiguous
    assert type(result[1]) is VarLenArray
    assert not np.shares_memory(result[1], row)


def test_a_changed_input_is_fixed_in_place():
    made, buffer, x = [], np.zeros(2), np.ones(2)
    element = {"x": x, "old": np.ones(2)}

    def change(e):
        e["old"] = None  # Frees an address for the next array.
        e.update(y=e.pop("x"), new=noting(made, np.ones(2)), reused=buffer)
        return e

    assert owned(change, element) is element
    assert element["y"] is x
    assert [address(element["new"])] == made
    assert element["reused"] is not buffer


def test_a_popped_array_that_was_kept_is_copied():
    kept = []
    assert owned(lambda e: (kept.append(e.pop("x")), kept[0])[1], {"x": np.ones(2)}) is not kept[0]


@pytest.mark.parametrize(
    "twice",
    [
        lambda e: (e["x"], e["x"]),
        lambda e: (e["x"], e["x"][::-1]),
        lambda e: [np.ones(2)] * 2,
        lambda e: (e, e),
        lambda e: (e["x"], e),
        lambda e: (e, e["x"]),
        lambda e: e.update(y=e["x"]) or e,
    ],
)
def test_an_array_returned_twice_becomes_two(twice):
    result = owned(twice, {"x": np.ones(2)})
    a, b = (
        part["x"] if isinstance(part, dict) else part
        for part in (result.values() if isinstance(result, dict) else result)
    )
    assert not np.shares_memory(a, b)


def test_bytearrays_and_structured_scalars_are_copied():
    data, table = bytearray(1), np.zeros(2, [("a", int)])
    result = owned(lambda _: (data, table[0]))
    data[0] = table["a"][0] = 1
    assert (result[0][0], result[1]["a"]) == (0, 0)


def test_only_a_whole_fresh_memmap_stays_a_mapping(tmp_path):
    path = tmp_path / "a.npy"
    np.save(path, np.arange(10))
    for mode in ("r", "r+"):
        assert type(owned(lambda mode: np.load(path, mmap_mode=mode), mode)) is np.memmap
        assert type(owned(lambda mode: np.load(path, mmap_mode=mode)[:8], mode)) is np.ndarray
        assert type(owned(lambda mapped: mapped[:8], np.load(path, mmap_mode=mode))) is np.ndarray


def test_shared_objects_pass_by_reference_untouched():
    table = np.ones(3)
    config = Plain(table)
    config.alias = table
    shared = [config, D.range(3), len, Plain, FrozenRecord(1)]
    once = owned(lambda _: shared)
    assert all(a is b for a, b in zip(owned(lambda given: given, once), shared))
    assert owned(lambda given: given, config).x is config.alias is table
    assert owned(lambda given: given.x, Plain(table)) is not table


def test_a_new_attribute_of_an_input_object_is_fixed():
    buffer = np.ones(2)
    assert owned(lambda given: setattr(given, "x", buffer) or given, Plain(None)).x is not buffer


def test_cycles_and_deep_nesting_end():
    buffer = np.ones(2)

    def cycle(_):
        loop = [buffer]
        loop.append(loop)
        return loop

    for result in (owned(cycle), owned(lambda given: given, cycle(0))):
        assert result[1] is result
        assert result[0] is not buffer
    deep = wide = [buffer]
    for _ in range(50_000):
        deep = [deep]
    for _ in range(50):
        wide = [wide, wide]
    for value in (deep, wide, cycle(0)):
        assert len(owned(lambda _, value=value: value)) == len(owned(lambda given: given, value)) == len(value)
        assert size_of(value) > 0


def test_no_reference_is_left_behind():
    row = {"x": np.ones(2), "y": Record(np.ones(2))}
    results, error = call_each(lambda e: ({**e}, e["x"], 1 / len(e["y"].x)), [row, {}], own=True)
    references = [weakref.ref(row["x"]), weakref.ref(row["y"]), weakref.ref(results[0][0]["x"])]
    assert isinstance(error, KeyError)
    del row, results, error
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


def test_an_error_in_a_copy_belongs_to_its_element():
    class Stubborn(np.ndarray):
        def copy(self, order):
            raise OSError

    values = [1, np.ones(2).view(Stubborn), 3]
    results, error = call_each(lambda i: [values[i]], range(3), own=True)
    assert (results, type(error)) == ([[1]], OSError)


def test_an_interrupt_is_raised():
    with pytest.raises(KeyboardInterrupt):
        call_each(signal.default_int_handler, [(signal.SIGINT, None)], own=True)


def test_exit_while_a_daemon_thread_is_in_a_function():
    script = """if True:
        import threading, time, numpy as np
        from feedline.workers.task import call_each
        class Slow:
            def __del__(self, sleep=time.sleep):
                sleep(0.1)
        def spin(row):
            started.set()
            while True:
                time.sleep(0.001)
        started = threading.Event()
        threading.Thread(target=lambda: call_each(spin, [{"x": np.ones(2)}], own=True), daemon=True).start()
        started.wait()
        import sys
        sys.modules["slow"] = Slow()
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_random_map_and_collate_fn_own_their_results():
    buffer = np.zeros(1)

    def fill(x, rng=None):
        buffer[:] = np.max(x)
        return buffer

    assert [x[0] for x in list(D.range(4).random_map(fill, seed=0))] == [0, 1, 2, 3]
    assert [x[0] for x in list(D.range(4).batch(2, collate_fn=fill))] == [1, 3]


def test_images_and_parsed_features_are_not_copied():
    pixels, rng = np.zeros((32, 32, 3), np.uint8), np.random.default_rng(0)
    record = fl.io.encode_example({"a": [1, 2], "b": [b"x", b"y"], "c": [1.0, 2.0]})
    specs = [
        None,
        {"a": fl.io.VarLenFeature("int64"), "b": fl.io.VarLenFeature(bytes)},
        {"a": fl.io.FixedLenFeature([2, 1], "int64"), "b": fl.io.FixedLenFeature([2], bytes)},
        {"c": fl.io.FixedLenSequenceFeature([], "float32", allow_missing=True)},
        {"absent": fl.io.FixedLenFeature([2], "int64", default_value=[1, 2])},
    ]
    makers = [lambda spec=spec: fl.io.parse_single_example(record, spec) for spec in specs]
    makers += [
        lambda image=image: {
            "resize": fl.image.resize(image, 8),
            "center_crop": fl.image.center_crop(image, 8),
            "random_crop": fl.image.random_crop(image, 8, rng),
            "random_flip": fl.image.random_flip(image, rng),
            "random_resized_crop": fl.image.random_resized_crop(image, 8, rng),
            "normalize": fl.image.normalize(image, 0, 1, channels_first=True),
            "decode": fl.image.decode(image if isinstance(image, bytes) else fl.image.encode_png(image), 1),
        }
        for image in (pixels, fl.image.encode_jpeg(pixels), fl.image.encode_png(pixels))
    ]
    made = {}

    def run(make):
        values = make()
        made.clear()
        made.update({name: address(value) for name, value in values.items()})
        return values

    for make in makers:
        assert {name: address(value) for name, value in owned(run, make).items()} == made


@each(RECORDS)
def test_sources_copy_arrays_inside_records(wrap, unwrap):
    box = wrap(np.zeros(2))
    for ds in (D.from_sequence([box]), D.from_generator(lambda: [box]), D.range(1).map(lambda _: box).cache()):
        for _ in range(2):
            (given,) = ds
            assert not unwrap(given).any()
            unwrap(given)[:] = 1


def test_copy_arrays_passes_other_objects_by_reference():
    for value in (Record(1), Plain(np.ones(2))):
        assert copy_arrays(value) is value


@each(CONTAINERS | {"object": (Plain, attribute)})
def test_the_budget_counts_arrays_inside(wrap, unwrap):
    assert 10**6 <= size_of(wrap(np.zeros(10**6, np.uint8))) < 1.1 * 10**6
    assert 10**7 <= Rows([(wrap(np.zeros(10**6, np.uint8)), 0) for _ in range(10)]).nbytes() < 1.1 * 10**7
    assert 10**7 <= Rows([wrap(np.zeros(10**6, np.uint8)) for _ in range(10)]).nbytes() < 1.1 * 10**7


def test_the_budget_leaves_out_what_all_elements_share():
    config, table = Plain(bytes(10**6)), np.zeros(10**6)
    assert Rows([(0, config)]).nbytes() < 10**5
    for make in (lambda: config, lambda: {"c": config}, lambda: Record(config), lambda: Plain(table)):
        assert Rows([make() for _ in range(100)]).nbytes() < 10**5


@pytest.mark.interop
def test_tensors_are_cloned_unless_they_are_alone():
    torch = pytest.importorskip("torch")
    table, array = torch.zeros(4, 4), np.zeros((4, 4))
    makers = [lambda: table, lambda: table[0], table.detach, lambda: table.data, lambda: torch.from_numpy(array[0])]
    results = [owned(lambda make: Record(make()), make).x for make in makers]
    table += 1
    array += 1
    assert not any(result.any() for result in results)
    assert owned(lambda _: torch.ones(100)[:2].detach()).untyped_storage().nbytes() == 8
    made = []

    def fresh(given):
        tensor = given + 1
        made.append(tensor.data_ptr())
        return tensor, given

    result = owned(fresh, table)
    assert [result[0].data_ptr()] == made
    assert result[1] is table
    assert size_of(Record(torch.zeros(1000))) >= 4000


@pytest.mark.interop
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_odd_tensors_pass():
    torch = pytest.importorskip("torch")
    for make in (
        lambda: torch.eye(3).to_sparse(),
        lambda: torch.eye(3).to_sparse_csr(),
        lambda: torch.empty(3, device="meta"),
        lambda: torch.empty(0),
        lambda: torch.ones(3, requires_grad=True) * 2,
        lambda: torch.nested.nested_tensor([torch.ones(1), torch.ones(2)]),
        lambda: torch.nested.nested_tensor([torch.ones(1), torch.ones(2)], layout=torch.jagged),
        lambda: torch.ones(2, 2).max(0),
        torch.nn.UninitializedParameter,
    ):
        shared = make()
        for result in (owned(lambda make: make(), make), owned(lambda _, shared=shared: shared)):
            assert type(result) is type(shared)
            assert size_of(result) >= 0
