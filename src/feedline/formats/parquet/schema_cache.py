"""Keeps the settled schema and the row groups of files that have not changed, so that their footers are read once."""

from __future__ import annotations

import os
from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence
from dataclasses import replace
from hashlib import sha256
from typing import TYPE_CHECKING, Any

from feedline.elements.structure import Json
from feedline.formats import schema_store
from feedline.formats.arrow import pa
from feedline.formats.parquet import survey
from feedline.formats.parquet.folders import check_no_log, leftovers, partition_keys
from feedline.formats.parquet.groups import RowGroups, State, states_of
from feedline.formats.parquet.schema import Layout, Schema, settled_by
from feedline.formats.protocol import FoundFile
from feedline.storage import reads, remote
from feedline.storage.file import File
from feedline.storage.files import FileStat, is_remote

if TYPE_CHECKING:
    from feedline.formats.parquet.format import ParquetFormat

# Raise this whenever the same files would get another schema.
_VERSION = 2
# With fewer files than this, reading their footers is about as fast as checking them for changes.
_WORTH_STORING = 16


def settled(options: ParquetFormat, files: Sequence[File]) -> ParquetFormat:
    passed_over = leftovers(files)
    files = [file for file in files if file.path not in passed_over]
    check_no_log(file.path for file in files if isinstance(file, FoundFile))
    paths = list(dict.fromkeys(file.path for file in files))
    is_large = len(paths) >= _WORTH_STORING
    # The states are taken first, so that a change during the survey leaves a key that is never asked for again.
    states = _states(paths if is_large else [path for path in paths if not is_remote(path)])
    key = _key(options, files, states) if is_large and states else None
    if key and (kept := schema_store.load(key)):
        if recorded := reads.thread.reads:  # A cache must know that the result depends on these files.
            for path in paths:
                recorded.note_path(path)
        return _decoded(kept, options, states, passed_over)
    footers = survey.read_footers(paths, options.columns)
    if not footers:
        return replace(options, layout=Layout("", None, {}, {}, (), passed_over, {}))
    options = settled_by(options, footers, partition_keys(files), passed_over)
    assert options.layout
    sizes = {footer.path: footer.sizes for footer in footers}
    if key:
        schema_store.store(key, _encoded(options, paths, sizes))
    return replace(options, layout=options.layout._replace(groups=RowGroups(sizes, states)))


def _states(paths: Sequence[str]) -> dict[str, State]:
    try:
        return states_of(paths)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError):  # Opening it reports this.
        return {}


def _key(options: ParquetFormat, files: Sequence[File], states: Mapping[str, State]) -> str | None:
    """A digest of everything that the schema depends on, or `None` if a change to some file could not be detected."""
    if any(modified is None for _, modified, _ in states.values()):
        return None
    names = [remote.lasting_name(file.path) if is_remote(file.path) else file.path for file in files]
    folder = "" if all(is_remote(path) or os.path.isabs(path) for path in states) else os.getcwd()
    depths = [file.depth if isinstance(file, FoundFile) else None for file in files]
    fill = {name: type(value).__name__ for name, value in (options.fill or {}).items()}
    given = options.columns, fill, options.dtypes, options.nested, options.keeps_gaps
    described = ascii(["parquet", _VERSION, pa.__version__, given, folder, names, depths, list(states.values())])
    return sha256(described.encode()).hexdigest()


def _as_text(schema: Any) -> str:
    return b64encode(schema.serialize()).decode()


def _from_text(text: str) -> Any:
    return pa.ipc.read_schema(pa.py_buffer(b64decode(text)))


def _encoded(options: ParquetFormat, paths: Sequence[str], sizes: Mapping[str, Sequence[int]]) -> Json:
    """Encodes the schema and layout as JSON. Files are stored by index, since a URL may contain a secret."""
    layout = options.layout
    assert layout
    return {
        "schema": options.schema,
        "adjustments": options.adjustments,
        "first": paths.index(layout.first),
        "first_schema": _as_text(layout.first_schema),
        "kinds": _as_text(pa.schema(layout.kinds)),
        "dtypes": layout.dtypes,
        "partitions": layout.partitions,
        "near": [number for number, path in enumerate(paths) if path in layout.near],
        "sizes": [sizes.get(path) for path in paths],
    }


def _decoded(
    kept: Json, options: ParquetFormat, states: Mapping[str, State], passed_over: frozenset[str]
) -> ParquetFormat:
    paths = list(states)
    layout = Layout(
        paths[kept["first"]],
        _from_text(kept["first_schema"]),
        {field.name: field.type for field in _from_text(kept["kinds"])},
        kept["dtypes"],
        tuple(kept["partitions"]),
        passed_over,
        {paths[number]: FileStat(*states[paths[number]][:2]) for number in kept["near"]},
        RowGroups({path: sizes for path, sizes in zip(paths, kept["sizes"]) if sizes}, states),
    )
    return replace(
        options, schema=Schema(*map(tuple, kept["schema"])), adjustments=tuple(kept["adjustments"]), layout=layout
    )
