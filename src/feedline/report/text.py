"""A report as plain text, for a terminal or a log."""

from __future__ import annotations

import io
from typing import TYPE_CHECKING

from rich.box import Box
from rich.console import Console
from rich.table import Column, Table

from feedline.report import wording

if TYPE_CHECKING:
    from feedline.report.report import Report

_WIDTH = 120
# A rule under the headings and nothing else, in ASCII so that any terminal can print it.
_RULED = Box("    \n    \n -  \n    \n    \n    \n    \n    \n", ascii=True)


def render(report: Report) -> str:
    # Names fold onto further lines, and figures keep their room.
    names = [Column(heading, overflow="fold") for heading in wording.HEADINGS[:2]]
    figures = [
        Column(heading, justify="left" if index < wording.TEXT_COLUMNS else "right", no_wrap=True)
        for index, heading in enumerate(wording.HEADINGS[2:], 2)
    ]
    stages = Table(*names, *figures, box=_RULED, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for stage in report.stages:
        stages.add_row(*wording.cells(stage))
    findings = Table.grid(Column(no_wrap=True), Column(overflow="fold"), padding=(0, 1))
    for label, text in wording.findings(report):
        findings.add_row(f"{label}:", text)
    output = io.StringIO()
    console = Console(file=output, width=_WIDTH, color_system=None, force_jupyter=False, markup=False, emoji=False)
    for part in stages, "", wording.totals(report), findings:
        console.print(part)
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines())
