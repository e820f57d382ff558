"""A snapshot of an iterator's statistics."""

from __future__ import annotations

import os
from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

from feedline.engine.cursor import Context
from feedline.engine.settling import settled
from feedline.engine.stage import Stage
from feedline.engine.statistics import Choice, Meter
from feedline.report.advice import KEEPS_UP, advise, remarks
from feedline.report.mixtures import SourceReport, sources_of
from feedline.workers import budget

# A consumer that waits for less than this share of the time is the slow side.
_FED = 0.05


class Work(NamedTuple):
    """One chunk's work, `start` seconds into the pass."""

    stage: str
    thread: int
    start: float
    seconds: float
    elements: int


@dataclass(frozen=True)
class StageReport:
    """The measurements of one stage, as found in `Report.stages`.

    Attributes:
        name: The stage's `name`, or else its kind. Stages that would share a name are numbered.
        kind: The method or reader that made the stage, such as `"map"`.
        location: The file and line of your code that added it.
        elements: How many elements it has produced.
        rate: Its elements per second, over the whole time of the report.
        own_seconds: The time that it worked, without the stages before it, added up over its workers.
        waited_seconds: How long the next stage waited for its workers.
        load: The share of the time that its workers were busy, from 0 to 1.
        workers: How many workers it has.
        executor: Where its work runs, such as on threads or in processes.
        chunk_size: How many elements it works on at a time.
        buffered_bytes: The size of the elements that it holds now.
        peak_buffered_bytes: The most that it has held.
        counts: Further counters by name, such as `errors`, `hits`, `misses`, `stored_bytes`, `spilled_bytes`,
            `remote_seconds` and `bytes_moved`.
        notes: Remarks about the stage, such as why its function stays on threads.
        choices: Each setting that it has run with, as `at` (in seconds), `workers`, `depth`, `executor` and `reason`.
        sources: For a stage that mixes datasets, a `SourceReport` for each.
    """

    name: str
    kind: str
    location: str
    elements: int
    rate: float
    own_seconds: float
    waited_seconds: float
    load: float
    workers: int
    executor: str
    chunk_size: int
    buffered_bytes: int
    peak_buffered_bytes: int
    counts: dict[str, float]
    notes: list[str]
    choices: list[Choice]
    sources: list[SourceReport] = field(default_factory=list)


