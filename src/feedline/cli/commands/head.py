"""`feedline head`."""

from itertools import islice
from typing import Annotated

from typer import Option

from feedline.cli.errors import UsageError
from feedline.cli.failures import complain
from feedline.cli.options import Files, Overwrite
from feedline.cli.records.export import as_json as record_as_json
from feedline.cli.records.output import Output
from feedline.cli.records.reading import read_some
from feedline.cli.records.survey import Survey
from feedline.cli.records.values import as_picture, as_text, json_values
from feedline.cli.terminal import counted, in_bytes, say, say_json, say_table
from feedline.elements.ragged import Array
from feedline.formats.example.schema import ListedFeature, list_record
from feedline.storage.patterns import expand

_VALUES, _STEPS, _CHARACTERS, _BYTES = 10, 4, 80, 24


def head(
    files: Files,
    records: Annotated[
        int | None, Option("--records", "-n", min=0, help="How many: by default 5, or 16 with --images.")
    ] = None,
    skip: Annotated[int, Option(min=0, help="Pass over this many first.")] = 0,
    images: Annotated[str | None, Option(metavar="SHEET.png", help="Draw their images in this file.")] = None,
    overwrite: Overwrite = False,
    as_json: Annotated[bool, Option("--json", help="Print each record in full, as a line of JSON.")] = False,
) -> None:
    """Show the first records."""
    if images is not None and not images.lower().endswith(".png"):
        raise UsageError(f"--images takes the name of a PNG file to write, such as sheet.png, not {images!r}.")
    paths = expand(files)
    shown = read_some(paths, skip, (16 if images else 5) if records is None else records)
    if images is not None:
        _draw(shown, skip, paths, Output(images, overwrite=overwrite), as_json)
    if as_json:
        survey = Survey()
        survey.add(shown)
        for record in shown:
            say_json(record_as_json(record, survey), indent=None)
    elif images is None:
        for number, record in enumerate(shown, skip):
            _show(number, record)


def _draw(records: list[bytes], first: int, paths: list[str], output: Output, quiet: bool) -> None:
    from feedline.cli.records.sheet import MAX_IMAGES, draw_sheet, find_images

    output.check_free(paths)
    found = list(islice(find_images(records, first), MAX_IMAGES + 1))
    if not found:
        raise ValueError(f"There is no encoded image in these {counted(len(records), 'record')}, so nothing was drawn.")
    if len(found) > MAX_IMAGES:
        complain(f"A sheet holds only the first {MAX_IMAGES:,} images.", "warning")
    draw_sheet(found := found[:MAX_IMAGES], output.path)
    if not quiet:
        say(f"Drew {counted(len(found), 'image')} in {output.path}.")


def _show(number: int, record: bytes) -> None:
    listing = list_record(record)
    title = f"Record {number:,}, {in_bytes(len(record))}"
    if listing is None:
        say(f"{title}, not an Example: {_string(record)}")
        return
    rows = [
        [f"  {key}", feature.kind or "", _values(feature.values)] for key, feature in sorted(listing.features.items())
    ]
    rows += [
        [f"  {key}", feature.kind or "", _steps(feature)] for key, feature in sorted(listing.feature_lists.items())
    ]
    say_table([title, "", ""], rows)


def _steps(feature: ListedFeature) -> str:
    shown = [f"[{'' if values is None else _values(values, '')}]" for values in feature.steps[:_STEPS]]
    return f"{counted(len(feature.steps), 'step')}: {' '.join(shown)}{' ...' if len(feature.steps) > _STEPS else ''}"


def _values(values: Array | None, empty: str = "(empty)") -> str:
    if values is None:
        return "(missing)"
    first = values[:_VALUES]
    text = ", ".join(map(_string, first) if values.dtype == object else map(str, json_values(first)))
    return f"{text}, ... ({len(values):,} values)" if len(values) > _VALUES else text or empty


def _string(value: bytes) -> str:
    if (text := as_text(value)) is not None:
        shown, whole = repr(text[:_CHARACTERS]), len(text) <= _CHARACTERS
    elif picture := as_picture(value):
        return f"<{picture.format}, {picture.height}x{picture.width}x{picture.channels}, {in_bytes(len(value))}>"
    else:
        shown, whole = repr(value[:_BYTES]), len(value) <= _BYTES
    return shown if whole else f"{shown}... ({in_bytes(len(value))})"
