"""Every public callable explains each of its arguments, in the form that the site's reference is made from."""

import inspect
import re

import feedline as fl
from website.api import ENTRIES, RETURNED
from website.pages import ROOT, pages

IMPORTED = [entry for entry in ENTRIES if entry.value is not None]


def explained(docstring, heading):
    """The names that have at least three words of explanation under this heading."""
    section = re.search(rf"^{heading}:\n((?:    .*\n?)+)", docstring, re.MULTILINE)
    return re.findall(r"^    \**(\w+): \S+ \S+ \S+", section[1], re.MULTILINE) if section else []


def arguments(value):
    # An exception or a named tuple with no `__init__` of its own. The latter's fields are checked as attributes.
    inherits_builtin = inspect.isclass(value) and not inspect.isfunction(value.__init__)
    if isinstance(value, property) or value in RETURNED or inherits_builtin:
        return []
    return [name for name in inspect.signature(value).parameters if name != "self"]


def fields(value):
    return list(getattr(value, "_fields", None) or getattr(value, "__dataclass_fields__", ()))


def docstring_of(entry):
    return inspect.cleandoc(entry.value.__doc__ or "")


def test_the_reference_has_every_public_name():
    exported = {f"fl.{name}" for name in fl.__all__ if callable(getattr(fl, name))}
    methods = {f"Dataset.{name}" for name in dir(fl.Dataset) if not name.startswith("_")}
    assert (exported | methods) - {entry.title for entry in ENTRIES} == set()


def test_every_public_name_has_a_docstring():
    assert [entry.title for entry in IMPORTED if not docstring_of(entry)] == []


def test_every_argument_is_explained_in_order():
    wanted = {entry.title: arguments(entry.value) for entry in IMPORTED}
    assert {entry.title: explained(docstring_of(entry), "Args") for entry in IMPORTED} == wanted


def test_every_field_of_a_record_is_explained():
    records = [entry for entry in IMPORTED if entry.value in RETURNED or hasattr(entry.value, "_fields")]
    wanted = {entry.title: fields(entry.value) for entry in records}
    assert {entry.title: explained(docstring_of(entry), "Attributes") for entry in records} == wanted


def test_no_option_hides_in_kwargs():
    signatures = {entry.title: inspect.signature(entry.value) for entry in IMPORTED if arguments(entry.value)}
    assert "delimiter" in signatures["fl.CsvDataset"].parameters
    kinds = {title: {each.kind for each in found.parameters.values()} for title, found in signatures.items()}
    assert [title for title in kinds if inspect.Parameter.VAR_KEYWORD in kinds[title]] == []


def test_examples_are_under_their_heading():
    """Markdown would show a bare `>>>` as three nested quotations."""
    assert [entry.title for entry in IMPORTED if re.search(r"^>>>", docstring_of(entry), re.MULTILINE)] == []


def test_the_site_lists_every_page():
    listed = re.findall(r"[\w/-]+\.md$", (ROOT / "mkdocs.yml").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(pages()), "The nav in mkdocs.yml must name each page once."
