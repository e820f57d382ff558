"""The oldest release of each framework that its adapter works with."""

from __future__ import annotations

import importlib
import re

_OLDEST = {
    "jax": ("0.4.38", "iterate the dataset itself, which gives NumPy arrays"),
    "keras": ("3.7", "pass to_tensorflow() to Keras"),
}


def require(package: str) -> None:
    oldest, other_way = _OLDEST[package]
    found = importlib.import_module(package).__version__
    if is_before(found, oldest):
        raise ImportError(
            f"to_{package}() needs {package} {oldest} or later, and this is {package} {found}. "
            f"Upgrade it, or {other_way}."
        )


def is_before(release: str, other: str) -> bool:
    first, second = ([int(number) for number in re.findall(r"\d+", text)[:3]] for text in (release, other))
    return first < second
