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


def load():
    return json.loads(FILE.read_text()) if FILE.exists() else {}


def keep(name, rows):
    draft = FILE.with_suffix(".partial")
    draft.write_text(json.dumps(load() | {name: {"machine": machine(), "rows": rows}}, indent=1))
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
