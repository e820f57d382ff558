"""Makes each Python process that has this folder on its path load the kernels from build/sanitized.

An editable install puts a finder in front of `sys.path`, so only a finder in front of that one can overrule it.
"""

import sys
from importlib.machinery import PathFinder
from pathlib import Path

BUILD = str(Path(__file__).parents[2] / "build" / "sanitized")


class SanitizedKernels:
    @staticmethod
    def find_spec(name, path=None, target=None):
        return PathFinder.find_spec(name, [BUILD]) if name in ("feedline._native", "feedline._image") else None


sys.meta_path.insert(0, SanitizedKernels)
