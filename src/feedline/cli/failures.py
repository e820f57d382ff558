"""Turns a user's mistake or bad data into one line and an exit status."""

from __future__ import annotations

import functools
import os
import re
import signal
import sys
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any

import typer

from feedline.cli.errors import ScriptError, UsageError
from feedline.cli.terminal import printable
from feedline.redaction import redacted

BAD_DATA, BAD_USAGE = 1, 2
CLOSED_PIPE = 128 + signal.SIGPIPE

_MISUSE = UsageError, FileNotFoundError, IsADirectoryError, NotADirectoryError, FileExistsError, PermissionError
# The library raises ValueError for these mistakes in the arguments, as it does for bad data.
_MISTAKEN_OPTION = re.compile(
    r", which --[a-z]+ names\. |^--fill gives |^Protocol not known|HTTP is for reading|shards, in rising order"
)
_NAME = r"""(['"])(.*?)\1"""
_OPTIONS = "delimiter|encoding|columns|column_names|skip_rows|decimal|thousands|na_values|fill|quotechar|header|strip"
# The library's messages name Python arguments. These say the same of the command's options, applied in order.
_REWORDINGS: list[tuple[str, Any]] = [
    (r"pass columns=\[(.*?)\] and add \.flat_map\(.*?\]\)\)", r"make them JSON Lines, as `jq -c '.KEY[]'` does"),
    (rf"dtypes=\{{{_NAME}: (\w+)\}}", r"--dtype \1\2=\3\1"),
    (rf"fill=\{{{_NAME}: \.\.\.\}}", r"--fill \1\2=VALUE\1"),
    (r"with float\('nan'\) or", "with nan or"),
    (r"(\(byte 0x\w+\)\. Save the file as UTF-8)", r"\1, or pass --encoding with its own"),
    (r"\bdtypes=", "--dtype"),
    (r"^compression=", "--compression-type"),
    (r"\bquotechar=None", "--quotechar ''"),
    (
        r"\b(header|total_row|strip|pad_rows|multiline)=(True|False)",
        lambda found: ("--" if found[2] == "True" else "--no-") + found[1].replace("_", "-"),
    ),
    (
        rf"(?<![\w/'\"-])({_OPTIONS}|total_row|pad_rows)=(?=(['\d]?))",
        lambda found: "--" + found[1].replace("_", "-") + (" " if found[2] else ""),
    ),
    (r"Read it with TextLineDataset or CsvDataset\.", "`feedline convert` reads it, with --from csv or --from jsonl."),
]


def in_command_terms(message: str) -> str:
    for pattern, replacement in _REWORDINGS:
        message = re.sub(pattern, replacement, message)
    return message


def complain(message: str, kind: str = "error") -> None:
    print(f"feedline: {kind}: {printable(' '.join(redacted(message).splitlines()))}", file=sys.stderr)


def _describe(error: Exception) -> str:
    if isinstance(error, ScriptError):
        return str(error)
    plain = isinstance(error, OSError) and error.strerror and error.filename
    text = f"{error.filename}: {error.strerror}" if plain else str(error)  # type: ignore[attr-defined]
    return in_command_terms(" ".join([text, *getattr(error, "__notes__", [])]))


class _Redacting:
    """Wraps standard output to redact secrets, since a command may print a signed URL that it was given."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def write(self, text: str) -> Any:
        return self._stream.write(redacted(text))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def explaining(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def explained(**arguments: Any) -> None:
        try:
            has_secret = redacted(repr(arguments)) != repr(arguments)
            with warnings.catch_warnings(), redirect_stdout(_Redacting(sys.stdout) if has_secret else sys.stdout):
                warnings.showwarning = lambda message, *_, **__: complain(str(message), "warning")
                try:
                    command(**arguments)
                finally:
                    sys.stdout.flush()
        except BrokenPipeError:
            # Python flushes again at exit, and would complain.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise typer.Exit(CLOSED_PIPE) from None
        except (OSError, ValueError, TypeError, ImportError) as error:
            complain(message := _describe(error))
            misused = isinstance(error, (*_MISUSE, ImportError)) or _MISTAKEN_OPTION.search(message)
            raise typer.Exit(BAD_USAGE if misused else BAD_DATA) from None

    return explained
