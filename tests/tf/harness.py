"""Runs cases under both imports.

Each `cases_*.py` here has a list, `CASES`. A case is an expression as a string, or a function of `tf`. A string sees
`tf`, `np` and the names of its module. Both results must have the same structure, dtypes, shapes and values.
`near` sets a case's tolerance, and `fails` says that both must raise. Each case runs in an empty folder.

A public name counts as compared once a case spells it out, or another name of the same object, from `tf.` on.
"""

import importlib
import inspect
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np


class Case(NamedTuple):
    code: Any
    rtol: float = 1e-6
    atol: float = 1e-7
    raises: bool = False
    module: Any = None

    @property
    def name(self):
        return self.code if isinstance(self.code, str) else self.code.__name__

    def spelled(self):
        """The names in its source, and in that of the functions that it gives `tf` to."""
        sources = [self.code if isinstance(self.code, str) else inspect.getsource(self.code)]
        for source in sources:
            called = (vars(self.module).get(name) for name in re.findall(r"(\w+)\(tf\b", source))
            sources += {inspect.getsource(each) for each in called if inspect.isfunction(each)} - set(sources)
        return re.findall(r"\btf(?:\.\w+)+", "\n".join(sources))

    def run(self, tf):
        if isinstance(self.code, str):
            return plain(eval(self.code, {**vars(self.module), "np": np, "tf": tf}))
        return plain(self.code(tf))


def near(code, atol=0.0, rtol=0.0):
    """The tolerance holds for integers too."""
    return Case(code, rtol, atol)


def fails(code):
    return Case(code, raises=True)


def all_cases():
    for path in sorted(Path(__file__).parent.glob("cases_*.py")):
        module = importlib.import_module(f"tests.tf.{path.stem}")
        for case in module.CASES:
            yield (case if isinstance(case, Case) else Case(case))._replace(module=module)


def plain(value):
    """A result of either library as lists, tuples, dicts and arrays. A dataset is read to its end."""
    kind = type(value).__name__
    if hasattr(value, "as_numpy_iterator"):
        return ["dataset", *map(plain, value)]
    if kind == "RaggedTensor":
        return ["ragged", plain(value.values), np.asarray(value.row_splits, np.int64)]
    if kind == "SparseTensor":
        return ["sparse", plain(value.indices), plain(value.values), plain(value.dense_shape)]
    if kind in ("TensorSpec", "RaggedTensorSpec", "SparseTensorSpec"):
        return [kind, plain(value.shape), plain(value.dtype)]
    if kind == "TensorShape":
        return ["shape", None if value.rank is None else value.as_list()]
    if kind == "DType":
        return ["dtype", value.name]
    if hasattr(value, "numpy"):
        return ["tensor", np.asarray(value.numpy(), object if value.dtype.name == "string" else None)]
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return (list if isinstance(value, list) else tuple)(map(plain, value))
    return value


def assert_same(ours, theirs, case=Case(None), path="result"):  # noqa: B008
    assert type(ours) is type(theirs), f"{path} is {ours!r}, and TensorFlow's is {theirs!r}"
    if isinstance(ours, dict):
        assert ours.keys() == theirs.keys(), path
        for key in ours:
            assert_same(ours[key], theirs[key], case, f"{path}[{key!r}]")
    elif isinstance(ours, (list, tuple)):
        assert len(ours) == len(theirs), f"{path} is {ours!r}, and TensorFlow's is {theirs!r}"
        for number, pair in enumerate(zip(ours, theirs)):
            assert_same(*pair, case, f"{path}[{number}]")
    elif isinstance(ours, (np.ndarray, np.generic, float)):
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), f"{path} is {ours!r}, not {theirs!r}"
        if ours.dtype.kind in "fc" or (ours.dtype.kind in "iu" and case.atol >= 1):
            wide = np.result_type(ours, float)
            np.testing.assert_allclose(ours.astype(wide), theirs.astype(wide), case.rtol, case.atol, err_msg=path)
        else:
            assert ours.tolist() == theirs.tolist(), f"{path} is {ours!r}, and TensorFlow's is {theirs!r}"
    else:
        assert ours == theirs, f"{path} is {ours!r}, and TensorFlow's is {theirs!r}"


def public_names(root):
    """Each path that `__all__` leads to, with its object. A namespace with several paths is entered by the shortest."""
    namespaces = [("tf", root)]
    for path, namespace in namespaces:
        for name in namespace.__all__:
            value = getattr(namespace, name)
            yield f"{path}.{name}", value
            if inspect.ismodule(value) and all(value is not known for _, known in namespaces):
                namespaces.append((f"{path}.{name}", value))
