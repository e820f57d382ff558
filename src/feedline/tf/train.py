"""`tf.train`: the messages of Examples and SequenceExamples, for writing and reading, without protobuf."""

from __future__ import annotations

import array
import operator
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, Self

import numpy as np

from feedline._native import example as kernels
from feedline.elements.spec import object_array
from feedline.formats.example.wire import message_field, messages_in
from feedline.tf._core import Tensor, missing

__all__ = [
    "BytesList", "Example", "Feature", "FeatureList", "FeatureLists", "Features", "FloatList", "Int64List",
    "SequenceExample",
]  # fmt: skip
__getattr__ = missing(
    __name__,
    "your framework for training, since this layer only makes its input",
    {"Checkpoint CheckpointManager": "iterator.state_dict() and dataset.iterate(state=state)"},
)


class _Message:
    """The base of all messages.

    A subclass serialises in `SerializeToString`, merges in `_read` and prints in `_lines`.
    """

    def SerializeToString(self, deterministic: bool = True) -> bytes:
        raise NotImplementedError

    def _read(self, serialized: bytes) -> None:
        raise NotImplementedError

    def _lines(self) -> Iterator[str]:
        raise NotImplementedError

    @classmethod
    def FromString(cls, serialized: bytes) -> Self:
        message = cls()
        message.MergeFromString(serialized)
        return message

    def MergeFromString(self, serialized: bytes) -> int:
        try:
            self._read(bytes(memoryview(serialized)))
        except ValueError as error:
            raise ValueError(f"These bytes are not a serialised {type(self).__name__} ({error}).") from None
        return len(serialized)

    def ParseFromString(self, serialized: bytes) -> int:
        self.Clear()
        return self.MergeFromString(serialized)

    def MergeFrom(self, other: Self) -> None:
        self.MergeFromString(other.SerializeToString())

    def CopyFrom(self, other: Self) -> None:
        self.ParseFromString(other.SerializeToString())

    def Clear(self) -> None:
        vars(self).update(vars(type(self)()))

    def ByteSize(self) -> int:
        return len(self.SerializeToString())

    @classmethod
    def _own(cls, given: Any) -> Self:
        """Returns a new message from a message, a dict or `None`.

        It is a copy, so the caller can reuse the original.
        """
        if given is None or isinstance(given, Mapping):
            return cls(**given or {})
        if not isinstance(given, cls):
            raise TypeError(f"A tf.train.{cls.__name__} is needed here, and not a {type(given).__name__}.")
        return given._copy()

    def _copy(self) -> Self:
        return type(self)(**vars(self))

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and other.SerializeToString() == self.SerializeToString()

    def __repr__(self) -> str:
        return "".join(f"{line}\n" for line in self._lines())


def _block(name: str, lines: Iterable[str]) -> Iterator[str]:
    yield f"{name} {{"
    yield from (f"  {line}" for line in lines)
    yield "}"


def _quoted(text: bytes) -> str:
    escapes = {9: r"\t", 10: r"\n", 13: r"\r", 34: r"\"", 39: r"\'", 92: r"\\"}
    return (
        '"' + "".join(escapes.get(code) or (chr(code) if 32 <= code < 127 else f"\\{code:03o}") for code in text) + '"'
    )


class _List(_Message):
    """The base of `BytesList`, `FloatList` and `Int64List`. `value` is a plain Python list."""

    _NUMBER: ClassVar[int]

    def __init__(self, *, value: Any = None) -> None:
        value = value.numpy() if isinstance(value, Tensor) else value
        self.value: list[Any] = [] if value is None else self._checked(value).tolist()

    def _checked(self, values: Any) -> Any:
        raise NotImplementedError

    def _copy(self) -> Self:
        other = type(self)()
        other.value = list(self.value)
        return other

    def _feature(self) -> bytes:
        if not self.value:
            return message_field(self._NUMBER, b"")
        values = self._checked(self.value)
        return kernels.encode_features((b"", values.tolist() if values.dtype == object else values, None), 1)[0]

    def SerializeToString(self, deterministic: bool = True) -> bytes:
        return messages_in(self._feature(), self._NUMBER)[0]

    def _read(self, serialized: bytes) -> None:
        values = kernels.read_feature(message_field(self._NUMBER, serialized))[0]
        self.value += [] if values is None else values.tolist()

    def _lines(self) -> Iterator[str]:
        for item in self._checked(self.value):
            yield f"value: {_quoted(item) if isinstance(item, bytes) else str(item).removesuffix('.0')}"


class BytesList(_List):
    _NUMBER = 1

    def _checked(self, values: Any) -> Any:
        strings = list(values)
        for item in strings:
            if not isinstance(item, bytes):
                raise TypeError(f"A BytesList holds bytes, not {type(item).__name__}. Use .encode() or .numpy().")
        return object_array(strings)


class FloatList(_List):
    _NUMBER = 2

    def _checked(self, values: Any) -> Any:
        if isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "biuf":
            return values.astype(np.float32)
        return np.array(array.array("d", iter(values)), np.float32)  # NumPy alone would take strings too.


class Int64List(_List):
    _NUMBER = 3

    def _checked(self, values: Any) -> Any:
        items = values.tolist() if isinstance(values, np.ndarray) else values
        try:
            return np.fromiter(map(operator.index, items), np.int64)
        except OverflowError:
            raise ValueError("A value is beyond the range of int64. Store it as bytes.") from None


