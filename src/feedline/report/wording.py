"""The cells and sentences that the terminal and the page share. All are plain, printable text."""

from __future__ import annotations

import math
import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from feedline.report.mixtures import SourceReport
    from feedline.report.report import Report, StageReport

HEADINGS = ("Stage", "Line", "Executor", "Workers", "Elements", "Rate", "Own time", "Waited for", "Busy", "Peak buffer")
TEXT_COLUMNS = 3  # The rest hold numbers.


def printable(text: str) -> str:
    """Escapes control characters, direction marks and lone surrogates, so that they cannot affect the display."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def _scaled(value: float, units: tuple[str, ...]) -> str:
    value = float(f"{value:.3g}")  # Rounded first, so that 999,999 becomes 1M and not 1000k.
    power = min(int(math.log10(max(value, 1))) // 3, len(units) - 1)
    return f"{value / 1000**power:g}{units[power]}"


def quantity(value: float) -> str:
    return _scaled(value, ("", "k", "M", "G"))


def size(nbytes: float) -> str:
    return _scaled(nbytes, (" B", " kB", " MB", " GB", " TB"))


def duration(seconds: float) -> str:
    return _scaled(round(seconds * 1e6), (" us", " ms", " s")) if seconds > 0 else "0 s"


def cells(stage: StageReport) -> list[str]:
    """Returns a stage's row of the table, with one cell for each of `HEADINGS`."""
    return [
        printable(stage.name),
        printable(os.path.basename(stage.location)),
        stage.executor,
        str(stage.workers or "-"),
        f"{stage.elements:,}",
        f"{quantity(stage.rate)}/s",
        duration(stage.own_seconds),
        duration(stage.waited_seconds) if stage.waited_seconds else "-",
        f"{stage.load:.0%}",
        size(stage.peak_buffered_bytes) if stage.peak_buffered_bytes else "-",
    ]


def totals(report: Report) -> str:
    if not report.elements:
        return "No element has been delivered."
    return (
        f"{report.elements:,} element{'s' * (report.elements != 1)} in {duration(report.seconds)} "
        f"({quantity(report.rate)}/s), the first after {duration(report.first_element_seconds)}. "
        f"Budgets: {report.cpu_budget:g} CPU, {size(report.ram_budget)}."
    )


def findings(report: Report) -> list[tuple[str, str]]:
    """Returns `(label, text)` pairs, with the advice last. If no element was delivered, there are only notes."""
    notes = [
        f"{stage.name}: {note}" for stage in report.stages for note in [*_counts(stage), *_shares(stage), *stage.notes]
    ]
    found = [("Note", note) for note in notes + report.notes]
    if report.elements:
        found = [
            ("Waiting", f"The consumer waited {report.wait_share:.1%} of the time."),
            ("Bottleneck", report.bottleneck or "None in the pipeline."),
            *found,
            ("Advice", report.advice),
        ]
    return [(label, printable(text)) for label, text in found]


def _shares(stage: StageReport) -> list[str]:
    unit = "tokens" if any(source.tokens for source in stage.sources) else "elements"
    return [
        f"source {number} ({source.name}) gave {source.share:.1%} of the {unit}{_passes(source)}."
        for number, source in enumerate(stage.sources)
    ]


def _passes(source: SourceReport) -> str:
    if source.passes is None:
        return ""
    return (
        f", and has finished {source.passes:g} passes" if source.only_finished else f", in {source.passes:.2f} passes"
    )


def _counts(stage: StageReport) -> list[str]:
    shown = []
    for name, value in stage.counts.items():
        words = name.replace("_seconds", " time").replace("_", " ")
        amount = size(value) if "bytes" in name else duration(value) if "seconds" in name else f"{value:,.0f}"
        shown.append(f"{words} {amount}")
    return [", ".join(shown) + "."] if shown else []
