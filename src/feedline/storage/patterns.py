"""The files that globs and shard specs stand for."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, product
from typing import Any

import numpy as np

from feedline.elements.tensors import to_numpy
from feedline.redaction import scrubbing
from feedline.storage import reads, remote
from feedline.storage.files import WILDCARD, AnyPath, as_path, is_remote, stat, where_to_look

MAX_SHARDS = 1_000_000

_CHARACTER_SET = re.compile(r"\[[!^]?+\]?+[^\]]*\]")
_MOST_DOUBTS = 8  # Each name with brackets doubles the globs to try.
_NUMBER_RANGE = re.compile(r"\{(\d+)\.\.(\d+)\}")
_SHARD_COUNT = re.compile(r"(.*)@(\d+)(\.[^/@]*)?", re.DOTALL)


def shard_names(prefix: str, count: int, suffix: str = "") -> list[str]:
    """The names that `{prefix}@{count}{suffix}` stands for."""
    _check_shard_count(f"{prefix}@{count}{suffix}", count)
    return [f"{prefix}-{number:05d}-of-{count:05d}{suffix}" for number in range(count)]


@scrubbing()
def expand(patterns: AnyPath | Iterable[Any]) -> list[str]:
    """The files that paths, globs, URLs, `name@N` and `{000..127}` stand for, in order. All of them exist."""
    given = as_patterns(patterns)
    found = _each(_expand_one, given)
    for pattern, paths in zip(given, found):
        # A cache records these files one by one, since a plain glob would not find them.
        if reads.thread.reads and "[" in pattern and not is_remote(pattern):
            for path in paths:
                reads.thread.reads.note_path(path)
    return list(chain.from_iterable(found))


def _each(match: Callable[[str], list[str]], patterns: list[str]) -> list[list[str]]:
    """Returns the matches of each pattern. A remote file in its folder's listing needs no request of its own."""
    urls = list(filter(is_remote, patterns))
    listed = remote.listed(urls)
    return remote.map_requests(
        lambda name: [name] if name in listed else match(name), patterns, len(listed) < len(urls)
    )


def as_patterns(patterns: AnyPath | Iterable[Any]) -> list[str]:
    """One pattern or many, as a list of texts."""
    given = list(map(as_path, _one_or_many(patterns)))
    if reads.thread.reads:
        for pattern in given:
            reads.thread.reads.note("pattern", pattern)
    return given


def _one_or_many(patterns: Any) -> Iterable[Any]:
    if isinstance(patterns := to_numpy(patterns), np.ndarray):
        return patterns.reshape(-1)
    return patterns if isinstance(patterns, Iterable) and not isinstance(patterns, (str, bytes)) else [patterns]


def _expand_one(pattern: str) -> list[str]:
    if not (_NUMBER_RANGE.search(pattern) or _SHARD_COUNT.fullmatch(pattern)):
        return _match(pattern)
    if _exists(pattern):
        return [pattern]
    try:
        return list(chain.from_iterable(_each(_match, _spell_out(pattern))))
    except FileNotFoundError as error:
        raise FileNotFoundError(
            f"A shard of {pattern!r} is missing. {error} To read the shards that exist, use a glob or a list."
        ) from None


def _spell_out(pattern: str) -> list[str]:
    pieces = _NUMBER_RANGE.split(pattern)
    if len(pieces) == 1 and (spec := _SHARD_COUNT.fullmatch(pattern)):
        return shard_names(spec[1], int(spec[2]), spec[3] or "")
    names = [pieces[0]]
    for first, last, rest in zip(pieces[1::3], pieces[2::3], pieces[3::3]):
        _check_shard_count(pattern, len(names) * (int(last) - int(first) + 1))
        width = len(first) if first.startswith("0") else 0
        names = [f"{name}{number:0{width}d}{rest}" for name in names for number in range(int(first), int(last) + 1)]
    return names


def _check_shard_count(spec: str, count: int) -> None:
    if not 1 <= count <= MAX_SHARDS:
        raise ValueError(f"{spec!r} must stand for 1 to {MAX_SHARDS:,} shards, in rising order")


def _exists(path: str) -> bool:
    try:
        stat(path)
    except (FileNotFoundError, PermissionError, IsADirectoryError):
        return False
    return True


def _match(pattern: str) -> list[str]:
    if remote.is_http(pattern) or not WILDCARD.search(pattern):
        stat(pattern)
        return [pattern]
    if _exists(pattern):
        return [pattern]
    for reading in _readings(pattern):
        if is_remote(pattern):
            matches = remote.glob(reading)
        else:
            matches = [path for path in glob.glob(reading, recursive=True) if not os.path.isdir(path)]
        if matches:
            return sorted(matches)
    if os.path.isdir(pattern):
        stat(pattern)  # This raises an error that explains how to read a folder.
    raise FileNotFoundError(f"No file matches {pattern!r}. {where_to_look(pattern)}")


def _readings(pattern: str) -> Iterator[str]:
    """Returns the globs that a pattern may mean. Brackets are tried literally first, and then as a character set."""
    choices, doubts = [], 0
    for place, name in enumerate(names := pattern.split("/"), 1):
        as_set = _CHARACTER_SET.sub(lambda found: re.sub(r"^\[\^", "[!", found[0]), name)
        ways = [as_set]
        if _CHARACTER_SET.search(name) and (doubts := doubts + 1) <= _MOST_DOUBTS:
            is_file_glob = place == len(names) and "*" in name
            ways = [as_set if is_file_glob else glob.escape(name), as_set, name.replace("[", "[[]")]
        choices.append(dict.fromkeys(ways))
    whole = glob.escape(pattern)  # The caller has already tried the fully literal path.
    return (reading for reading in map("/".join, product(*choices)) if reading != whole)


def _state_of_pattern(pattern: str) -> int | None:
    try:
        return reads.digest_of_names(_expand_one(pattern))
    except FileNotFoundError:
        return None


reads.STATES.update(pattern=_state_of_pattern)
