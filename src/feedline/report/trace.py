"""A report in Chrome's trace event format, which Perfetto opens."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from feedline.report.wording import printable

if TYPE_CHECKING:
    from feedline.report.report import Report


def _event(phase: str, name: str, seconds: float, args: dict[str, Any], **more: Any) -> dict[str, Any]:
    return {"ph": phase, "name": name, "ts": _microseconds(seconds), "pid": 1, "tid": 0, "args": args, **more}


def _microseconds(seconds: float) -> int:
    return max(0, round(seconds * 1e6))


def render(report: Report) -> str:
    events = [_event("M", "process_name", 0, {"name": "feedline"}), _event("M", "thread_name", 0, {"name": "tuner"})]
    events += _slices(report)
    events += [_event("C", "elements", at, {"ready": elements}) for at, elements in report.progress]
    for stage in report.stages:
        name = printable(stage.name)
        for choice in stage.choices:
            events.append(_event("C", name, choice.at, {"workers": choice.workers, "depth": choice.depth}))
            events.append(_event("i", name, choice.at, choice._asdict(), s="t"))
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ms"})


def _slices(report: Report) -> list[dict[str, Any]]:
    """Returns a trace event for each piece of work.

    Each stage has a track for each thread, since viewers drop slices that overlap on one track without nesting.
    """
    names = {stage.name: printable(stage.name) for stage in report.stages}
    threads = {thread: number for number, thread in enumerate(dict.fromkeys(work.thread for work in report.work), 1)}
    tracks: dict[tuple[str, int], int] = {}
    ends: dict[int, int] = {}
    events = []
    for work in sorted(report.work, key=lambda work: work.start):
        name, key = names[work.stage], (work.stage, work.thread)
        if key not in tracks:
            tracks[key] = len(tracks) + 1
            label = f"{name}, thread {threads[work.thread]}"
            events.append(_event("M", "thread_name", 0, {"name": label}, tid=tracks[key]))
        track = tracks[key]
        start, length = max(_microseconds(work.start), ends.get(track, 0)), _microseconds(work.seconds)
        ends[track] = start + length
        events.append(_event("X", name, 0, {"elements": work.elements}, tid=track, ts=start, dur=length))
    return events
