"""Checks of the options that CSV and Parquet share."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any


def as_names(names: Sequence[str] | None, option: str) -> tuple[str, ...] | None:
    if names is None:
        return None
    checked = tuple(names)
    if isinstance(names, str) or not all(isinstance(name, str) for name in checked) or not checked:
        raise TypeError(f"{option}= takes a list of column names, but is {names!r}.")
    if len(set(checked)) < len(checked):
        raise ValueError(f"{option}= has a name twice: {names!r}.")
    return checked


def as_fill(fill: Mapping[str, Any] | None) -> dict[str, Any]:
    if not isinstance(fill, Mapping | None):
        raise TypeError(f"fill= takes a dict from column names to values, such as {{'age': -1}}, but is {fill!r}.")
    return dict(fill or {})


def check_columns(wanted: Iterable[str], present: Iterable[str], asker: str, path: str) -> None:
    names = dict.fromkeys(present)
    for name in wanted:
        if name not in names:
            listed = ", ".join(repr(name[:40]) for name in list(names)[:30]) + (", ..." if len(names) > 30 else "")
            raise ValueError(f"{path}: there is no column {name!r}, which {asker} names. The file has {listed}.")


def check_no_others(others: Sequence[str], path: str) -> None:
    if others:
        raise ValueError(f"{path}: column {others[0]!r} is not in the first file. Pass columns= to say which to read.")
