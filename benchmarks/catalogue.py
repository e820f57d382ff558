"""Every benchmark: who runs, what is compared, and the target."""

from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.timing import Sample
from benchmarks.workloads import advice, tenfold
from benchmarks.workloads.autotune import CASES
from benchmarks.workloads.language import HF_FORMATS
from benchmarks.workloads.partitions import NEW_WORLDS
from benchmarks.workloads.ports import PORTS
from benchmarks.workloads.ranks import FORMATS, WORLDS


def ratio(ours, theirs):
    return ours.value / theirs.value


def memory_ratio(ours, theirs):
    return ours.peak_megabytes / theirs.peak_megabytes


def cpu_ratio(ours, theirs):
    """Above 1 where ours takes less CPU time."""
    return theirs.cpu_seconds / ours.cpu_seconds


def difference(ours, theirs):
    return ours.value - theirs.value


def own_value(ours, _):
    return ours.value


@dataclass(frozen=True)
class Row:
    """One line of the results. A contestant is named "WORKLOAD LIBRARY".

    `peers` maps contestants to their labels; the fastest of them counts. `rival` says that they are other libraries.
    """

    title: str
    ours: str
    peers: dict[str, str]
    at_least: float | None = None
    at_most: float | None = None
    figure: Callable[[Sample, Sample | None], float] = ratio
    unit: str = "x"
    rival: bool = False


def versus(title, ours, peers, at_least=None):
    return Row(title, ours, peers, at_least, rival=True)


def versus_tf_data(workload, at_least):
    return versus(workload, f"{workload} feedline", {f"{workload} tf.data": "tf.data"}, at_least)


def limit(title, ours, at_most, unit, figure=own_value):
    return Row(title, ours, {}, at_most=at_most, figure=figure, unit=unit)


def rank_rows(suffix):
    def row(title, key, at_most=1.3, unit="x"):
        return limit(f"ranks, {suffix}, {title}", f"ranks {suffix}", at_most, unit, lambda ours, _: ours.figures[key])

    return [
        row("bytes at any size", "bytes"),
        *(row(f"CPU at {world:,}", f"cpu {world}") for world in WORLDS),
        row("bytes if uneven", "uneven bytes", None),
        row("CPU if uneven", "uneven cpu", None),
        row(f"making it at {max(WORLDS):,}", "making", None, " s"),
    ]


def tenfold_rows(name, layout):
    title = f"tenfold, {name}, {'more shards' if layout == 'shards' else 'a larger file'}"
    ours, smaller = f"tenfold-{name} {layout}-10", {f"tenfold-{name} {layout}-1": "a tenth of the data"}
    return [
        Row(f"{title}, speed", ours, smaller, 0.85),
        Row(f"{title}, anonymous memory", ours, smaller, at_most=1.2, figure=memory_ratio),
    ]


TABULAR = {"tabular feedline": "tabular"}
IMAGE_LOADERS = {
    f"images {loader.lower()}-{key}": f"{loader}, {decoder}"
    for loader in ("DataLoader", "Grain", "SPDL")
    for key, decoder in (("pillow", "Pillow"), ("opencv", "simplejpeg and OpenCV"))
}

