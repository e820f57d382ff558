"""What a cache on disk is valid for."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

from feedline.core.fingerprint import fingerprint
from feedline.core.stage import Stage, Transparent
from feedline.formats.files import is_remote, stat_all


class Key(NamedTuple):
    parts: list[list[str]]  # For each stage: its kind, a digest of its arguments and functions, and one of its files.
    slot: str  # Equal for pipelines that replace each other, and different for the ranks of one job.
    unknown: list[str]

    @property
    def digest(self) -> str:
        return fingerprint(self.parts).digest[:16]

    def difference(self, other: Any) -> str:
        """Why an entry with these other parts cannot be used."""
        if [part[0] for part in other] != [part[0] for part in self.parts]:
            return "the stages before it changed"
        for (kind, code, files), (_, old_code, old_files) in zip(self.parts, other):
            if code != old_code:
                return "version= changed" if kind == "cache" else f"the arguments or function of {kind} changed"
            if files != old_files:
                return f"the files of {kind} changed"
        return "its entry was not finished"


def key_of(input: Stage, version: Any = None, lenient: bool = False) -> Key:
    parts, unknown, slot = [], list[str](), list[Any]()
    for stage in input.walk():
        if isinstance(stage, Transparent):
            continue
        code = fingerprint((stage.identity(), len(stage.inputs)))
        paths = [path if is_remote(path) else os.path.abspath(path) for path in stage.files()]
        files = fingerprint(list(zip(paths, map(tuple, stat_all(paths))))).digest[:16] if paths else ""
        parts.append([stage.origin.kind, code.digest[:16], files])
        unknown += code.unknown
        slot += [] if stage.share is None else [stage.share]
        slot += [stage.origin.arguments["part"]] if stage.origin.kind == "split" else []
    parts.append(["cache", fingerprint((version, lenient)).digest[:16], ""])
    return Key(parts, "_".join(map(str, slot)) or "all", unknown)
