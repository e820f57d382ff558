"""Where random operations get their generator."""

from __future__ import annotations

import threading

import numpy as np


class _Current(threading.local):
    generator: np.random.Generator | None = None


_current = _Current()
_global_seed: int | None = None


def set_seed(seed: int | None) -> None:
    """Sets the global seed, for the draws and the datasets that are made from now on."""
    global _global_seed
    _global_seed = seed
    _current.generator = None


def generator(seed: int | None = None) -> np.random.Generator:
    """The generator for one operation, with its own `seed` or none. Inside a dataset's function it is the element's."""
    if _current.generator is None:
        _current.generator = np.random.default_rng(_global_seed)
    return _current.generator
