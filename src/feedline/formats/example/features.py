"""The features of a parsing spec, with TensorFlow's arguments."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from feedline._native import example as kernels
from feedline.description import tagged
from feedline.elements.spec import OBJECT, as_dtype
from feedline.formats.example.values import stored_values
from feedline.formats.example.wire import KINDS


@tagged("feature_arguments")
class _Arguments(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...] = ()
    default: bytes | None = None  # Encoded as a Feature, so that it cannot change, and hashes even if it holds NaN.
    allow_missing: bool = False
    value_key: str | None = None


class Feature:
    """How to parse one key. It is immutable, so a spec can be recognised by its features."""

    __slots__ = ("_arguments",)
    _arguments: _Arguments

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy dtype of the parsed values. It is `object` for bytes."""
        return self._arguments.dtype

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and other._arguments == self._arguments

    def __hash__(self) -> int:
        return hash(self._arguments)

    def __repr__(self) -> str:
        dtype, shape, default, allow_missing, value_key = self._arguments
        parts = ["bytes" if dtype == OBJECT else f'"{dtype}"']
        if isinstance(self, DenseFeature):
            parts.insert(0, str(list(shape)))
            if allow_missing:
                parts.append("allow_missing=True")
            if default is not None:
                parts.append(f"default_value={np.asarray(self.default_value, dtype).tolist()!r}")
        if value_key is not None:
            parts.append(f"value_key={value_key!r}")
        return f"{type(self).__name__}({', '.join(parts)})"


class DenseFeature(Feature):
    """A feature that has a shape, and may have a default."""

    __slots__ = ()

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the values of one record, or of one step of a sequence."""
        return self._arguments.shape

    @property
    def encoded_default(self) -> bytes | None:
        return self._arguments.default

    @property
    def default_value(self) -> Any:
        """The default value that was given, or `None`."""
        values = None if self.encoded_default is None else kernels.read_feature(self.encoded_default)[0]
        return None if values is None else values.reshape(self.shape if isinstance(self, FixedLenFeature) else ())[()]


class FixedLenFeature(DenseFeature):
    """Describes a feature that has the same number of values in every record, such as a label.

    Args:
        shape: The shape to give the values of one record, such as `[28, 28]`, or `[]` for a single value.
        dtype: The type that is stored: `"int64"`, `"float32"` or `bytes`.
        default_value: The value for a record that lacks the feature. It must have as many values as `shape`. By
            default, such a record is an error.

    Examples:
        >>> spec = {"size": fl.io.FixedLenFeature([2], "int64", default_value=[0, 0])}
        >>> fl.io.parse_example([fl.io.encode_example({"size": [3, 4]}), b""], spec)["size"].tolist()
        [[3, 4], [0, 0]]
    """

    __slots__ = ()

    def __init__(self, shape: Iterable[int], dtype: Any, default_value: Any = None) -> None:
        axes, stored = _axes(shape), _stored_dtype(dtype)
        self._arguments = _Arguments(stored, axes, _encoded_default(default_value, stored, axes))


class FixedLenSequenceFeature(DenseFeature):
    """Describes a feature that is a sequence of any length. In a batch, it is padded to the longest.

    Args:
        shape: The shape of one step of the sequence, or `[]` if each step is a single value.
        dtype: The type that is stored: `"int64"`, `"float32"` or `bytes`.
        allow_missing: Whether a record that lacks the feature gives an empty sequence, rather than an error. It must be
            `True` to parse an Example, as in TensorFlow. For a SequenceExample it may be either.
        default_value: The single value to pad a batch with. By default, 0 or empty bytes.

    Examples:
        >>> spec = {"ids": fl.io.FixedLenSequenceFeature([], "int64", allow_missing=True, default_value=-1)}
        >>> fl.io.parse_example([fl.io.encode_example({"ids": ids}) for ids in ([1], [2, 3])], spec)["ids"].tolist()
        [[1, -1], [2, 3]]
    """

    __slots__ = ()

    def __init__(
        self, shape: Iterable[int], dtype: Any, allow_missing: bool = False, default_value: Any = None
    ) -> None:
        axes, stored = _axes(shape), _stored_dtype(dtype)
        if 0 in axes:
            raise ValueError(f"Steps of shape {list(axes)} hold nothing, so they cannot be counted.")
        self._arguments = _Arguments(stored, axes, _encoded_default(default_value, stored, ()), bool(allow_missing))

    @property
    def allow_missing(self) -> bool:
        """Whether a record may lack the feature."""
        return self._arguments.allow_missing


class VarLenFeature(Feature):
    """Describes a feature with any number of values. One record gives a 1-D array, and a batch an `fl.Ragged`.

    A record that lacks the feature gives no values.

    Args:
        dtype: The type that is stored: `"int64"`, `"float32"` or `bytes`.

    Examples:
        >>> fl.io.parse_example([fl.io.encode_example({"ids": [1, 2]}), b""], {"ids": fl.io.VarLenFeature("int64")})
        {'ids': Ragged([[1, 2], []], dtype=int64)}
    """

    __slots__ = ()

    def __init__(self, dtype: Any) -> None:
        self._arguments = _Arguments(_stored_dtype(dtype))


class RaggedFeature(Feature):
    """Like `VarLenFeature`, but the result can have another name than the feature has in the records.

    Args:
        dtype: The type that is stored: `"int64"`, `"float32"` or `bytes`.
        value_key: The feature's name in the records. By default, it is the same as its key in the spec.
        partitions: Leave it empty: TensorFlow's partitions are not supported. Parse the values and the row splits as
            two features, and join them with `fl.Ragged` in a `map`.
        row_splits_dtype: `np.int32` or `np.int64`, as in TensorFlow. The row splits are int64 either way.
        validate: Has no effect. It is accepted so that code written for TensorFlow runs unchanged.

    Examples:
        >>> spec = {"ids": fl.io.RaggedFeature("int64", value_key="input/ids")}
        >>> fl.io.parse_single_example(fl.io.encode_example({"input/ids": [1, 2]}), spec)
        {'ids': array([1, 2])}
    """

    __slots__ = ()

    def __init__(
        self,
        dtype: Any,
        value_key: str | None = None,
        partitions: Iterable[Any] = (),
        row_splits_dtype: Any = np.int64,
        validate: bool = False,
    ) -> None:
        if tuple(partitions):
            raise NotImplementedError(
                "RaggedFeature does not take partitions. Parse the values and the partition as two features, "
                "and join them with fl.Ragged(values, row_splits) in a map."
            )
        if value_key is not None and not isinstance(value_key, str):
            raise TypeError(f"value_key is a str, not {value_key!r}.")
        if as_dtype(row_splits_dtype) not in (np.int32, np.int64):
            raise ValueError(f"row_splits_dtype is int32 or int64, not {row_splits_dtype!r}.")
        self._arguments = _Arguments(_stored_dtype(dtype), value_key=value_key)

    @property
    def value_key(self) -> str | None:
        """The feature's name in the records, or `None` if that is its key in the spec."""
        return self._arguments.value_key


