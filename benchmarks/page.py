"""Writes the table and the chart of docs/benchmarks.md."""

from statistics import median

import matplotlib
from matplotlib.figure import Figure

from benchmarks import ROOT, results
from benchmarks.catalogue import BENCHMARKS

PAGE = ROOT / "docs" / "benchmarks.md"
START, END = "<!-- results -->", "<!-- end of results -->"
BLUE, ORANGE = "#2b6cb0", "#dd6b20"


def write(kept, page=PAGE):
    runs = [kept[name] for name in BENCHMARKS if name in kept]
    rows = [row for run in runs for row in run["rows"]]
    if not rows:
        raise SystemExit("There are no results to write. Run a benchmark first.")
    machines = "; and on ".join(dict.fromkeys(run["machine"] for run in runs))
    parts = [f"Measured on {machines}.", table(rows)]
    if races := [row for row in rows if row["rival"]]:
        chart(races, page.with_suffix(".svg"))
        parts.insert(1, f"![feedline's speed as a multiple of each peer's]({page.stem}.svg)")
    if absent := [name for name in BENCHMARKS if name not in kept]:
        parts.append(f"Not run: {', '.join(absent)}.")
    before, rest = page.read_text().split(START)
    page.write_text("\n\n".join([before + START, *parts, END + rest.split(END)[1]]))


def table(rows):
    lines = list(map(results.cells, rows))
    for line in lines:
        if line["Verdict"] not in ("", "met"):
            line["Verdict"] = f"**{line['Verdict']}**"
    grid = [lines[0], ["---"] * len(lines[0]), *(line.values() for line in lines)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in grid)


def chart(rows, path):
    figure = Figure((9, 1.3 + 0.28 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for place, row in enumerate(rows):
        low, middle, high = (pick(row["figures"]) for pick in (min, median, max))
        axes.barh(place, middle - 1, 0.6, left=1, color=ORANGE if results.missed(row) or middle < 1 else BLUE)
        axes.plot([low, high], [place, place], color="black", linewidth=1)
        if row["at_least"]:
            axes.plot(row["at_least"], place, "D", color="white", markeredgecolor="black", markersize=5)
        axes.text(1.01, place, f"{results.number(middle)}x", transform=axes.get_yaxis_transform(), va="center")
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(matplotlib.ticker.LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.minorticks_off()
    axes.set_yticks(range(len(rows)), [f"{row['title']} vs {row['against']}" for row in rows])
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.grid(axis="x", color="0.9")
    axes.set_axisbelow(True)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.set_title("feedline's speed as a multiple of the peer's")
    figure.supxlabel("Bar: median. Line: range. Diamond: target. Orange: target missed or peer ahead.", size="medium")
    # With fixed ids and no date, the same results give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "feedline"}):
        figure.savefig(path, metadata={"Date": None})
