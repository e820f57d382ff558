"""Prints the commands' output, with control characters escaped so that file content cannot control the terminal."""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.filesize import decimal
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from feedline.cli.records.reading import Advance, unwatched

_UNLIMITED_WIDTH = 1_000_000


def printable(text: str) -> str:
    """The text with control characters, and any others that do not show, spelled as Python spells them."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def say(*lines: str) -> None:
    for line in lines:
        print(printable(line))


def say_json(value: Any, indent: int | None = 2) -> None:
    print(json.dumps(_finite(value), indent=indent))


def _finite(value: Any) -> Any:
    """Replaces NaN and infinity with strings, since JSON cannot hold them."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def say_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Prints a table. A column whose heading starts with ">" is aligned to the right."""
    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        table.add_column(heading.lstrip(">"), justify="right" if heading.startswith(">") else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    on_terminal = sys.stdout.isatty()
    console = Console(force_terminal=on_terminal, width=None if on_terminal else _UNLIMITED_WIDTH)
    with console.capture() as captured:
        console.print(table)
    for line in captured.get().splitlines():
        print(line.rstrip())


def in_bytes(count: float) -> str:
    return decimal(round(count))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@contextmanager
def progress(doing: str) -> Iterator[Advance]:
    """A bar on standard error, if that is a terminal. It is gone when the work ends."""
    if not sys.stderr.isatty():
        yield unwatched
        return
    columns = TextColumn(doing), BarColumn(), TextColumn("{task.completed:,} records read"), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(doing, total=None)
        yield lambda records: bar.advance(task, records)