BENCHMARKS = {
    "tabular": [
        versus_tf_data("tabular", 12),
        limit("tabular, resident memory", "tabular feedline", 150, " MB", lambda ours, _: ours.peak_megabytes),
    ],
    "shuffled-keys": [versus_tf_data("shuffled-keys", 4)],
    "gzip": [versus_tf_data("gzip", 6)],
    "per-record": [
        versus_tf_data("per-record", 5),
        versus(
            "per-record, a call for each element", "per-record feedline-by-row", {"per-record tf.data": "tf.data"}, 5
        ),
    ],
    "map": [
        Row(f"map before batch, {name}", f"map {key}", {"arrays feedline": "no map"})
        for key, name in (("by-column", "a simple function"), ("by-row", "any other"))
    ],
    "text": [versus_tf_data("text", 20)],
    "labelled-text": [versus_tf_data("labelled-text", 20)],
    "arrays": [
        versus("arrays", "arrays feedline", {"arrays tf.data": "tf.data", "arrays dataloader": "DataLoader"}, 12),
        versus("arrays", "arrays feedline", {"arrays dataloader-gather": "DataLoader, batches gathered by hand"}),
    ],
    "overhead": [
        versus_tf_data("overhead", 50),
        versus("overhead, a call for each element", "overhead feedline-by-row", {"overhead tf.data": "tf.data"}, 50),
    ],
    "cache": [versus_tf_data("cache", 2)],
    "python": [versus("python", "python feedline", {"python dataloader": "DataLoader"}, 0.95)],
    "torch-dataset": [
        versus("torch-dataset", "torch-dataset feedline", {"torch-dataset dataloader": "DataLoader"}, 0.95)
    ],
    "latency": [versus("latency", "latency feedline", {"latency grain": "Grain"}, 1.5)],
    "images": [
        versus("images, no antialiasing", "images feedline-no-antialias", {"images tf.data": "tf.data"}, 1.8),
        versus_tf_data("images", 1.8),
    ],
    "image-loaders": [
        versus("images", "images feedline", {peer: label}, 1.5 if peer == "images spdl-opencv" else None)
        for peer, label in IMAGE_LOADERS.items()
    ],
    "write": [
        versus("write", "write feedline", {"write tensorflow": "TensorFlow, one Example refilled"}, 10),
        versus("write", "write feedline", {"write tensorflow-anew": "TensorFlow, a new Example a record"}, 50),
    ],
    "disk-cache": [
        versus_tf_data("disk-cache", 3),
        limit("disk-cache, size over payload", "disk-cache size", 1.05, "x"),
    ],
    "csv": [versus_tf_data("csv", 5)],
    "ports": [versus_tf_data(f"port-{name}", 1) for name in PORTS],
    "tar": [versus("tar", "tar feedline", {"tar webdataset": "webdataset"}, 2)],
    "jsonl": [versus("jsonl", "jsonl feedline", {"jsonl datasets": "Hugging Face datasets"}, 1.5)],
    "pretrain": [
        Row("pretrain", "pretrain feedline", {"pretrain tokenizer": "the tokenizer alone"}, 0.9),
        versus("pretrain", "pretrain feedline", {"pretrain datasets": "Hugging Face datasets"}, 1),
    ],
    "trainer-share": [
        limit(f"trainer-share, {on}", f"trainer-share {on}", most, "%")
        for on, most in (("pretrain", 5), ("images", 10))
    ],
    **{f"ranks-{suffix}": rank_rows(suffix) for suffix in FORMATS},
    "elastic-resume": [
        Row(
            f"elastic-resume, 8 to {world} ranks",
            f"elastic-resume 10000-to-{world}",
            {f"elastic-resume 100-to-{world}": "step 100"},
            0.5,
            2,
        )
        for world in NEW_WORLDS
    ],
    "tokens": [versus("tokens", "tokens feedline", {"tokens memmap": "slices of a memmap, stacked"}, 1)],
    "hf-dataset": [
        Row(
            f"hf-dataset, {format}, by CPU time",
            f"hf-dataset feedline-{format}",
            {f"hf-dataset dataloader-{format}": "DataLoader"},
            1,
            figure=cpu_ratio,
            rival=True,
        )
        for format in HF_FORMATS
    ],
    "import": [Row("import, extra time", "import feedline", {"import numpy": "NumPy"}, None, 60, difference, " ms")],
    "tenfold": [
        Row("tenfold, speed", "tenfold feedline", TABULAR, 0.85),
        Row("tenfold, memory", "tenfold feedline", TABULAR, at_most=1.2, figure=memory_ratio),
    ],
    "tenfold-sources": [row for case in tenfold.CASES for row in tenfold_rows(*case)],
    "global-shuffle": [Row("global-shuffle", "global-shuffle feedline", TABULAR, 0.5)],
    "resume": [limit("resume", "resume feedline", 1, " s")],
    "remote": [Row("remote, 20 ms a request", "remote delayed", {"remote prompt": "no delay"}, 0.8)],
    **{
        name: [Row(name, f"{name} feedline", {f"{name} grid": "best fixed setting"}, 0.9)]
        for name in (f"autotune-{case}" for case in CASES)
    },
    "advice": [
        Row(f"advice, {name}", f"advice-{name} after", {f"advice-{name} before": "before"}, 1.1)
        for name in advice.CASES
    ],
    "wait-share": [limit(f"wait-share, {on}", f"wait-share {on}", 2, "%") for on in ("tabular", "latency")],
    "busy-trainer": [
        limit(f"busy-trainer, {on}, {label}", f"busy-trainer {on}-{label.lower()}", most, "%")
        for on in ("tabular", "images", "pretrain")
        for label, most in (("feedline", 5), ("DataLoader", None))
    ],
    "statistics": [limit(f"statistics, {on}", f"statistics {on}", 2, "%") for on in ("tabular", "arrays")],
    "ram-budget": [limit("ram-budget, growth", "ram-budget feedline", 280, " MB")],
    "cache-spill": [limit("cache-spill, growth", "cache-spill feedline", 280, " MB")],
    "cpu-budget": [limit(f"cpu-budget, {on}", f"cpu-budget {on}", 1.1, " cores") for on in ("numpy", "python")],
    "ray-images": [
        Row("ray-images", "ray-images feedline", {"images feedline": "local"}, 0.8),
        versus("ray-images", "ray-images feedline", {"ray-images ray-data": "Ray Data"}, 1),
    ],
    "ray-scaling": [Row("ray-scaling, 16 CPUs", "ray-scaling 16-cpus", {"ray-scaling 1-cpu": "1 CPU"}, 14)],
}
