"""The key of a cache on disk, which covers everything that the cached elements depend on."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from feedline.engine.stage import Stage, Transparent
from feedline.functions.analysis import Analysis, strings_in
from feedline.functions.kinds import Kind, singleton_of
from feedline.persist.fingerprint import Current, fingerprint
from feedline.provenance import installed_code
from feedline.redaction import lasting_name
from feedline.storage.files import is_remote, stat_all
from feedline.storage.reads import learn_signatures

_VARIABLE = re.compile(r"[A-Za-z_]\w*")
_COMMAND_LINE = frozenset({"argv", "parse_args", "parse_known_args"})
_WHOLE_CACHE = {
    "cache": "version= changed",
    "environment": "an environment variable changed",
    "run": "it has no version=",
}


class Key(NamedTuple):
    parts: list[list[str]]  # For each stage: its kind, a digest of its arguments and functions, and one of its files.
    slot: str  # Different for the ranks of one job, and for the parts of a split.
    unknown: list[str]
    variables: dict[str, str | None]  # The environment variables that the functions name.

    @property
    def digest(self) -> str:
        return _digest(self.parts)

    def difference(self, other: Any) -> str:
        """Why an entry with these other parts cannot be used."""
        if [part[0] for part in other] != [part[0] for part in self.parts]:
            return "the stages before it changed"
        for (kind, code, files), (_, old_code, old_files) in zip(self.parts, other):
            if code != old_code:
                return _WHOLE_CACHE.get(kind, f"the arguments or function of {kind} changed")
            if files != old_files:
                return "a package was reinstalled" if kind == "environment" else f"the files of {kind} changed"
        return "its entry was not finished"


def _digest(value: Any) -> str:
    return fingerprint(value).digest[:16]


def files_part(stage: Stage, name: Callable[[str], str] = lasting_name) -> str:
    paths = [path if is_remote(path) else os.path.abspath(path) for path in stage.files()]
    learn_signatures(paths)
    names = (name(path) if is_remote(path) else path for path in paths)
    return _digest(list(zip(names, map(tuple, stat_all(paths))))) if paths else ""


def _settings_of(analysis: Analysis) -> Iterator[Any]:
    """Yields the settings that a function reads indirectly: the command line, and the results of cached functions."""
    if not _COMMAND_LINE.isdisjoint(analysis.reach.names):
        yield sys.argv[1:]
    for node in analysis.reach.of(Kind.MEMO):
        yield from singleton_of(node.value)


def _variables_named(analysis: Analysis, reads_environment: bool) -> Iterator[str]:
    expands = "expandvars" in analysis.reach.names
    for text in strings_in(analysis) if reads_environment or expands else ():
        if isinstance(text, str):
            yield from [text] if reads_environment and _VARIABLE.fullmatch(text) else []
            yield from re.findall(r"\$\{?(\w+)", text) if expands else []


def key_of(input: Stage, version: Any = None, lenient: bool = False) -> Key:
    parts, unknown, slot, rules = [], list[str](), list[Any](), Current()
    variables: set[str] = set()
    for stage in input.walk():
        if isinstance(stage, Transparent):
            continue
        code = fingerprint((stage, len(stage.inputs)), rules=rules)
        analyses = [Analysis(function.current()) for function in stage.functions]
        learn_signatures(text for analysis in analyses for text in strings_in(analysis))
        learn_signatures(stage.urls())
        settings = [setting for analysis in analyses for setting in _settings_of(analysis)]
        digest = _digest((code.digest, settings)) if settings else code.digest[:16]
        parts.append([stage.origin.kind, digest, files_part(stage)])
        reads_environment = any("environment variables" in text for text in code.unknown)
        for analysis in analyses:
            variables.update(_variables_named(analysis, reads_environment))
        unknown += [text for text in code.unknown if "environment variables" not in text]
        slot += [] if stage.share is None else [stage.share]
        slot += [stage.origin.arguments["part"]] if stage.origin.kind == "split" else []
    environment = [(name, os.environ.get(name)) for name in sorted(variables)]
    parts.append(["environment", _digest(environment), _digest(list(map(installed_code, sorted(rules.packages))))])
    parts.append(["cache", _digest((version, lenient)), ""])
    return Key(parts, "_".join(map(str, slot)) or "all", unknown, dict(environment))


def lineage_of(input: Stage, file: str, function: str) -> str:
    """Returns a digest that stays the same when a pipeline is edited.

    It covers only the file and function that call `cache`, what the pipeline reads, and which elements it picks.
    """
    picks = []
    for stage in input.walk():
        if not stage.inputs or (stage.reorders and stage.origin.kind != "shuffle") or stage.origin.kind == "split":
            arguments = {name: value for name, value in stage.origin.arguments.items() if name != "files"}
            first = [os.path.abspath(lasting_name(path)) for path in stage.files()[:1]]
            picks.append((stage.origin.kind, repr(arguments), first))
    return _digest((os.path.basename(file), function, picks))
