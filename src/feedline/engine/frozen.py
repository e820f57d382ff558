"""The base of stages and steps: frozen dataclasses that can describe themselves."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast, dataclass_transform

from feedline.description import Description, describe
from feedline.engine.randomness import Randomness

if TYPE_CHECKING:
    from feedline.functions.user import UserFunction

_completed: set[type] = set()
_completing = threading.Lock()


class Argument:
    """The base of `UserFunction`, which wraps a user's function in a field of a stage or step."""

    random: Randomness | None

    def identity(self) -> Any:
        raise NotImplementedError


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
class Frozen:
    """Every subclass is a frozen dataclass, and is `tagged` if a recipe can hold it.

    Fields that change only the speed have `compare=False`.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        """Makes the class a dataclass on first use and not at import, since that takes about a millisecond."""
        if cls not in _completed:
            with _completing:
                for base in reversed(cls.__mro__):
                    if issubclass(base, Frozen) and base is not Frozen and base not in _completed:
                        _completed.add(dataclass(frozen=True, eq=False, repr=False)(base))
        return object.__new__(cls)

    def describe(self) -> Description:
        """Describes everything that decides the output, except inputs and files.

        Caches and checkpoints both hash it.
        """
        return describe(self)

    @property
    def randomness(self) -> tuple[Randomness, ...]:
        values = (value.random if isinstance(value, Argument) else value for value in vars(self).values())
        return tuple(value for value in values if isinstance(value, Randomness))

    def with_functions(self, change: Callable[[UserFunction], UserFunction]) -> Self:
        held = {name: value for name, value in vars(self).items() if isinstance(value, Argument)}
        changed: dict[str, Any] = {name: change(cast("UserFunction", value)) for name, value in held.items()}
        return replace(self, **changed) if changed else self

    @property
    def functions(self) -> tuple[UserFunction, ...]:
        return tuple(cast("UserFunction", value) for value in vars(self).values() if isinstance(value, Argument))
