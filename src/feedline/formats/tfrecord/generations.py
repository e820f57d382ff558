"""Finding the TFRecord files that an earlier run wrote under a name."""

from __future__ import annotations

import glob
import os
import re
import zlib
from contextlib import suppress

from feedline._native import framing
from feedline.storage import files, remote
from feedline.storage.compression import WINDOW_BITS
from feedline.storage.detection import by_magic_number

# This is not a valid record, so reading a set of shards that includes it fails.
UNFINISHED = b"feedline has not finished replacing these shards. If it was stopped, write them again.\n"

_SHARD = re.compile(r"(.*)-(\d{5,})-of-(\d{5,})(\.[^/]*)?", re.DOTALL)
_HEAD_BYTES = 4096


def exists(path: str) -> bool:
    """Whether a regular file exists at `path`. Devices, pipes and folders do not count, since none is ever replaced."""
    if not files.is_remote(path):
        return os.path.isfile(path)
    with suppress(FileNotFoundError, PermissionError, IsADirectoryError):
        return bool(files.stat(path))
    return False


def shards_of(prefix: str, suffix: str = "") -> list[str]:
    """The files named as shards of `prefix`, whatever their count."""
    stem = os.path.basename(prefix)
    names = []
    with suppress(FileNotFoundError, PermissionError):  # A writer may have no right to list.
        if files.is_remote(prefix):
            names = list(map(os.path.basename, remote.glob(glob.escape(prefix) + "-*-of-*")))
        else:
            names = os.listdir(os.path.dirname(prefix) or ".")
    shards = filter(None, (_SHARD.fullmatch(name) for name in sorted(names) if name.startswith(stem)))
    return [
        prefix + shard[0][len(stem) :]  # A store may spell the folder in its own way.
        for shard in shards
        if (shard[1], shard[4] or "") == (stem, suffix) and int(shard[2]) < int(shard[3])
    ]


def _holds_records(path: str) -> bool:
    if not exists(path):
        return False
    try:
        if files.is_remote(path):
            head = remote.read_range(path, 0, _HEAD_BYTES) if files.stat(path).size else b""
        else:
            with open(path, "rb") as file:
                head = file.read(_HEAD_BYTES)
        if framing.announced_length(head) is None and (bits := WINDOW_BITS.get(by_magic_number(head))):
            inflater = zlib.decompressobj(bits)
            head = inflater.decompress(head, framing.HEADER_BYTES)
            if not head:
                return inflater.eof
    except (FileNotFoundError, PermissionError, zlib.error):
        return False
    return head in (b"", UNFINISHED) or framing.announced_length(head) is not None


def _with_records(paths: list[str]) -> list[str]:
    verdicts = remote.map_requests(_holds_records, paths, any(map(files.is_remote, paths)))
    return [path for path, holds in zip(paths, verdicts) if holds]


def earlier(name: str, paths: list[str]) -> list[str]:
    """Returns the existing files that writing `paths` replaces: those paths, and `name` with any other shard count."""
    found = shards_of(name) + ([name] if exists(name) else [])
    new = set(paths)
    same = [path for path in found if path in new and (files.is_remote(path) or exists(path))]
    return same + _with_records([path for path in found if path not in new])


def outdated_by(path: str) -> list[str]:
    """If `path` is a shard that completes its set, the shards of that name with another count.

    Until the set is complete, the program that writes it shard by shard may still be reading those.
    """
    if not (shard := _SHARD.fullmatch(path)):
        return []
    found = shards_of(shard[1], shard[4] or "")
    others = [other for other in found if not other.endswith(f"-of-{shard[3]}{shard[4] or ''}")]
    return _with_records(others) if len(found) - len(others) == int(shard[3]) else []
