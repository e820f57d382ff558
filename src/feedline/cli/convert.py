"""`feedline convert`."""

from dataclasses import asdict
from enum import StrEnum
from typing import Annotated

from typer import Argument, Option

from feedline.cli.options import AsJson, CompressionOption, Files, Overwrite, parse_bytes, with_source_options
from feedline.cli.terminal import counted, in_bytes, progress, say, say_json
from feedline.formats.files import MAX_SHARDS
from feedline.tools import conversion
from feedline.tools.errors import UsageError
from feedline.tools.output import Output
from feedline.tools.sources import SourceOptions, open_source


class Target(StrEnum):
    tfrecord = "tfrecord"
    jsonl = "jsonl"
    parquet = "parquet"


@with_source_options
def convert(
    files: Files,
    out: Annotated[str, Argument(help="The file to write, or the start of the shards' names.", show_default=False)],
    options: SourceOptions,
    to: Annotated[Target | None, Option(help="The kind of output, if its name does not tell.")] = None,
    shards: Annotated[int | None, Option(min=1, max=MAX_SHARDS, help="Write this many shards.")] = None,
    shard_size: Annotated[
        int | None,
        Option(parser=parse_bytes, metavar="SIZE", help="Write shards of about this size before compression."),
    ] = None,
    compression: CompressionOption = None,
    shuffle: Annotated[bool, Option("--shuffle", help="Shuffle all records, in bounded memory.")] = False,
    seed: Annotated[int | None, Option(min=0, help="For --shuffle: by default 0.")] = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Convert images, CSV, JSON Lines, Parquet, .npz or tar to TFRecord, or TFRecord to those it can.

    TFRecord converts to TFRecord, JSON Lines and Parquet. An image folder holds a folder for each class.
    """
    if seed is not None and not shuffle:
        raise UsageError("--seed has no effect without --shuffle.")
    output = Output(out, compression, shards, shard_size, (seed or 0) if shuffle else None, overwrite)
    with progress("Converting") as advance:
        done = conversion.convert(open_source(files, options), output, to, advance)
    if as_json:
        say_json(asdict(done))
        return
    name = f"{output.path}@{len(done.files)}" if output.is_sharded else output.path
    say(
        f"Wrote {counted(done.records, 'record')} to {name}: {in_bytes(done.bytes)}, from {in_bytes(done.source_bytes)}.",
        *(f"Note: {note}" for note in done.notes),
    )