_KINDS: dict[str, type[_List]] = {"bytes_list": BytesList, "float_list": FloatList, "int64_list": Int64List}


def _list_property(kind: str) -> property:
    return property(lambda self: self._lists.get(kind) or self._lists.setdefault(kind, _KINDS[kind]()))


class Feature(_Message):
    """A feature of an `Example`, which holds a list of bytes, floats or integers.

    All three lists can be read, and adding to one makes it the feature's kind.
    """

    bytes_list, float_list, int64_list = map(_list_property, _KINDS)

    def __init__(self, **lists: Any) -> None:
        if not lists.keys() <= _KINDS.keys():
            raise ValueError(f"A Feature takes one of {', '.join(_KINDS)}, and not {', '.join(lists)}.")
        given = [(kind, held) for kind, held in lists.items() if held is not None][-1:]
        self._lists = {kind: _KINDS[kind]._own(held) for kind, held in given}
        self._kind = next(iter(self._lists), None)

    def WhichOneof(self, oneof_group: str) -> str | None:
        filled = (kind for kind, held in self._lists.items() if held.value and kind != self._kind)
        return next(filled, self._kind)

    def HasField(self, field_name: str) -> bool:
        return self.WhichOneof("kind") == field_name

    def _copy(self) -> Self:
        kind = self.WhichOneof("kind")
        return type(self)(**{kind: self._lists[kind]} if kind else {})

    def SerializeToString(self, deterministic: bool = True) -> bytes:
        kind = self.WhichOneof("kind")
        return self._lists[kind]._feature() if kind else b""

    def _read(self, serialized: bytes) -> None:
        values = kernels.read_feature(self.SerializeToString() + serialized)[0]
        if values is not None:
            self._kind = {"O": "bytes_list", "f": "float_list", "i": "int64_list"}[values.dtype.kind]
            self._lists = {self._kind: _KINDS[self._kind]()}
            self._lists[self._kind].value = values.tolist()

    def _lines(self) -> Iterator[str]:
        if kind := self.WhichOneof("kind"):
            yield from _block(kind, self._lists[kind]._lines())


class _Steps(list[Feature]):
    def add(self, **lists: Any) -> Feature:
        self.append(Feature(**lists))
        return self[-1]


class FeatureList(_Message):
    def __init__(self, *, feature: Iterable[Any] = ()) -> None:
        self.feature = _Steps(map(Feature._own, feature))

    def SerializeToString(self, deterministic: bool = True) -> bytes:
        return b"".join(message_field(1, step.SerializeToString()) for step in self.feature)

    def _read(self, serialized: bytes) -> None:
        self.feature.extend(map(Feature.FromString, messages_in(serialized, 1)))

    def _lines(self) -> Iterator[str]:
        return (line for step in self.feature for line in _block("feature", step._lines()))


class _Map(_Message):
    """A message with one field, which maps names to messages. Looking up a missing name adds it."""

    _FIELD: ClassVar[str]
    _VALUE: ClassVar[type[_Message]]

    def __init__(self, **fields: Any) -> None:
        given = fields.pop(self._FIELD, None) or {}
        if fields:
            raise ValueError(f"A {type(self).__name__} takes {self._FIELD}, and not {', '.join(fields)}.")
        entries = {key.decode() if type(key) is bytes else key: self._VALUE._own(held) for key, held in given.items()}
        setattr(self, self._FIELD, defaultdict(self._VALUE, entries))

    def _entries(self) -> list[tuple[bytes, _Message]]:
        return [(key.encode(), held) for key, held in sorted(getattr(self, self._FIELD).items())]

    def SerializeToString(self, deterministic: bool = True) -> bytes:
        entries = (message_field(1, key) + message_field(2, held.SerializeToString()) for key, held in self._entries())
        return b"".join(message_field(1, entry) for entry in entries)

    def _read(self, serialized: bytes) -> None:
        for entry in messages_in(serialized, 1):
            key = [b"", *messages_in(entry, 1)][-1].decode()
            getattr(self, self._FIELD)[key] = self._VALUE.FromString(b"".join(messages_in(entry, 2)))

    def _lines(self) -> Iterator[str]:
        for key, held in self._entries():
            yield from _block(self._FIELD, [f"key: {_quoted(key)}", *_block("value", held._lines())])


class Features(_Map):
    _FIELD, _VALUE = "feature", Feature


class FeatureLists(_Map):
    _FIELD, _VALUE = "feature_list", FeatureList


class _Record(_Message):
    """The base of `Example` and `SequenceExample`.

    Its attributes are its fields, in the order of their field numbers.
    """

    def SerializeToString(self, deterministic: bool = True) -> bytes:
        parts = enumerate((part.SerializeToString() for part in vars(self).values()), 1)
        return b"".join(message_field(number, part) for number, part in parts if part)

    def _read(self, serialized: bytes) -> None:
        for number, part in enumerate(vars(self).values(), 1):
            part._read(b"".join(messages_in(serialized, number)))

    def _lines(self) -> Iterator[str]:
        return (line for name, part in vars(self).items() if part._entries() for line in _block(name, part._lines()))


class Example(_Record):
    def __init__(self, *, features: Any = None) -> None:
        self.features = Features._own(features)


class SequenceExample(_Record):
    def __init__(self, *, context: Any = None, feature_lists: Any = None) -> None:
        self.context, self.feature_lists = Features._own(context), FeatureLists._own(feature_lists)
