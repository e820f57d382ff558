"""Keeps the schema of files that have not changed, in memory and in the user's cache folder."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields
from hashlib import sha256
from pathlib import Path

from feedline.formats import schema_store
from feedline.formats.csv.inference import infer_schema
from feedline.formats.csv.options import CsvOptions
from feedline.formats.csv.sampling import Plan, plan_for
from feedline.formats.csv.schema import ColumnType, Schema, Style
from feedline.formats.csv.versions import version_of
from feedline.storage import buffering, index, remote
from feedline.storage.file import File
from feedline.storage.files import is_remote

# Raise this whenever the same files would get another schema.
_VERSION = 1
# For fewer bytes than this, inferring the schema is about as fast as storing it.
_WORTH_STORING = 64 << 10
_MOST_REMEMBERED = 20_000

_remembered: dict[str, Schema] = {}


@buffering.allowing(buffering.AMPLE_BYTES)  # The sampled rows must not depend on the buffering limit.
def schema_of(options: CsvOptions, paths: Sequence[str]) -> Schema | None:
    """Returns the files' schema, from the cache if possible, or `None` if no file has a row."""
    if pipe := next((path for path in paths if File(path).is_pipe and not Path(path).is_dir()), None):
        raise ValueError(f"{pipe} can be read only once, but a CSV file is read twice. Save it to a file first.")
    plan = plan_for(paths)
    key, size = _key(options, paths, plan)
    if key is None:
        return infer_schema(options, paths, plan)
    worth_storing = size >= _WORTH_STORING or any(map(is_remote, plan.paths))
    schema = _remembered.get(key) or (_load(key, options) if worth_storing else None)
    if schema is None:
        schema = infer_schema(options, paths, plan)
        if schema is None or _key(options, paths, plan)[0] != key:
            return schema
        if worth_storing:
            schema_store.store(key, {"columns": [column[:3] for column in schema.columns], "style": schema.style})
    if len(_remembered) >= _MOST_REMEMBERED:
        _remembered.clear()
    _remembered[key] = schema
    return schema


def _key(options: CsvOptions, paths: Sequence[str], plan: Plan) -> tuple[str | None, int]:
    """Returns a digest of everything that the schema depends on, and the total size of the sampled files.

    The digest is `None` if a change to some file could not be detected.
    """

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


def _load(key: str, options: CsvOptions) -> Schema | None:
    if (found := schema_store.load(key)) is None:
        return None
    fill = options.fill or {}
    columns = (ColumnType(name, dtype, declared, fill.get(name)) for name, dtype, declared in found["columns"])
    return Schema(tuple(columns), Style(*found["style"]))
