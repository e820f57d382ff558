"""Step charts over the time of a pass, as inline SVG. The page's style sheet colours them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from html import escape
from typing import NamedTuple

import numpy as np

from feedline.report.wording import duration, quantity

_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM = 900, 52, 28, 10, 26
_MOST_BINS = 80


class Level(NamedTuple):
    """A value that holds from `at` seconds until the next level. One with a `caption` gets a dot that shows it."""

    at: float
    value: float
    caption: str = ""


def throughput(progress: Sequence[tuple[float, int]]) -> list[Level]:
    """Elements a second, in bins that each span a few readings, since elements arrive in bursts."""
    times, elements = zip((0.0, 0), *progress)
    edges = np.linspace(0, times[-1], min(_MOST_BINS, max(1, len(progress) // 3)) + 1)
    rates = np.diff(np.interp(edges, times, elements)) / np.maximum(np.diff(edges), 1e-9)
    return [Level(float(at), max(float(rate), 0)) for at, rate in zip(edges, rates)]


def _tick_spacing(extent: float, most: int) -> float:
    """The finest of 1, 2 and 5 times a power of ten that covers `extent` in `most` steps."""
    unit = 10.0 ** math.floor(math.log10(extent / most))
    return next(unit * factor for factor in (1, 2, 5, 10, 20) if unit * factor * most >= extent)


def _ticks(spacing: float, extent: float, draw: Callable[[float], str]) -> str:
    return "".join(draw(index * spacing) for index in range(int(extent / spacing + 1e-6) + 1))


def step_chart(levels: Sequence[Level], until: float, seconds: float, label: str, height: int) -> str:
    """Draws the levels as an SVG chart whose time axis is `seconds` long. The last level ends at `until`."""
    peak = max(level.value for level in levels) or 1
    spacing = _tick_spacing(peak, height // 45)
    if all(isinstance(level.value, int) for level in levels):
        spacing = max(spacing, 1)
    top = math.ceil(peak / spacing) * spacing

    def x(at: float) -> str:
        return f"{_LEFT + min(at / seconds, 1) * (_WIDTH - _LEFT - _RIGHT):.1f}"

    def y(value: float) -> str:
        return f"{height - _BOTTOM - value / top * (height - _TOP - _BOTTOM):.1f}"

    def rule(value: float) -> str:
        return (
            f'<path class="fl-grid" d="M{x(0)},{y(value)}H{x(seconds)}"/>'
            f'<text x="{_LEFT - 8}" y="{y(value)}" dy="4" text-anchor="end">{quantity(value)}</text>'
        )

    def moment(at: float) -> str:
        return f'<text x="{x(at)}" y="{height - 6}" text-anchor="middle">{duration(at)}</text>'

    steps = "".join(f"H{x(level.at)}V{y(level.value)}" for level in levels[1:])
    line = f"M{x(levels[0].at)},{y(levels[0].value)}{steps}H{x(until)}"
    dots = "".join(
        f'<circle cx="{x(level.at)}" cy="{y(level.value)}" r="4"><title>{escape(level.caption)}</title></circle>'
        for level in levels
        if level.caption
    )
    return (
        f'<svg viewBox="0 0 {_WIDTH} {height}" role="img" aria-label="{escape(label)}">'
        f"{_ticks(spacing, top, rule)}{_ticks(_tick_spacing(seconds, 8), seconds, moment)}"
        f'<path class="fl-area" d="{line}V{y(0)}H{x(levels[0].at)}Z"/><path class="fl-line" d="{line}"/>{dots}</svg>'
    )
