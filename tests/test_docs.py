"""The examples in docstrings and in the manual run, and every public name has one."""

import doctest
import importlib
import inspect
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import feedline as fl

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FRAMEWORK = re.compile(r"(import |from |\.to_)(torch|jax|keras|tensorflow|ray|lightning|transformers)\b")


def case(value, code, name):
    return pytest.param(value, id=name, marks=[pytest.mark.interop] if FRAMEWORK.search(code) else [])


def docstrings():
    for found in pkgutil.walk_packages([str(Path(fl.__file__).parent)], "feedline."):
        source = Path(found.module_finder.find_spec(found.name).origin)
        if source.suffix == ".py" and ">>>" in source.read_text():
            for test in doctest.DocTestFinder().find(
                importlib.import_module(found.name), extraglobs={"fl": fl, "np": np}
            ):
                if test.examples:
                    yield case(test, "".join(example.source for example in test.examples), test.name)


def programs():
    for page in PAGES:
        if code := "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)):
            yield case(code, code, page.name)


def public_names():
    for prefix, owner in ("fl", fl), ("fl.io", fl.io), ("fl.image", fl.image), ("fl.testing", fl.testing):
        yield from ((f"{prefix}.{name}", getattr(owner, name)) for name in owner.__all__)
    for name in dir(fl.Dataset):
        if not name.startswith("_"):
            yield f"Dataset.{name}", getattr(fl.Dataset, name)


@pytest.mark.parametrize("test", list(docstrings()))
def test_a_docstring_is_true(test, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    complaints = []
    doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS).run(test, out=complaints.append)
    assert not complaints, "".join(complaints)


@pytest.mark.parametrize("code", list(programs()))
def test_a_page_runs(code, tmp_path):
    (tmp_path / "page.py").write_text(code)
    done = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "PipelineWarning" not in done.stderr


def test_every_public_name_has_an_example():
    documented = (
        (name, value.__doc__ or "")
        for name, value in public_names()
        if not isinstance(value, int) and not inspect.ismodule(value)
    )
    assert [name for name, text in documented if ">>>" not in text] == []


def test_the_reference_lists_every_public_name():
    text = (ROOT / "docs" / "reference.md").read_text()
    assert [name for name, _ in public_names() if not re.search(rf"`[\w.]*\b{name.split('.')[-1]}\b", text)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