Spec = dict[str, Feature]
_BY_NAME = {kind.__name__: kind for kind in (FixedLenFeature, FixedLenSequenceFeature, VarLenFeature, RaggedFeature)}


def as_spec(features: Any) -> Spec:
    """A checked copy of a user's spec, with TensorFlow's features turned into these."""
    if not isinstance(features, Mapping):
        raise TypeError(
            f"A spec is a dict of names to features, such as FixedLenFeature([], 'int64'), not {features!r}."
        )
    return {name: _as_feature(name, feature) for name, feature in features.items()}


def record_key(name: str, feature: Feature) -> str:
    """The key that the feature called `name` has in a record."""
    return name if not isinstance(feature, RaggedFeature) or feature.value_key is None else feature.value_key


def _as_feature(name: Any, feature: Any) -> Feature:
    if not isinstance(name, str):
        raise TypeError(f"A feature's name is a str, not {name!r}.")
    if isinstance(feature, Feature):
        return feature
    kind = _BY_NAME.get(type(feature).__name__)
    if kind is None or not isinstance(feature, tuple):  # TensorFlow's are named tuples of the same arguments.
        raise TypeError(f"Feature {name!r} is {feature!r}, but must be one of {', '.join(_BY_NAME)}.")
    try:
        converted: Feature = kind(*feature)
    except (TypeError, ValueError, NotImplementedError) as error:
        error.add_note(f"In feature {name!r} of the spec.")
        raise
    return converted


@lru_cache(64, typed=True)
def _stored_dtype(dtype: Any) -> np.dtype[Any]:
    # A Python float is float32 throughout feedline.
    resolved = as_dtype(np.float32 if dtype is float else dtype)
    if resolved not in KINDS:
        raise ValueError(
            f'An Example holds "float32", "int64" or bytes, not {resolved}. Parse one of those, then cast.'
        )
    return resolved


def _axes(shape: Any) -> tuple[int, ...]:
    try:
        axes = tuple(map(operator.index, shape if hasattr(shape, "__iter__") else [shape]))
        if not axes or min(axes) >= 0:
            return axes
    except TypeError:
        pass
    raise ValueError(
        f"A feature's shape is a list of known sizes, such as [] or [28, 28], not {shape!r}. "
        "For a length that varies, use VarLenFeature or FixedLenSequenceFeature."
    )


def _encoded_default(default: Any, dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes | None:
    if default is None:
        return None
    values = stored_values(default, "default_value")
    count = 0 if values is None else len(values)
    if count != math.prod(shape):
        raise ValueError(f"default_value has {count} values, but needs {math.prod(shape)}, for shape {list(shape)}.")
    if values is None or not count:
        values = [] if dtype == OBJECT else np.empty(0, dtype)
    elif isinstance(values, np.ndarray) and dtype in (values.dtype, np.float32):
        values = values.astype(dtype)
    elif isinstance(values, np.ndarray) or dtype != OBJECT:
        raise TypeError(f"default_value {default!r} is not of the feature's type, {KINDS[dtype]}.")
    return kernels.encode_features((b"", values, None), 1)[0]
