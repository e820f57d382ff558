"""Keeps the schema of files that have not changed, in memory and in the user's cache folder."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields
from hashlib import sha256
from pathlib import Path

from feedline.formats.csv.inference import infer_schema
from feedline.formats.csv.options import CsvOptions
from feedline.formats.csv.sampling import Plan, plan_for
from feedline.formats.csv.schema import ColumnType, Schema, Style
from feedline.formats.csv.versions import version_of
from feedline.storage import index, reads, remote
from feedline.storage.file import File
from feedline.storage.files import is_remote, user_cache_folder
from feedline.storage.publishing import publishing

# Raise this whenever the same files would get another schema.
_VERSION = 1
# Less than this is typed about as fast as a schema is stored.
_WORTH_STORING = 64 << 10
_MOST_REMEMBERED = 20_000

_remembered: dict[str, Schema] = {}


def schema_of(options: CsvOptions, paths: Sequence[str]) -> Schema | None:
    """`None` if no file has a row."""
    if pipe := next((path for path in paths if File(path).is_pipe and not Path(path).is_dir()), None):
        raise ValueError(f"{pipe} can be read only once, but a CSV file is read twice. Save it to a file first.")
    plan = plan_for(paths)
    key, size = _key(options, paths, plan)
    if key is None:
        return infer_schema(options, paths, plan)
    stored = user_cache_folder() / "schema" / f"{key}.json"
    worth_storing = size >= _WORTH_STORING or any(map(is_remote, plan.paths))
    schema = _remembered.get(key) or (_load(stored, options) if worth_storing else None)
    if schema is None:
        schema = infer_schema(options, paths, plan)
        if schema is None or _key(options, paths, plan)[0] != key:
            return schema
        if worth_storing:
            _store(stored, schema)
    if len(_remembered) >= _MOST_REMEMBERED:
        _remembered.clear()
    _remembered[key] = schema
    return schema


def _key(options: CsvOptions, paths: Sequence[str], plan: Plan) -> tuple[str | None, int]:
    """A digest of all that the schema depends on, unless a change to some file could not be seen, and their size."""

    def state(path: str) -> tuple[bytes | None, int, int]:
        version = version_of(path)
        return index.content_key(path), version.size, version.changed

    try:
        states = remote.map_requests(state, plan.paths, any(map(is_remote, plan.paths)))
    except OSError:  # The reader raises it when it comes to that file.
        return None, 0
    if any(key is None for key, _, _ in states):
        return None, 0
    given = [getattr(options, option.name) for option in fields(CsvOptions)]
    described = repr([_VERSION, given, len(paths), plan.pieces, states])
    return sha256(described.encode(errors="backslashreplace")).hexdigest(), sum(size for _, size, _ in states)


def _checksum(path: Path, body: str) -> str:
    return sha256(f"{path.name} {body}".encode()).hexdigest()


def _store(path: Path, schema: Schema) -> None:
    body = json.dumps({"columns": [column[:3] for column in schema.columns], "style": schema.style})
    with suppress(OSError), reads.recording(None), publishing(str(path)) as file:  # The folder only saves time.
        file.write(json.dumps({"checksum": _checksum(path, body), "schema": body}).encode())


def _load(path: Path, options: CsvOptions) -> Schema | None:
    with suppress(OSError, ValueError, KeyError, TypeError), reads.recording(None):
        content = json.loads(path.read_bytes())
        if content["checksum"] == _checksum(path, content["schema"]):
            found, fill = json.loads(content["schema"]), options.fill or {}
            columns = (ColumnType(name, dtype, declared, fill.get(name)) for name, dtype, declared in found["columns"])
            return Schema(tuple(columns), Style(*found["style"]))
    return None
