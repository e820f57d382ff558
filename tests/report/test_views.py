import json
import re
import time
from dataclasses import replace
from html.parser import HTMLParser
from itertools import pairwise

import pytest
from rich.cells import cell_len

import feedline as fl
from feedline.engine.statistics import Choice
from feedline.report import charts, page, text, trace, wording

NAMES = ['<script>alert("x")</script>', "[bold]a[/b] :smile:", '"><img src=x>', "a\x1b[2J\r\n\x9b\u202e\udc80b"]


class Document(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= dict(attributes).keys()

    def handle_data(self, data):
        self.text += data


def profiled(name="download"):
    return fl.Dataset.range(40).map(lambda x: time.sleep(0.002) or x, 2, name=name).batch(4).profile()


@pytest.fixture(scope="module")
def report():
    """A real report, with figures that do not depend on the clock."""
    measured = profiled()
    choices = [Choice(0.0, 2, 4, "thread", "the starting point"), Choice(1.0, 8, 10, "process", "the GIL held it")]
    counts = {"bytes_moved": 2_500_000, "remote_seconds": 1.5, "errors": 1200}
    stages = list(measured.stages)
    stages[1] = replace(stages[1], choices=choices, counts=counts, notes=["It is slow."])
    return replace(measured, stages=stages, seconds=2.0, wait_share=0.625, bottleneck="download", advice="Buy more.")


@pytest.mark.parametrize("view", [text.render, lambda report: Document(page.render(report)).text])
def test_views_give_the_stages_and_then_the_findings(report, view):
    expected = ["range", "download", "batch", "10 elements in 2 s (5/s)", "waited 62.5%", "Bottleneck", "Buy more."]
    expected += ["download: bytes moved 2.5 MB, remote time 1.5 s, errors 1,200.", "download: It is slow."]
    shown = view(report)
    assert [part for part in expected if part not in shown] == []


def test_long_names_fold_within_the_terminal_and_figures_stay_whole(report):
    stages = [replace(stage, name="名" * 150, location="q" * 200, elements=10**12) for stage in report.stages]
    shown = text.render(replace(report, stages=stages, advice="z" * 500, bottleneck=None))
    assert max(map(cell_len, shown.splitlines())) <= 120
    assert shown.count("1,000,000,000,000") == 3
    assert shown.count("名") == 5 * 150
    assert shown.count("z") == 500


@pytest.mark.parametrize("name", NAMES)
def test_names_stay_text(name, tmp_path, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    report = replace(profiled(name), bottleneck=name, advice=name)
    shown = text.render(report)
    assert shown.replace("\n", "").isprintable()
    assert f"Bottleneck: {wording.printable(name)}" in shown
    document = Document(report.to_html(tmp_path / "report.html"))
    assert not {"script", "img"} & set(document.tags)
    assert f"Workers of {wording.printable(name)}" in document.text
    assert wording.printable(name) in {event["name"] for event in json.loads(trace.render(report))["traceEvents"]}


def test_the_page_has_charts_and_reasons_and_loads_nothing(report):
    source = page.render(report)
    document = Document(source)
    assert document.tags.count("svg") >= 2
    assert "8 (process): the GIL held it" in document.text
    assert not {"src", "href"} & document.attributes
    assert not re.search(r"url\(|@import|//", source)


def test_a_notebook_keeps_its_own_styles(report):
    fragment = report._repr_html_()
    assert not {"html", "body", "meta"} & set(Document(fragment).tags)
    [sheet] = re.findall("<style>(.*?)</style>", fragment, re.DOTALL)
    selectors = [part.split() for rule in re.findall(r"([^{}]+)\{", sheet) for part in rule.split(",")]
    assert {selector[0] for selector in selectors} == {".fl-report"}


def test_throughput_follows_a_change_of_speed():
    progress = [(tick / 10, 10 * tick + 40 * max(tick - 30, 0)) for tick in range(1, 61)]
    assert [level.value for level in charts.throughput(progress)] == pytest.approx([100] * 10 + [500] * 10)


def test_the_trace_holds_all_work_in_slices_that_do_not_overlap(report, tmp_path):
    report.to_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    slices = sorted((event for event in events if event["ph"] == "X"), key=lambda event: (event["tid"], event["ts"]))
    shown = sorted((event["name"], event["args"]["elements"]) for event in slices)
    assert shown and shown == sorted((work.stage, work.elements) for work in report.work)
    assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in pairwise(slices) if a["tid"] == b["tid"])
    assert {event["tid"] for event in slices} <= {event["tid"] for event in events if event["name"] == "thread_name"}
    counters = [event for event in events if event["ph"] == "C" and event["name"] == "download"]
    assert [(event["ts"], event["args"]["workers"]) for event in counters] == [(0, 2), (1_000_000, 8)]


@pytest.mark.parametrize("measure", [fl.Dataset.profile, lambda ds: iter(ds).report()], ids=["empty", "unstarted"])
def test_a_pass_without_elements_draws_no_conclusions(measure):
    report = measure(fl.Dataset.range(0).map(abs, 2))
    for shown in text.render(report), Document(page.render(report)).text:
        assert "No element has been delivered." in shown
        assert "Bottleneck" not in shown
    assert json.loads(trace.render(report))["traceEvents"]


def test_figures_round_into_the_next_unit():
    assert [wording.quantity(value) for value in (0, 0.25, 999, 999_999)] == ["0", "0.25", "999", "1M"]
    assert [wording.duration(value) for value in (0, 2e-5, 0.99999, 86_400)] == ["0 s", "20 us", "1 s", "86400 s"]
