from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

# Name, key, kind, layout, shape, and the message to read for a missing key.
_Rule: TypeAlias = tuple[str, bytes, int, int, tuple[int, ...], bytes | None]
# Key, values (float32, int64, strings, or None for no kind), and row splits unless the rows are equally long.
_Column: TypeAlias = tuple[bytes, NDArray[Any] | np.generic | list[bytes] | None, NDArray[np.int64] | None]

class Mismatch(Exception):
    """Its arguments are the record's index and the rule's, which is None if the record is malformed."""

class Parser:
    def __init__(self, rules: list[_Rule], section: int, ragged_row_type: type, /) -> None: ...
    def parse_one(self, record: object, /) -> dict[str, Any]: ...
    def parse_batch(self, records: list[Any], /) -> dict[str, Any]:
        """An array for each fixed rule. For the others: values, feature splits and feature list splits."""

    def parse_spans(self, blocks: tuple[Any, ...], table: NDArray[np.int64], /) -> dict[str, Any]:
        """`parse_batch` of the records that `framing.cut` would give. Nothing may change the blocks meanwhile."""

# The readers raise ValueError for malformed bytes.
def read_example(record: object, row_type: type, /) -> dict[str, Any]:
    """Every feature as a 1-D array of `row_type`. One with no kind is an empty array of bool."""

def read_entries(record: bytes, section: int, /) -> list[tuple[bytes, bytes, int]]:
    """The key, value and whole size of each map entry."""

def read_feature(message: bytes, /) -> tuple[NDArray[Any] | None, int]:
    """The values, or None for no kind, and the bytes that they take."""

def read_fields(message: bytes, /) -> list[tuple[int, bool, bytes]]:
    """The number of each field, whether it is length-delimited, and its value still encoded."""

def read_field(message: bytes, number: int, wire_type: int, /, packable: bool = False) -> list[bytes]:
    """Each value of one field, still encoded. It must have this wire type, or be whole values packed together."""

def read_varints(packed: bytes, /) -> NDArray[np.int64]: ...
def holds_exactly(mapping: object, items: tuple[Any, ...], /) -> bool:
    """Whether `mapping` is a dict of these very objects: a key, its value, the next key, and so on."""

def encode_examples(columns: list[_Column], rows: int, /) -> list[bytes]: ...
def encode_features(column: _Column, rows: int, /) -> list[bytes]: ...
def stack_scalar_dicts(
    rows: list[Any], dtypes: dict[type, np.dtype[Any]], rounding: bool, /
) -> dict[str, NDArray[Any]] | None: ...
def unstack_dicts(columns: dict[Any, Any], count: int, /) -> list[dict[Any, Any]]: ...
def unstack_views(values: NDArray[Any], splits: list[int], row_type: type, /) -> list[Any]:
    """The parts of `values` between neighbouring splits, as views of an array type."""

def stack_scalars(values: list[Any], dtypes: dict[type, Any], /) -> Any: ...
