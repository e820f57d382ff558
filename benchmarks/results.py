"""Scored rows: keeping them by benchmark, and putting them into words."""

import json
import platform
import re
from importlib import metadata
from pathlib import Path
from statistics import median

import psutil

import feedline
from benchmarks import BUILD, CORES

FILE = BUILD / "results.json"
PACKAGES = ["numpy", "tensorflow-cpu", "torch", "grain", "spdl", "pillow", "simplejpeg"]
PACKAGES += ["opencv-python-headless", "webdataset", "ray", "datasets", "transformers", "tokenizers", "pyarrow"]


def _runs():
    return json.loads(FILE.read_text()) if FILE.exists() else {}


def load():
    return {name: _joined(runs) for name, runs in _runs().items()}


def _joined(runs):
    """Each row is the median run's. With several runs, its figures are their medians."""
    rows = []
    for tries in zip(*(run["rows"] for run in runs)):
        ranked = sorted(tries, key=lambda row: median(row["figures"]))
        middle = ranked[len(ranked) // 2]
        figures = [median(row["figures"]) for row in ranked] if len(runs) > 1 else middle["figures"]
        rows.append(middle | {"figures": figures, "rounds": f"{len(runs)} x {len(middle['figures'])}"})
    return {"machine": runs[-1]["machine"], "rows": rows}


def keep(name, rows, again=False):
    kept, draft = _runs(), FILE.with_suffix(".partial")
    kept[name] = [*(kept.get(name, []) if again else []), {"machine": machine(), "rows": rows}]
    draft.write_text(json.dumps(kept, indent=1))
    draft.replace(FILE)


def machine():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    installed = {each.name.lower().replace("_", "-"): each.version for each in metadata.distributions()}
    versions = ", ".join(f"{name} {installed[name]}" for name in PACKAGES if name in installed)
    return (
        f"{CORES} cores of {model[1] if model else platform.machine()} with {psutil.virtual_memory().total / 2**30:.0f}"
        f" GiB, {platform.system()}, Python {platform.python_version()}, feedline {feedline.__version__}, {versions}"
    )


def number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def missed(row):
    figure = median(row["figures"])
    return (row["at_least"] is not None and figure < row["at_least"]) or (
        row["at_most"] is not None and figure > row["at_most"]
    )


def cells(row):
    """The row's text, by heading."""
    figures, unit = row["figures"], row["unit"]
    bounds = (("≥", row["at_least"]), ("≤", row["at_most"]))
    target = ", ".join(f"{sign} {bound:g}{unit}" for sign, bound in bounds if bound is not None)
    verdicts = ["missed" if missed(row) else "met"] if target else []
    if row["rival"] and median(figures) < 1:
        verdicts.append("peer ahead")

    def both(key):
        return " / ".join(number(side[key]) for side in (row["ours"], row["theirs"]) if side)

    form = row["theirs"] and row["theirs"]["form"]
    return {
        "Benchmark": row["title"],
        "Against": row["against"] + (f" ({form})" if form else ""),
        "Result": number(median(figures)) + unit,
        "Range": f"{number(min(figures))} to {number(max(figures))}",
        "Runs x rounds": row.get("rounds", ""),
        "Target": target,
        "Verdict": ", ".join(verdicts),
        "Measured": both("value") if row["theirs"] else "",
        "Peak MB": both("peak_megabytes"),
        "CPU s": both("cpu_seconds"),
    }


def line(row):
    text = cells(row)
    title = text.pop("Benchmark")
    return f"{title}: " + "; ".join(f"{heading.lower()} {cell}" for heading, cell in text.items() if cell)
