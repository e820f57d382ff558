"""`feedline size`."""

from dataclasses import asdict
from typing import Annotated

from typer import Option

from feedline.cli.conversion.choosing import importer_of
from feedline.cli.conversion.sizing import SAMPLE_BYTES, Sizing, measure
from feedline.cli.inputs import InputOptions, open_input
from feedline.cli.options import AsJson, Files, Raw, parse_bytes, with_import_options
from feedline.cli.terminal import counted, in_bytes, progress, say, say_json, say_table


@with_import_options
def size(
    files: Files,
    options: InputOptions,
    sample: Annotated[
        int | None, Option(parser=parse_bytes, metavar="SIZE", help="Convert at most this much: by default 64MiB.")
    ] = None,
    raw: Raw = None,
    as_json: AsJson = False,
) -> None:
    """Measure the size as TFRecord, with and without GZIP. It takes the inputs that convert takes."""
    with progress("Measuring") as advance, open_input(files, options) as found:
        sizing = measure(importer_of(found, raw or ()), sample or SAMPLE_BYTES, advance)
    if as_json:
        say_json({**asdict(sizing), "forms": {form.name: asdict(form) for form in sizing.forms}})
    elif sizing.records:
        _show(sizing)
    else:
        say(sizing.recommendation)


def _show(sizing: Sizing) -> None:
    whole = sizing.sampled_records == sizing.records
    basis = "all measured" if whole else f"estimated from {sizing.sampled_records:,} of them"
    say(f"{counted(sizing.records, 'record')}, {basis}.", "")
    original, plain = sizing.forms[:2]
    say_table(
        ["Form", ">Size", ">Of original", ">Records/s", ">MB/s"],
        (
            [
                f"original ({sizing.kind})" if form is original else f"TFRecord, {form.name}",
                in_bytes(form.bytes),
                f"{form.bytes / original.bytes:.0%}",
                f"{form.records_per_second:,.0f}",
                f"{form.records_per_second * form.bytes / sizing.records / 1e6:,.0f}",
            ]
            for form in sizing.forms
        ),
    )
    say("Speeds are of reading on one core, without waiting for storage and without parsing Examples.", "")
    say_table(
        ["Plain TFRecord", ">Size", ">Share"],
        ([name, in_bytes(count), f"{count / plain.bytes:.1%}"] for name, count in sizing.parts.items()),
    )
    say("", sizing.recommendation, *(f"Note: {note}" for note in sizing.notes))
