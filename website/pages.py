"""The site's pages: those under docs/, the files that they link to, and the reference from the docstrings."""

from __future__ import annotations

import inspect
import json
import re
from pathlib import Path

from website.api import ENTRIES, PAGES, RETURNED, Entry

ROOT = Path(__file__).resolve().parents[1]
EXAMPLES = sorted(ROOT.glob("examples/*.py"))
# Files outside docs/ that the manual links to, and where the site shows each.
OUTSIDE = {
    "README.md": "index.md",
    "CHANGELOG.md": "changelog.md",
    "LICENSE": "license.md",
    "native/NOTICE": "notice.md",
    **{f"examples/{path.name}": f"examples.md#{path.stem}" for path in EXAMPLES},
}


def pages() -> dict[str, str]:
    """The Markdown of each page, by its path in the site."""
    prose = [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md")]
    found = {_address(path): _with_site_links(path) for path in prose}
    found["reference.md"] = _with_links_to_entries(found["reference.md"])
    found["license.md"] = _listing("# Licence", ROOT / "LICENSE", "text")
    found["notice.md"] = _listing("# Notices", ROOT / "native" / "NOTICE", "text")
    examples = (_listing(f"## `{path.name}` {{#{path.stem}}}", path, "python") for path in EXAMPLES)
    found["examples.md"] = "\n".join(["# Examples", *examples])
    for title, entries in PAGES.items():
        found[f"api/{re.sub(r'[ .]', '-', title.lower())}.md"] = _reference_page(title, entries)
    return found


def _reference_page(title: str, entries: list[Entry]) -> str:
    parts = [f"# {title}"]
    if title.startswith("fl."):  # A module's page begins with its docstring.
        options = json.dumps({"show_root_heading": False, "show_root_toc_entry": False})
        parts.append(f"::: feedline.{title.removeprefix('fl.')}\n    options: {options}")
    return "\n\n".join([*parts, *map(_directive, entries)])


def _address(path: Path) -> str:
    name = path.resolve().relative_to(ROOT).as_posix()
    return OUTSIDE.get(name, name.removeprefix("docs/"))


def _with_site_links(page: Path) -> str:
    """Links are written for the repository, whose folders the site does not have."""
    return re.sub(r"(?<=\]\()[\w./-]+(?=[)#])", lambda link: _address(page.parent / link[0]), page.read_text())


def _listing(heading: str, path: Path, language: str) -> str:
    return f"{heading}\n\n````{language}\n{path.read_text()}\n````\n"


def _directive(entry: Entry) -> str:
    """What makes mkdocstrings show one docstring."""
    is_called = entry.value is not None and entry.value not in RETURNED
    options = {
        "heading": entry.title,
        "toc_label": entry.title.split(".")[-1],
        "heading_level": entry.level,
        "show_signature": is_called,
        "merge_init_into_class": is_called and inspect.isclass(entry.value),
    }
    return f"::: {entry.path}\n    options: {json.dumps(options)}"


def _with_links_to_entries(markdown: str) -> str:
    """Makes each public name that is not yet a link lead to its docstring."""
    paths: dict[str, str] = {}
    for entry in sorted(ENTRIES, key=lambda entry: entry.level):
        # A name that several things have, such as `close`, means the dataset's method, which comes first.
        paths.setdefault(entry.title.split(".")[-1], entry.path)
        paths[entry.title] = entry.path

    def linked(found: re.Match[str]) -> str:
        path = paths.get(found[1])
        return f"[{found[0]}][{path}]" if path else found[0]

    return re.sub(r"\[[^\]]*\]\([^)]*\)|`([\w.]+)(?:\([^`]*\))?`|`[^`]*`", linked, markdown)
