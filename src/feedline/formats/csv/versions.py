"""Tells whether a file is still the one that a layout or a schema was found in."""

from __future__ import annotations

import os
from typing import NamedTuple

from feedline.storage.files import is_remote, stat


class FileVersion(NamedTuple):
    size: int
    modified: int | str | None
    changed: int  # The time of a local file's last change, which unlike `modified` cannot be set back.


def version_of(path: str) -> FileVersion:
    return FileVersion(*stat(path), 0 if is_remote(path) else os.stat(path).st_ctime_ns)
