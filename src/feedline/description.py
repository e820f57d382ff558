"""How a stage, a step or a format describes itself, to caches and checkpoints alike."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

_Class = TypeVar("_Class", bound=type)
_STRUCTURAL = ("origin", "input", "sources")


class Description(NamedTuple):
    """The stored identity of a stage, a step or a format.

    `tag` and the names of the `arguments` never change. `version` is raised when the output changes.
    """

    tag: str
    version: int
    arguments: dict[str, Any]  # Everything that affects the output, apart from inputs and files.


def tagged(tag: str, version: int = 1) -> Callable[[_Class], _Class]:
    """Gives a class the name that it is stored under, so that it may be renamed or moved."""

    def mark(kind: _Class) -> _Class:
        kind.__feedline_tag__ = tag, version  # type: ignore[attr-defined]
        return kind

    return mark


def tag_of(kind: type) -> str | None:
    """Returns the class's tag, or `None` if it has none. A subclass does not inherit its parent's tag."""
    tag: str | None = vars(kind).get("__feedline_tag__", (None,))[0]
    return tag


def fields_of(value: Any) -> dict[str, Any]:
    """Returns the fields of a named tuple, or the fields of a dataclass that do not have `compare=False`."""
    if isinstance(value, tuple):
        return dict(value._asdict())  # type: ignore[attr-defined]
    names = (each.name for each in dataclasses.fields(value) if each.compare and each.name not in _STRUCTURAL)
    return {name: getattr(value, name) for name in names}


def describe(value: Any) -> Description:
    """Describes an instance of a tagged class by its `described_arguments` method, or else by its fields."""
    tag, version = vars(type(value))["__feedline_tag__"]
    own = getattr(type(value), "described_arguments", None)
    return Description(tag, version, own(value) if own else fields_of(value))


class Content:
    """A source's data, as part of its description. A cache uses its `digest`, and a checkpoint hashes a sample."""

    def __init__(self, data: Any, digest: Callable[[], str]) -> None:
        self.data, self._digest = data, digest

    def __feedline_fingerprint__(self) -> str:
        return self._digest()
