"""Control flow, which runs at once as plain Python."""

from __future__ import annotations

import builtins
import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from feedline.elements.structure import rebuild
from feedline.tf._core import RaggedTensor, SparseTensor, Tensor, array, as_dtype, op

__all__ = [
    "case", "cond", "control_dependencies", "device", "function", "map_fn", "name_scope", "numpy_function", "print",
    "py_function", "switch_case", "vectorized_map", "while_loop",
]  # fmt: skip

Function = Callable[..., Any]


def _on_leaves(function: Function, *structures: Any) -> Any:
    """Unlike in an element, a list is a structure here."""
    first = structures[0]
    if isinstance(first, Mapping):
        return {key: _on_leaves(function, *(each[key] for each in structures)) for key in first}
    if not isinstance(first, (list, tuple)):
        return function(*structures)
    children = [_on_leaves(function, *parts) for parts in zip(*structures, strict=True)]
    return children if isinstance(first, list) else rebuild(first, children)


def _tensor(value: Any) -> Any:
    return value if value is None or isinstance(value, (Tensor, RaggedTensor, SparseTensor)) else Tensor(array(value))


def _tensors(structure: Any) -> Any:
    """In a dataset's function TensorFlow runs a graph, where every result of a branch is a tensor."""
    return _on_leaves(_tensor, structure)


@op
def cond(pred: Any, true_fn: Function, false_fn: Function) -> Any:
    return _tensors(true_fn() if pred else false_fn())


@op
def case(pred_fn_pairs: Any, default: Function | None = None, exclusive: bool = False, strict: bool = False) -> Any:
    pairs = list(pred_fn_pairs)
    chosen = [branch for pred, branch in pairs if pred]
    if (exclusive and len(chosen) > 1) or not (chosen or default):
        raise ValueError(f"{len(chosen)} conditions of tf.case are true, where one must be.")
    return _tensors((chosen[0] if chosen else default)())  # type: ignore[misc]


@op
def switch_case(branch_index: Any, branch_fns: Any, default: Function | None = None) -> Any:
    numbered = isinstance(branch_fns, Mapping) or not callable(branch_fns[0])
    branches = dict(branch_fns if numbered else enumerate(branch_fns))
    return _tensors(branches.get(int(branch_index), default or branches[max(branches)])())


@op
def while_loop(
    cond: Function,
    body: Function,
    loop_vars: Any,
    shape_invariants: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    maximum_iterations: Any = None,
) -> Any:
    values, done = _tensors(list(loop_vars)), 0
    while (maximum_iterations is None or done < maximum_iterations) and cond(*values):
        result = body(*values)
        values, done = _tensors(list(result) if isinstance(result, (list, tuple)) else [result]), done + 1
    return values if isinstance(loop_vars, list) else rebuild(loop_vars, values)


@op
def map_fn(
    fn: Function,
    elems: Any,
    dtype: Any = None,
    parallel_iterations: Any = None,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    fn_output_signature: Any = None,
) -> Any:
    columns, signature = _tensors(elems), fn_output_signature or dtype
    lengths: set[int] = set()
    _on_leaves(lambda column: lengths.add(column.shape[0]), columns)
    if len(lengths) != 1:
        raise ValueError(f"The tensors of tf.map_fn need one length, not {sorted(lengths)}.")
    results = [fn(_on_leaves(lambda column: column[row], columns)) for row in range(lengths.pop())]  # noqa: B023
    if not results:
        return _on_leaves(_no_rows, signature or columns)
    return _on_leaves(lambda *rows: np.stack(list(map(array, rows))), *results)


def _no_rows(like: Any) -> Any:
    lengths = [length or 0 for length in getattr(like, "shape", None) or ()]
    return np.empty(lengths if isinstance(like, Tensor) else [0, *lengths], as_dtype(like.dtype).dtype)


def vectorized_map(fn: Function, elems: Any, fallback_to_while_loop: bool = True, warn: bool = True) -> Any:
    return map_fn(fn, elems)


def _declared(results: Any, types: Any) -> Any:
    if not isinstance(types, (list, tuple)):
        alone = isinstance(results, (list, tuple)) and len(results) == 1
        return _declared([results[0] if alone else results], [types])[0]
    if not types:
        return []
    given = results if isinstance(results, (list, tuple)) else [results]
    if len(given) != len(types):
        raise ValueError(f"The function returned {len(given)} values, but Tout has {len(types)}.")
    return [
        result if isinstance(result, (RaggedTensor, SparseTensor)) else array(result, as_dtype(kind.dtype))
        for result, kind in zip(given, types)
    ]


def _as_decorator(run: Function, func: Function | None, Tout: Any) -> Function:
    if func is None:
        return functools.partial(_as_decorator, run, Tout=Tout)
    return functools.wraps(func)(lambda *arguments: run(func, arguments, Tout))


@op
def py_function(func: Function | None = None, inp: Any = None, Tout: Any = None) -> Any:
    """Calls `func` on tensors."""
    if func is None or inp is None:
        return _as_decorator(py_function, func, Tout)
    return _declared(func(*map(_tensor, inp)), Tout)


@op
def numpy_function(func: Function | None = None, inp: Any = None, Tout: Any = None, stateful: bool = True) -> Any:
    """Calls `func` on arrays, which are its own."""
    if func is None or inp is None:
        return _as_decorator(numpy_function, func, Tout)
    return _declared(func(*(_tensor(value).numpy() for value in inp)), Tout)


def function(func: Function | None = None, *arguments: Any, **options: Any) -> Function:
    """Returns `func` as it is, since nothing is traced."""
    return function if func is None else func


@contextlib.contextmanager
def name_scope(name: str) -> Iterator[str]:
    yield f"{name}/"


def device(device_name: Any) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext()


def control_dependencies(control_inputs: Any) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext()


def print(*inputs: Any, output_stream: Any = None, sep: str = " ", end: str = "\n", **options: Any) -> None:
    shown = (value.numpy() if isinstance(value, Tensor) else value for value in inputs)
    builtins.print(*shown, sep=sep, end=end, file=output_stream or sys.stderr)
