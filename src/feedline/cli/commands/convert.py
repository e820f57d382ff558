"""`feedline convert`."""

import re
from dataclasses import asdict
from enum import StrEnum
from typing import Annotated

from typer import Argument, Option

from feedline.cli.conversion import converting
from feedline.cli.conversion.choosing import importer_of
from feedline.cli.errors import UsageError
from feedline.cli.inputs import COMPRESSED_ENDING, InputOptions, open_input
from feedline.cli.options import AsJson, CompressionOption, Overwrite, Raw, parse_bytes, with_import_options
from feedline.cli.records.output import Output
from feedline.cli.terminal import counted, in_bytes, progress, say, say_json
from feedline.storage.patterns import MAX_SHARDS


class Target(StrEnum):
    tfrecord = "tfrecord"
    jsonl = "jsonl"
    parquet = "parquet"


@with_import_options
def convert(
    paths: Annotated[
        list[str],
        Argument(metavar="INPUT... OUTPUT", help="What to read, then a file to write or name@N.", show_default=False),
    ],
    options: InputOptions,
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
    raw: Raw = None,
    as_json: AsJson = False,
) -> None:
    """Convert to and from TFRecord.

    Images, CSV, JSON, text, Parquet, .npz, tar and formats of your own convert to TFRecord. An image folder holds a
    folder for each class. TFRecord converts to TFRecord, JSON Lines and Parquet.
    """
    *files, out = paths
    if not files:
        raise UsageError(f"Name the output too, as in `feedline convert {out} train.tfrecord`.")
    if spec := re.fullmatch(r"(.+)@(\d+)", out):
        if shards or shard_size or not 1 <= int(spec[2]) <= MAX_SHARDS:
            raise UsageError(f"{out!r} must ask for 1 to {MAX_SHARDS:,} shards, without --shards or --shard-size.")
        out, shards = spec[1], int(spec[2])
    if seed is not None and not shuffle:
        raise UsageError("--seed has no effect without --shuffle.")
    if compression is None and (ending := COMPRESSED_ENDING.search(out.lower())) and ending[1] != "gz":
        raise UsageError(f"{ending[0]} files can be read but not written. Name the output with .gz, or with neither.")
    output = Output(out, compression, shards, shard_size, (seed or 0) if shuffle else None, overwrite)
    with progress("Converting") as advance, open_input(files, options) as found:
        done = converting.convert(importer_of(found, raw or ()), output, to, advance)
    if as_json:
        say_json(asdict(done))
        return
    name = f"{output.path}@{len(done.files)}" if output.is_sharded else output.path
    sizes = f"{in_bytes(done.bytes)}, from {in_bytes(done.source_bytes)}"
    say(f"Wrote {counted(done.records, 'record')} to {name}: {sizes}.", *(f"Note: {note}" for note in done.notes))
