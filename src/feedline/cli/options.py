"""The arguments that several commands share."""

import csv
import functools
import inspect
import json
import re
from collections.abc import Callable
from contextlib import suppress
from enum import StrEnum
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from feedline.cli.errors import UsageError
from feedline.cli.inputs import KINDS, InputOptions

Files = Annotated[list[str], Argument(help="Paths, globs, URLs, name@N or {000..127}.", show_default=False)]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace earlier output of the same name.")]
Raw = Annotated[
    list[str] | None, Option(metavar="NAME", help="Store these numbers as their own bytes. May be repeated.")
]

_Command = Callable[..., None]
_KIND_HELP = f"The kind of input, if its name does not tell: {', '.join(KINDS)}, or an fl.Format as script.py:name."
_TYPE_NAMES = {"int": "int64", "float": "float64", "text": "str"}


class Compression(StrEnum):
    none = "none"
    gzip = "gzip"
    zlib = "zlib"


CompressionOption = Annotated[
    Compression | None, Option(case_sensitive=False, help="By default none, or gzip for a name that ends in .gz.")
]


def parse_bytes(text: str) -> int:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([KMGT])(I?))?B?", str(text).strip().upper())
    base = 1024 if found and found[3] else 1000
    size = int(float(found[1]) * base ** " KMGT".index(found[2] or " ")) if found else 0
    if size < 1:
        raise BadParameter(f"{text!r} is not a size such as 200MB or 1GiB.")
    return size


def input_options(
    kind: Annotated[str | None, Option("--from", metavar="KIND", help=_KIND_HELP)] = None,
    compression_type: Annotated[
        str | None, Option(metavar="NAME", help="TFRecord, text: as the reader will be given it, such as GZIP, or ''.")
    ] = None,
    columns: Annotated[str | None, Option(metavar="A,B", help="The columns, keys or arrays to read.")] = None,
    dtype: Annotated[
        list[str] | None,
        Option(metavar="NAME=TYPE", help="Such as id=str or age=float. May be repeated. CSV: or one TYPE."),
    ] = None,
    encoding: Annotated[str | None, Option(help="CSV, JSON: the text's encoding, if not UTF-8.")] = None,
    delimiter: Annotated[str | None, Option(help=r"CSV: one character, or \t.")] = None,
    column_names: Annotated[str | None, Option(metavar="A,B", help="CSV: names for a file with no header.")] = None,
    header: Annotated[bool | None, Option(help="CSV: whether the first row is a header.")] = None,
    skip_rows: Annotated[int | None, Option(min=0, help="CSV: the number of lines above the header.")] = None,
    total_row: Annotated[bool | None, Option(help="CSV: whether the last row is totals, to be left out.")] = None,
    decimal: Annotated[str | None, Option(help="CSV: the decimal mark, a point or a comma.")] = None,
    thousands: Annotated[str | None, Option(help="CSV: the mark between thousands.")] = None,
    na_values: Annotated[
        list[str] | None, Option(metavar="TEXT", help="CSV: a cell that means missing. May be repeated.")
    ] = None,
    fill: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="CSV, Parquet: for missing values. May be repeated.")
    ] = None,
    quotechar: Annotated[str | None, Option(help="CSV: the quote, or '' if quotes are ordinary text.")] = None,
    strip: Annotated[bool | None, Option(help="CSV: whether to remove spaces round text.")] = None,
    pad_rows: Annotated[bool | None, Option(help="CSV: whether a short row ends in missing values.")] = None,
    multiline: Annotated[bool | None, Option(help="CSV: trust a quoted cell whose lines look like rows.")] = None,
) -> InputOptions:
    given = {
        "compression": compression_type,
        "columns": _names(columns),
        "dtypes": _dtypes(dtype) if dtype else None,
        "encoding": encoding,
        "delimiter": "\t" if delimiter in (r"\t", "tab") else delimiter,
        "column_names": _names(column_names),
        "header": header,
        "skip_rows": skip_rows,
        "total_row": total_row,
        "decimal": decimal,
        "thousands": thousands,
        "na_values": na_values or None,
        "fill": {name: _literal(value) for name, value in _pairs(fill, "--fill", str.partition)} if fill else None,
        "strip": strip,
        "pad_rows": pad_rows,
        "multiline": multiline,
    }
    reader = {name: value for name, value in given.items() if value is not None}
    if quotechar is not None:
        reader["quotechar"] = quotechar or None
    return InputOptions(kind, reader)


def _names(listed: str | None) -> list[str] | None:
    """Names between commas, quoted as in CSV if they hold one."""
    return None if listed is None else next(csv.reader([listed], skipinitialspace=True), [])


def _pairs(items: list[str], option: str, cut: Callable[[str, str], tuple[str, str, str]]) -> list[tuple[str, str]]:
    if odd := [item for item in items if "=" not in item]:
        raise UsageError(f"{option} takes a column's name, '=' and a value, but was given {odd[0]!r}.")
    return [cut(item, "=")[::2] for item in items]


def _dtypes(items: list[str]) -> Any:
    if len(items) == 1 and "=" not in items[0]:
        return _TYPE_NAMES.get(items[0], items[0])
    return {name: _TYPE_NAMES.get(kind, kind) for name, kind in _pairs(items, "--dtype", str.rpartition)}


def _literal(text: str) -> Any:
    with suppress(ValueError):
        if isinstance(value := json.loads("NaN" if text.lower() == "nan" else text), int | float):
            return value
    return text


def _with_options(*left_out: str) -> Callable[[_Command], _Command]:
    """Gives a command the options of `input_options`, and passes their result as `options`."""
    shared = {name: each for name, each in inspect.signature(input_options).parameters.items() if name not in left_out}

    def extend(command: _Command) -> _Command:
        own = [parameter for name, parameter in inspect.signature(command).parameters.items() if name != "options"]

        @functools.wraps(command)
        def extended(**arguments: Any) -> None:
            options = input_options(**{name: arguments.pop(name) for name in shared})
            command(options=options, **arguments)

        parameters = [*own, *shared.values()]
        vars(extended)["__signature__"] = inspect.Signature(parameters)
        extended.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return extended

    return extend


with_import_options = _with_options("compression_type")
with_index_options = _with_options()
