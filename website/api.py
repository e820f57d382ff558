"""The public API, page by page. The site's reference and the tests of the docstrings both go by this list."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from types import ModuleType
from typing import Any, NamedTuple

import feedline as fl
from feedline.dataset import adapters, batching, combining, ordering, performance, queries, sources, transforming
from feedline.frameworks.loader import Loader
from feedline.report.mixtures import SourceReport
from feedline.report.report import StageReport

# These have no underscore because other parts of feedline call them. Users do not.
INTERNAL = {
    fl.ArraySpec: {"admits", "holds_strings"},
    fl.Iterator: {
        "draws",
        "get_next",
        "has_left_lockstep",
        "leave_lockstep",
        "mark",
        "meter_of_dealing",
        "remaining",
        "start_mark",
        "state_at",
        "step",
    },
    fl.Options: {"merge"},
    fl.Ragged: {"described_arguments", "from_runs", "unchecked"},
    fl.Report: {"of"},
    fl.io.FixedLenFeature: {"encoded_default"},
    fl.io.FixedLenSequenceFeature: {"encoded_default"},
}
# Users are given these, and never call their constructors.
RETURNED = (fl.Dataset, fl.Iterator, Loader, fl.Report, StageReport, SourceReport)


class Entry(NamedTuple):
    """`title` is the name that a user writes, and `path` is where it is imported from."""

    title: str
    path: str
    value: Any
    level: int = 2


def _members(owner: type, title: str, path: str, defined_in: list[type], level: int) -> Iterator[Entry]:
    for name, value in (item for base in defined_in for item in vars(base).items()):
        is_code = inspect.isfunction(value) or isinstance(value, classmethod | staticmethod | property)
        if is_code and not name.startswith("_") and name not in INTERNAL.get(owner, ()):
            yield Entry(f"{title}.{name}", f"{path}.{name}", getattr(owner, name), level)


def _methods(group: type) -> list[Entry]:
    return list(_members(fl.Dataset, "Dataset", "feedline.Dataset", [group], 2))


def _with_members(title: str, path: str, value: Any) -> list[Entry]:
    bases = value.__mro__ if inspect.isclass(value) and not issubclass(value, fl.Dataset) else ()
    own = [base for base in bases if base.__module__.startswith("feedline.")]
    return [Entry(title, path, value), *_members(value, title.split(".")[-1], path, own, 3)]


def _exported(module: ModuleType, *names: str) -> list[Entry]:
    path = module.__name__
    title = path.replace("feedline", "fl")
    return [
        entry
        for name in names or module.__all__
        for entry in _with_members(f"{title}.{name}", f"{path}.{name}", getattr(module, name))
    ]


def _unexported(value: type) -> list[Entry]:
    return _with_members(value.__name__, f"{value.__module__}.{value.__name__}", value)


def _subclasses(base: type) -> list[str]:
    classes = {name: value for name in fl.__all__ if inspect.isclass(value := getattr(fl, name))}
    return [name for name, value in classes.items() if issubclass(value, base) and value is not base]


PAGES: dict[str, list[Entry]] = {
    "Datasets": [*_exported(fl, "Dataset"), *_methods(fl.Dataset), *_methods(queries.Queries)],
    "Sources": _methods(sources.Sources),
    "File readers": _exported(fl, *_subclasses(fl.Dataset), "from_tfds"),
    "Transforming": _methods(transforming.Transforming),
    "Ordering and ranks": _methods(ordering.Ordering),
    "Batching": _methods(batching.Batching),
    "Combining": _methods(combining.Combining),
    "Speed and storage": [*_methods(performance.Performance), *_exported(fl, "Options")],
    "Iterators": _exported(fl, "Iterator", "merge_states"),
    "Loaders": [
        *_methods(adapters.Adapters),
        *_unexported(Loader),
        # Importing this one needs transformers. The site reads docstrings from the source, so it has no need to.
        Entry("feedline.huggingface.Trainer", "feedline.huggingface.Trainer", None),
    ],
    "Reports": [*_exported(fl, "Report"), *_unexported(StageReport), *_unexported(SourceReport)],
    "Arrays": _exported(fl, "ArraySpec", "Ragged", "cu_seqlens"),
    "Custom formats": _exported(fl, "Format", "File", "Block"),
    "Errors and warnings": _exported(fl, *_subclasses(Exception)),
    "fl.io": _exported(fl.io),
    "fl.image": _exported(fl.image),
    "fl.testing": _exported(fl.testing),
}
ENTRIES = [entry for entries in PAGES.values() for entry in entries]
