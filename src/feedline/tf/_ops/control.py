"""Control flow, which runs at once as plain Python."""

from __future__ import annotations

import builtins
import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from feedline.elements.structure import rebuild
from feedline.tf._core import RaggedTensor, SparseTensor, Tensor, array, as_dtype, op
from feedline.tf.nest import flatten, map_structure

__all__ = [
    "case", "cond", "control_dependencies", "device", "map_fn", "name_scope", "print",
    "switch_case", "vectorized_map", "while_loop",
]  # fmt: skip

Function = Callable[..., Any]


def _tensor(value: Any) -> Any:
    return value if value is None or isinstance(value, (Tensor, RaggedTensor, SparseTensor)) else Tensor(array(value))


def _tensors(structure: Any) -> Any:
    """Converts a branch's results to tensors, as TensorFlow does when it runs a dataset's function as a graph."""
    return map_structure(_tensor, structure)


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
    lengths = {column.shape[0] for column in flatten(columns)}
    if len(lengths) != 1:
        raise ValueError(f"The tensors of tf.map_fn need one length, not {sorted(lengths)}.")
    results = [fn(map_structure(lambda column: column[row], columns)) for row in range(lengths.pop())]  # noqa: B023
    if not results:
        return map_structure(_no_rows, signature or columns)
    return map_structure(lambda *rows: np.stack(list(map(array, rows))), *results)


def _no_rows(like: Any) -> Any:
    lengths = [length or 0 for length in getattr(like, "shape", None) or ()]
    return np.empty(lengths if isinstance(like, Tensor) else [0, *lengths], as_dtype(like.dtype).dtype)


def vectorized_map(fn: Function, elems: Any, fallback_to_while_loop: bool = True, warn: bool = True) -> Any:
    return map_fn(fn, elems)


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