@dataclass(frozen=True, repr=False)
class Report:
    """Where a pipeline spends its time. Get one from `Dataset.profile` or `Iterator.report`, and print it.

    A notebook shows it with charts.

    Attributes:
        stages: A `StageReport` for each stage.
        elements: How many elements your loop has received.
        seconds: How long the epoch has run.
        first_element_seconds: How long the first element took.
        wait_share: The share of the time since the first element that your loop waited for data, from 0 to 1.
        bottleneck: The name of the busiest stage. It is `None` if your loop waited for under 5% of the time, since a
            faster pipeline would then gain little.
        advice: What to change to make the pipeline faster.
        notes: Remarks about the installation or the machine.
        cpu_budget: How many cores the pipeline may use.
        ram_budget: How many bytes of memory it may use.
        progress: Pairs of a time, in seconds from the start, and the number of elements that were ready by then.
        work: The most recent pieces of work and their times, which `to_trace` writes.

    Examples:
        >>> import time
        >>> ds = fl.Dataset.range(20).map(lambda x: time.sleep(0.005), name="download")
        >>> ds.profile().bottleneck
        'download'
    """

    stages: list[StageReport]
    elements: int
    seconds: float
    first_element_seconds: float
    wait_share: float
    bottleneck: str | None
    advice: str
    notes: list[str]
    cpu_budget: float
    ram_budget: int
    progress: list[tuple[float, int]]
    work: list[Work] = field(default_factory=list)

    @classmethod
    def of(cls, root: Stage, ctx: Context, delivered: int) -> Report:
        statistics, options = ctx.run.statistics, ctx.run.options
        seconds = max((statistics.ended or perf_counter()) - statistics.started, 1e-9)
        origins = list(dict.fromkeys(stage.origin for stage in root.walk()))
        totals, seen, names = Counter(origin.label for origin in origins), Counter[str](), {}
        for origin in origins:
            seen[origin.label] += 1
            names[origin] = origin.label + (f" #{seen[origin.label]}" if totals[origin.label] > 1 else "")
        stages = {origin: _stage(names[origin], statistics.meter(origin), seconds) for origin in origins}
        root = settled(root, ctx.draws.rank)
        for mixture in (stage for stage in root.walk() if stage.mixes):
            stages[mixture.origin].sources.extend(sources_of(mixture, root, statistics))
        waited, during = statistics.waited, seconds - statistics.first_wait
        wait_share = min(1.0, waited / during if waited else statistics.first_wait / seconds)
        slowest = max(origins, key=lambda origin: stages[origin].load) if wait_share >= _FED else None
        cores = budget.cpu_budget(options)
        return cls(
            list(stages.values()),
            delivered,
            seconds,
            statistics.first_wait,
            wait_share,
            names[slowest] if slowest else None,
            advise(root, statistics.meter(slowest), names[slowest], ctx.draws, cores, statistics)
            if slowest
            else KEEPS_UP,
            remarks(),
            cores,
            budget.ram_budget(options),
            list(statistics.progress),
            [
                Work(names[span.origin], span.thread, span.start - statistics.started, span.seconds, span.elements)
                for span in statistics.spans.copy()
                if span.origin in names
            ],
        )

    @property
    def rate(self) -> float:
        """The elements that your loop received per second."""
        return self.elements / self.seconds

    def to_dict(self) -> dict[str, Any]:
        """Returns the report, apart from `work`, as a dict that can be stored as JSON."""
        stages = [
            asdict(stage) | {name: [row._asdict() for row in getattr(stage, name)] for name in ("choices", "sources")}
            for stage in self.stages
        ]
        summary = {name: value for name, value in vars(self).items() if name != "work"}
        return {**summary, "stages": stages, "rate": self.rate, "progress": list(map(list, self.progress))}

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str:
        """Returns the report as a web page with charts, which needs no other files.

        Args:
            path: A local file to write the page to as well.
        """
        from feedline.report.page import render

        page: str = render(self)
        if path is not None:
            Path(path).write_text(page, encoding="utf-8")
        return page

    def to_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes a timeline of each thread's most recent work, in the trace format that Perfetto opens.

        Args:
            path: The local file to write, such as `"trace.json"`.
        """
        from feedline.report.trace import render

        Path(path).write_text(render(self), encoding="utf-8")

    def __repr__(self) -> str:
        from feedline.report.text import render

        text: str = render(self)
        return text

    def _repr_html_(self) -> str:
        from feedline.report.page import render_fragment

        fragment: str = render_fragment(self)
        return fragment


def _stage(name: str, meter: Meter, seconds: float) -> StageReport:
    choices, pool = list(meter.choices.copy()), list((meter.host or meter).choices.copy())
    ends = [choice.at for choice in pool[1:]] + [seconds]
    capacity = seconds + sum((end - choice.at) * max(choice.workers - 1, 0) for choice, end in zip(pool, ends))
    # The time measured on a cluster leaves out queueing and transport, so the wait may show the load better.
    load = max(meter.seconds / capacity, meter.waited / seconds if meter.executor == "ray" else 0)
    return StageReport(
        name,
        meter.origin.kind,
        f"{meter.origin.file}:{meter.origin.line}",
        meter.elements,
        meter.elements / seconds,
        meter.seconds,
        meter.waited,
        min(1.0, load),
        meter.workers,
        meter.executor,
        meter.chunk_size,
        meter.buffered_bytes,
        meter.peak_buffered_bytes,
        {name: count for name, count in list(meter.counts.items()) if not name.startswith("_")},
        list(meter.notes.values()),
        choices,
    )
