"""A report as HTML that runs no script and loads nothing."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING

from feedline.report import wording
from feedline.report.charts import Level, step_chart, throughput

if TYPE_CHECKING:
    from feedline.report.report import Report, StageReport

# Text and background are inherited and every tint is translucent, so the report suits any notebook's theme.
_STYLE = """
.fl-report { font: 14px/1.5 system-ui, sans-serif; max-width: 960px; overflow-wrap: anywhere; }
.fl-report h2 { font-size: 20px; margin: 0 0 4px; }
.fl-report h3 { font-size: 15px; margin: 28px 0 6px; }
.fl-report p { margin: 0 0 12px; }
.fl-report dl { display: grid; grid-template-columns: max-content 1fr; gap: 4px 16px; margin: 0; padding: 12px 16px;
  background: #8881; border-left: 3px solid #3b82d6; }
.fl-report dt, .fl-report dd { float: none; width: auto; margin: 0; padding: 0; }
.fl-report dt { font-weight: 600; }
.fl-report .fl-scroll { overflow-x: auto; }
.fl-report table { border-collapse: collapse; table-layout: auto; width: 100%; font-variant-numeric: tabular-nums; }
.fl-report th, .fl-report td { padding: 4px 8px; border-bottom: 1px solid #8884; text-align: left; min-width: 6em; }
.fl-report .fl-number { text-align: right; white-space: nowrap; min-width: 0; }
.fl-report .fl-slowest { background: #e8890c30; font-weight: 600; }
.fl-report summary { cursor: pointer; }
.fl-report svg { display: block; width: 100%; min-width: 640px; height: auto; }
.fl-report svg text { fill: currentColor; opacity: .75; font-size: 12px; }
.fl-report circle { fill: #3b82d6; }
.fl-report .fl-grid { stroke: #8884; }
.fl-report .fl-line { fill: none; stroke: #3b82d6; stroke-width: 2; }
.fl-report .fl-area { fill: #3b82d626; }
"""
_HEAD = """<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>feedline report</title>
<style>body { max-width: 960px; margin: 32px auto; padding: 0 16px; }</style>"""
_CHOICE_HEADINGS = ("Reason", "Executor", "From", "Workers", "Depth")
_MOST_CHOICES_UNFOLDED = 8


def render(report: Report) -> str:
    return f'<!doctype html>\n<html lang="en"><head>{_HEAD}</head><body>{render_fragment(report)}</body></html>\n'


def render_fragment(report: Report) -> str:
    """Renders the report to embed in another page, such as a notebook. Its styles apply only to the report."""
    findings = "".join(f"<dt>{label}</dt><dd>{escape(text)}</dd>" for label, text in wording.findings(report))
    slowest = report.bottleneck if report.elements else None
    rows = [_row("td", wording.cells(stage), wording.TEXT_COLUMNS, stage.name == slowest) for stage in report.stages]
    parts = [
        f"<style>{_STYLE}</style><h2>feedline report</h2><p>{wording.totals(report)}</p>",
        findings and f"<dl>{findings}</dl>",
        f"<h3>Stages</h3>{_table(wording.HEADINGS, wording.TEXT_COLUMNS, rows)}",
    ]
    if report.progress:
        parts.append(_figure("Elements a second", throughput(report.progress), report.progress[-1][0], report, 220))
    parts += [_tuning(stage, report) for stage in report.stages if any(choice.workers for choice in stage.choices)]
    return f'<div class="fl-report">{"".join(parts)}</div>'


def _row(tag: str, cells: Sequence[str], text_columns: int, slowest: bool = False) -> str:
    openings = [f"<{tag}>"] * text_columns + [f'<{tag} class="fl-number">'] * (len(cells) - text_columns)
    inner = "".join(f"{opening}{escape(cell)}</{tag}>" for opening, cell in zip(openings, cells))
    return f'<tr class="fl-slowest">{inner}</tr>' if slowest else f"<tr>{inner}</tr>"


def _table(headings: Sequence[str], text_columns: int, rows: list[str]) -> str:
    head = _row("th", headings, text_columns)
    return f'<div class="fl-scroll"><table><thead>{head}</thead><tbody>{"".join(rows)}</tbody></table></div>'


def _figure(title: str, levels: list[Level], until: float, report: Report, height: int) -> str:
    chart = step_chart(levels, until, report.seconds, title, height)
    return f'<h3>{escape(title)}</h3><div class="fl-scroll">{chart}</div>'


def _tuning(stage: StageReport, report: Report) -> str:
    levels, rows = [], []
    for at, workers, depth, executor, reason in stage.choices:
        levels.append(Level(at, workers, f"{workers} ({executor}): {reason}"))
        rows.append(_row("td", [reason, executor, wording.duration(at), str(workers), str(depth)], 2))
    return (
        _figure(f"Workers of {wording.printable(stage.name)}", levels, report.seconds, report, 140)
        + f"<details{' open' * (len(rows) <= _MOST_CHOICES_UNFOLDED)}><summary>The tuner's choices ({len(rows)})"
        + f"</summary>{_table(_CHOICE_HEADINGS, 2, rows)}</details>"
    )
