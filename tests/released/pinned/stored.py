"""Where the samples lie, and how the data files appear at the same path in every checkout."""

import json
import os
import shutil
from contextlib import chdir, contextmanager
from pathlib import Path
from unittest.mock import patch

VERSION_1 = Path(__file__).parent.parent / "version-1"
# A cache's key holds absolute paths. Linux gives the working folder this one, wherever it is.
HERE = "/proc/self/cwd"
DATA = f"{HERE}/data"


def records(name):
    return list(map(json.loads, (VERSION_1 / f"{name}.jsonl").read_text().splitlines()))


def copy_data(samples, folder):
    """A cache's key also holds the times of files, which git does not keep."""
    for path in Path(shutil.copytree(samples / "data", folder / "data")).rglob("*"):
        os.utime(path, ns=(1_000_000_000_123_456_789,) * 2)


@contextmanager
def working_in(folder):
    with chdir(folder), patch("os.getcwd", lambda: HERE):
        yield
