"""The `feedline` command."""

from __future__ import annotations

import io
import signal
import sys
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

import feedline
from feedline.cli.commands import convert, count, head, index, inspect, profile, size, verify
from feedline.cli.failures import BAD_USAGE, complain, explaining
from feedline.cli.terminal import say

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
_COMMANDS = (
    inspect.inspect,
    head.head,
    count.count,
    index.index,
    verify.verify,
    size.size,
    convert.convert,
    profile.profile,
)
for _command in _COMMANDS:
    app.command()(explaining(_command))

# Typer does not export this class, which is Click's or Typer's own, depending on the version.
_UsageError = next(kind for kind in typer.BadParameter.__mro__ if kind.__name__ == "UsageError")


@app.callback(invoke_without_command=True)
def _top(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False
) -> None:
    """Look inside TFRecord files, check them, convert to and from them, index data, and profile a pipeline.

    Exits with 0 on success, 1 for bad data and 2 for bad usage.
    """
    if version:
        say(f"feedline {feedline.__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        typer.echo(context.get_help(), err=True)
        raise typer.Exit(BAD_USAGE)


def run(arguments: Sequence[str]) -> int:
    """Runs one command line, and returns its exit status.

    >>> run(["count", *fl.io.write_tfrecords([b"a", b"b"], "data.tfrecord")])
    2
    0
    """
    try:
        return int(app(list(arguments), prog_name="feedline", standalone_mode=False) or 0)
    except Exception as error:
        if not isinstance(error, _UsageError):
            raise
        context = getattr(error, "ctx", None)
        message = error.format_message()  # type: ignore[attr-defined]
        complain(f"{message.rstrip('.')}. See `{context.command_path if context else 'feedline'} --help`.")
        return BAD_USAGE


def main() -> NoReturn:
    """The entry point."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Leaving by an exception removes unfinished files.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    sys.exit(run(sys.argv[1:]))
