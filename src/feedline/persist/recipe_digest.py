"""What a checkpoint knows of a recipe: a line for each call, with a digest of all that shapes its output.

Functions, speed settings and the folder that the data lies in are left out, so that those may change.
"""

from __future__ import annotations

import os
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.description import Content, tag_of
from feedline.elements.glance import files_named_in, glance_at_data, shared_folder, spread
from feedline.engine.origin import Origin, State
from feedline.engine.randomness import Randomness
from feedline.engine.stage import Stage, Transparent
from feedline.persist.anatomy import Parts, unnamed
from feedline.persist.fingerprint import Current, fingerprint
from feedline.redaction import lasting_name
from feedline.storage import remote
from feedline.storage.files import FileStat, is_remote, open_binary, stat_all

# These arguments are not hashed, since they belong to a function or only limit what is accepted.
_LEFT_OUT = frozenset({"arguments", "signature", "max_record_bytes", "ranks"})
_WHOLE_BYTES, _SAMPLED_FILES, _SAMPLE_BYTES = 16 << 20, 128, 4096


@dataclass
class _Samples(State):
    latest: tuple[list[FileStat], list[int]] | None = None


class _ForCheckpoints(Current):
    def argument(self, name: str, value: Any) -> Any:
        return None if name in _LEFT_OUT else value

    def stand_in(self, value: Any) -> Parts | None:
        if isinstance(value, Content):
            return unnamed(glance_at_data(value.data))
        if isinstance(value, Randomness):
            return unnamed(value.seed if value.seeded else None, value.fresh)
        if tag_of(type(value)) or isinstance(value, np.ndarray):
            return super().stand_in(value)
        if isinstance(value, tuple):
            return unnamed(*value)
        # Any other object is the user's, and its digest would change with their code and their libraries' versions.
        return None if hasattr(type(value), "__feedline_fingerprint__") else []


def _sample(path: str, size: int, whole: bool) -> int:
    if not size:
        return 0
    with open_binary(path) as file:
        if whole or size <= 3 * _SAMPLE_BYTES:
            return zlib.crc32(file.read(size))
        checksum = 0
        for start in 0, size // 2, size - _SAMPLE_BYTES:
            file.seek(start)
            checksum = zlib.crc32(file.read(_SAMPLE_BYTES), checksum)
        return checksum


def _named_files(stage: Stage) -> list[str]:
    """Returns a sample of the files whose paths a source holds, since a later stage almost surely reads them."""
    held = (value.data for value in stage.describe().arguments.values() if isinstance(value, Content))
    return [path for data in held for path in files_named_in(data, _SAMPLED_FILES) if os.access(path, os.R_OK)]


def _files(stage: Stage, contents: bool) -> Any:
    paths = stage.checked_files() or (_named_files(stage) if contents and not stage.inputs else ())
    stats = stat_all(paths)
    names = [lasting_name(path).partition("?")[0] if is_remote(path) else path for path in paths]
    folder, sizes = shared_folder(names), [status.size for status in stats]
    known = [name.removeprefix(folder) for name in names], sizes
    if not (contents and paths):
        return known
    state = stage.origin.state(_Samples)
    if state.latest is None or state.latest[0] != stats:
        chosen = spread(list(zip(paths, sizes)), _SAMPLED_FILES)
        whole = sum(sizes) <= _WHOLE_BYTES
        samples = remote.map_requests(lambda file: _sample(file[0], file[1], whole), chosen, any(map(is_remote, paths)))
        state.latest = stats, samples
    return known, state.latest[1]


def calls_of(root: Stage) -> dict[Origin, list[Stage]]:
    calls: dict[Origin, list[Stage]] = {}
    for stage in dict.fromkeys(root.walk()):
        if not isinstance(stage, Transparent):
            calls.setdefault(stage.origin, []).append(stage)
    return calls


def lines_of(root: Stage, contents: bool = True) -> list[str]:
    """Returns a line for each call: a digest, then the call as messages show it.

    Without `contents`, no file is read.
    """
    calls = calls_of(root)
    described = {origin: [(stage, _files(stage, contents)) for stage in stages] for origin, stages in calls.items()}
    return [
        f"{fingerprint(parts, rules=_ForCheckpoints()).digest[:8]} {origin.call()}"
        for origin, parts in described.items()
    ]
