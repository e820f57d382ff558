"""Writes the site's pages to build/pages, where mkdocs.yml looks for them."""

import shutil

from website.pages import ROOT, pages

folder = ROOT / "build" / "pages"
shutil.rmtree(folder, ignore_errors=True)
shutil.copytree(ROOT / "docs", folder)  # For the pictures.
for name, text in pages().items():
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text(text)
