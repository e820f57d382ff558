"""Which files of a folder or a glob are a table's data, and what the names of their folders say."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import chain, dropwhile, takewhile
from typing import Any
from urllib.parse import unquote

from feedline.elements.glance import spread
from feedline.formats.protocol import FoundFile
from feedline.storage import remote
from feedline.storage.file import File
from feedline.storage.files import WILDCARD, files_below, is_folder, is_remote
from feedline.storage.patterns import as_patterns, expand

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
# Writers leave these files beside the data. They are skipped even in an explicit list, which may be a shell's glob.
_MARKER = re.compile(r"_SUCCESS|_(common_)?metadata|_(started|committed)_\w+|.*\.crc|.*_\$folder\$|\.DS_Store|")
_NOTES = re.compile(r"README|LICENSE|Thumbs\.db|desktop\.ini|.*\.(md|txt|json|ya?ml)", re.IGNORECASE)
# The folders that hold a table's transaction log, and the system that writes each.
_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Apache Hudi", "_spark_metadata": "Spark Structured Streaming"}
_MOST_FOLDERS_CHECKED = 32


def find_files(patterns: Any) -> list[File]:
    """The data files that paths, folders and globs stand for."""
    given = as_patterns(patterns)
    return list(chain.from_iterable(remote.map_requests(_find, given, any(map(is_remote, given)))))


def _find(pattern: str) -> list[File]:
    is_glob = bool(WILDCARD.search(pattern)) and not remote.is_http(pattern)
    try:
        paths = expand(pattern)
        if paths == [pattern] or not is_glob:
            return list(map(File, paths))
    except (IsADirectoryError, FileNotFoundError):
        if is_folder(pattern):
            paths, is_glob = files_below(pattern), False
        elif not (is_glob and (paths := _in_matching_folders(pattern))):
            raise
    found = _data_among(paths, pattern) or _data_among(_in_matching_folders(pattern) if is_glob else [], pattern)
    if not found:
        raise FileNotFoundError(
            f"{pattern!r} holds no data files: hidden files, notes and names that begin with an underscore are passed "
            "over. Check the path."
        )
    return found


def _in_matching_folders(pattern: str) -> list[str]:
    """Lists the files below the folders that match a glob, since a glob such as `set/year=202*` names partitions."""
    try:
        return expand(pattern.rstrip("/") + "/**/*")
    except FileNotFoundError:
        return []


def _data_among(paths: Sequence[str], pattern: str) -> list[File]:
    named = set(_parts(pattern))
    # Hidden names are kept if the pattern itself spells out their leading dot or underscore.
    asked = [part for part in named if part.startswith(("_", "."))]
    found: list[File] = []
    for path in paths:
        below = list(dropwhile(lambda part: not part or part in named, _parts(path)))
        hidden = (part for part in below if _is_hidden(part) and not any(fnmatchcase(part, name) for name in asked))
        name = os.path.basename(path)
        if not (any(hidden) or _MARKER.fullmatch(name) or _NOTES.fullmatch(name)):
            found.append(FoundFile(path, max(0, len(below) - 1)))
    return found


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _parts(path: str) -> list[str]:
    if remote.is_http(path):
        return [unquote(part) for part in path.partition("?")[0].split("/")]
    return path.replace(os.sep, "/").split("/")


def _shared_depth(paths: Sequence[list[str]]) -> int:
    levels = zip(*(parts[:-1] for parts in paths))
    return len(list(takewhile(lambda names: len(set(names)) == 1, levels)))


def leftovers(files: Sequence[File]) -> frozenset[str]:
    """The paths among explicitly listed files that are a writer's markers, or lie in its `_temporary` folder."""
    paths = [_parts(file.path) for file in files]
    shared = _shared_depth(paths)
    found = frozenset(
        file.path
        for file, parts in zip(files, paths)
        if _MARKER.fullmatch(parts[-1]) or "_temporary" in parts[shared:-1]
    )
    return found if len(found) < len(files) else frozenset()


def check_no_log(paths: Iterable[str]) -> None:
    """Refuses the files of a table whose folder also keeps deleted and unfinished rows."""
    tables = sorted(set(map(_table_folder, paths)))
    remote.map_requests(_check_table, spread(tables, _MOST_FOLDERS_CHECKED), any(map(is_remote, tables)))


def _table_folder(path: str) -> str:
    folder = os.path.dirname(path if is_remote(path) else os.path.abspath(path))
    while "=" in os.path.basename(folder):
        folder = os.path.dirname(folder)
    return folder


def _check_table(folder: str) -> None:
    above, name = os.path.split(folder)
    with suppress(PermissionError):  # A reader may have the right to list only some partitions.
        for log, keeper in _LOGS.items():
            if is_folder(f"{folder}/{log}"):
                raise _logged(folder, keeper)
        metadata = f"{above}/metadata"
        if name == "data" and is_folder(metadata) and any(".metadata.json" in path for path in files_below(metadata)):
            raise _logged(above, "Apache Iceberg")


def _logged(folder: str, keeper: str) -> ValueError:
    return ValueError(
        f"{folder!r} is a table of {keeper}, so its files may hold deleted, replaced or unfinished rows. Pass a "
        "plain list of the live files, as that system's own library gives it, or export the table as plain Parquet."
    )


def _pairs(folders: Sequence[str]) -> dict[str, str | None]:
    split = (folder.partition("=") for folder in folders)
    return {
        unquote(key): None if text == _HIVE_NULL else unquote(text) for key, equals, text in split if key and equals
    }


def partition_values(path: str) -> dict[str, str | None]:
    """What each `key=value` folder on the path says. Of two with one key, the inner one counts."""
    return _pairs(_parts(path)[:-1])


def partition_keys(files: Sequence[File]) -> list[str]:
    """The keys of the `key=value` folders that count as partition columns.

    A folder counts if it was found below a given folder or glob, or if every path has its key below their common
    prefix. A folder above the table, such as `/runs/lr=0.1`, does not count.
    """
    paths = [_parts(file.path) for file in files]
    shared = _shared_depth(paths)
    parting = [_pairs(parts[shared:-1]) for parts in paths]
    keys = [key for first in parting[:1] for key in first if all(key in pairs for pairs in parting)]
    for file, parts in zip(files, paths):
        if isinstance(file, FoundFile):
            keys += _pairs(parts[-1 - file.depth : -1])
    order = list(_pairs(paths[0][:-1])) if paths else []
    return sorted(dict.fromkeys(keys), key=lambda key: order.index(key) if key in order else len(order))
