"""Tells the user's own code from installed packages, whose code is identified by their version."""

from __future__ import annotations

import functools
import importlib.util
import os
import re
import sys
import zlib
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import Any

_MOST_FILES_READ = 200


@functools.cache
def _standard_folder() -> str:
    return os.path.dirname(os.path.realpath(os.__file__)) + os.sep


@functools.cache
def is_installed_file(path: str) -> bool:
    if path.startswith("<"):  # Code from a string or a prompt, unless it was frozen into the interpreter.
        return path.startswith("<frozen ")
    if not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep)):
        return True
    own_folder = os.path.dirname(os.path.realpath(__file__)) + os.sep
    if os.path.realpath(path).startswith((_standard_folder(), own_folder)):
        return True
    import glob

    # A package that was installed into some other folder has its installer's record beside it.
    roots = [os.path.join(root, "") for root in sys.path if root]
    packages = [root + path.removeprefix(root).partition(os.sep)[0] for root in roots if path.startswith(root)]
    return any(glob.glob(glob.escape(package) + "-*.dist-info") for package in packages)


def is_installed_module(module: ModuleType) -> bool:
    names = vars(module)
    name = names.get("__name__", "")
    package = name.partition(".")[0]
    if package == "__main__":
        return False
    if package == "feedline" or package in sys.builtin_module_names:
        return True
    path = names.get("__file__") or next(iter(names.get("__path__", ())), None)
    if path is not None:
        return is_installed_file(path)
    # Compiled packages make submodules that have no file.
    return package != name and package in sys.modules and is_installed_module(sys.modules[package])


def is_installed_package(package: str) -> bool:
    """Whether a package is an installed one, without importing it. Raises `ModuleNotFoundError` if it is missing."""
    if package in sys.modules:
        return is_installed_module(sys.modules[package])
    spec = importlib.util.find_spec(package)
    if spec is None:
        raise ModuleNotFoundError(package)
    if spec.origin in ("built-in", "frozen"):
        return True
    return is_installed_file(spec.origin or next(iter(spec.submodule_search_locations or ()), "<nowhere>"))


def installed_name(value: Any) -> str | None:
    """Returns the module, version and name of a value that an installed module defines, or else `None`."""
    home = getattr(value, "__module__", None)
    module = sys.modules.get(home) if isinstance(home, str) else None
    if module is None or not is_installed_module(module):
        return None
    name = getattr(value, "__qualname__", None) or getattr(value, "__name__", None)
    if not isinstance(name, str):
        return None
    found: Any = module
    for part in name.split("."):
        found = getattr(found, part, None)
    return f"{versioned(module.__name__)} {name}" if found is value else None


def versioned(module: str) -> str:
    """The name of an imported, installed module, with the version of its package."""
    package = module.partition(".")[0]
    # `__version__` is preferred, because searching the installers' records can take a second.
    stated = getattr(sys.modules.get(package), "__dict__", {}).get("__version__")
    trusted = isinstance(stated, str) and package != "feedline"
    return f"{module} {stated if trusted else recorded_version(package)}"


@functools.cache
def recorded_version(package: str) -> str:
    """The version of an installed package, which is the same whether or not it has been imported."""
    if package == "feedline":
        return ""
    if package in sys.stdlib_module_names:
        return "{}.{}".format(*sys.version_info)
    from importlib import metadata

    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return " ".join(sorted(map(metadata.version, _distributions().get(package, ()))))


def installed_code(package: str) -> int:
    """A checksum that changes when a package is installed again with other code, though at the same version."""
    if not package.isidentifier() or package == "feedline" or package in sys.stdlib_module_names:
        return 0
    try:
        spec = importlib.util.find_spec(package) if is_installed_package(package) else None
    except (ImportError, ValueError):
        return 0
    place = spec and next(iter(spec.submodule_search_locations or ()), spec.origin)
    if not place or not os.path.exists(place):
        return 0
    walked = (
        (os.path.join(top, name) for top, _, names in os.walk(place) for name in names)
        if os.path.isdir(place)
        else [place]
    )
    files = list(islice((path for path in walked if path.endswith((".py", ".so"))), _MOST_FILES_READ))
    if len(files) == _MOST_FILES_READ:  # For a large package, use the file hashes in its RECORD instead.
        lines = (line for path in _records(place, package) for line in Path(path).read_bytes().splitlines())
        return zlib.crc32(b"".join(sorted(line for line in lines if re.search(rb"^[^.].*\.(py|so),", line))))
    contents = (
        Path(path).read_bytes() if path.endswith(".py") else b"%d" % os.path.getsize(path) for path in sorted(files)
    )
    return functools.reduce(lambda checksum, data: zlib.crc32(data, checksum), contents, 0)


def _records(place: str, package: str) -> list[Path]:
    records = {
        path.parent.name.partition("-")[0].lower(): path for path in Path(place).parent.glob("*.dist-info/RECORD")
    }
    # Finding out which distribution holds a package can take a second.
    names = [package] if package.lower() in records else _distributions().get(package, [])
    return [records[name] for name in {name.lower().replace("-", "_") for name in names} if name in records]


@functools.cache
def _distributions() -> Mapping[str, list[str]]:
    from importlib import metadata

    return metadata.packages_distributions()
