"""Every name of `feedline.tf` is TensorFlow's, has a case, and gives TensorFlow's result."""

import functools
import inspect
import pickle

import pytest

import feedline.tf as ours
from tests.tf.harness import all_cases, assert_same, public_names

CASES = list(all_cases())
NAMES = dict(public_names(ours))
NAMESPACES = {"tf": ours} | {path: value for path, value in NAMES.items() if inspect.ismodule(value)}


@pytest.mark.interop
@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.module.__name__.rpartition('.')[2]}:{case.name}")
def test_both_imports_agree(case, tf, tmp_path, monkeypatch):
    results = []
    for library in tf, ours:
        (folder := tmp_path / library.__name__).mkdir()
        monkeypatch.chdir(folder)
        if not case.raises:
            results.append(case.run(library))
            continue
        with pytest.raises(Exception) as caught:
            case.run(library)
        assert not isinstance(caught.value, (AttributeError, NameError, SyntaxError))
    if results:
        assert_same(results[1], results[0], case)


def test_every_name_has_a_case():
    paths = {path for case in CASES if not case.raises for path in case.spelled()}
    prefixes = {path.rsplit(".", cut)[0] for path in paths for cut in range(path.count("."))}
    compared = {id(NAMES[path]) for path in prefixes & NAMES.keys()}
    assert [path for path, value in NAMES.items() if id(value) not in compared and path not in NAMESPACES] == []


@pytest.mark.interop
def test_every_name_is_tensorflows(tf):
    found = {
        path: functools.reduce(lambda at, name: getattr(at, name, None), path.split(".")[1:], tf) for path in NAMES
    }
    assert [path for path, value in found.items() if value is None and NAMES[path] is not None] == []


@pytest.mark.parametrize("path", NAMESPACES)
def test_a_missing_name_gives_a_way(path):
    with pytest.raises(AttributeError, match=r"has no tf\.[\w.]*not_there\. Use \w.*NumPy"):
        NAMESPACES[path].not_there  # noqa: B018


def test_every_name_goes_to_a_worker_process():
    for path, value in NAMES.items():
        if callable(value):
            assert pickle.loads(pickle.dumps(value)) == value, path
