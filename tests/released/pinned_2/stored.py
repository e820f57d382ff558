"""Where the samples of version 2 lie, and how their files look the same in every checkout."""

import json
import os
import shutil
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from tests.released.pinned.stored import HERE, VERSION_1, working_in

VERSION_2 = VERSION_1.with_name("version-2")
FILES = f"{HERE}/files"
TIME = 1_000_000_000_123_456_789


def records(name):
    return list(map(json.loads, (VERSION_2 / f"{name}.jsonl").read_text().splitlines()))


def copy_files(samples, folder):
    """Keys hold the times of files, which git does not keep. The data of version 1 is read too."""
    for path in Path(shutil.copytree(samples / "files", folder / "files")).rglob("*"):
        os.utime(path, ns=(TIME, TIME))
    (folder / "data").symlink_to(VERSION_1 / "data")


@contextmanager
def at_a_fixed_place(folder):
    """The key of an index holds its file's real path. That of a schema holds the ctime, which nobody can set."""
    real_stat = os.stat

    def stat(*arguments, **keywords):
        kind, (fields, named) = real_stat(*arguments, **keywords).__reduce__()
        return kind(fields, {**named, "st_ctime_ns": TIME})

    real_path = os.path.realpath

    def path(name, **keywords):
        return name if str(name).startswith(FILES) else real_path(name, **keywords)

    with working_in(folder), patch("os.stat", stat), patch("os.path.realpath", path):
        yield


def snapshot(folder):
    """A file that is written again, even with the same bytes, has another time. Its inode may be used again."""
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in Path(folder).rglob("*") if path.is_file()}
