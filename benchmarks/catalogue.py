"""Every benchmark: who runs, what is compared, and the target."""

from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.timing import Sample


def ratio(ours, theirs):
    return ours.value / theirs.value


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


IMAGE_LOADERS = {
    f"images {loader.lower()}-{key}": f"{loader}, {decoder}"
    for loader in ("DataLoader", "Grain", "SPDL")
    for key, decoder in (("pillow", "Pillow"), ("opencv", "simplejpeg and OpenCV"))
}

BENCHMARKS = {
    "tabular": [
        versus_tf_data("tabular", 8),
        limit("tabular, resident memory", "tabular feedline", 150, " MB", lambda ours, _: ours.peak_megabytes),
    ],
    "shuffled-keys": [versus_tf_data("shuffled-keys", 4)],
    "gzip": [versus_tf_data("gzip", 5)],
    "per-record": [versus_tf_data("per-record", 5)],
    "text": [versus_tf_data("text", 15)],
    "arrays": [
        versus("arrays", "arrays feedline", {"arrays tf.data": "tf.data", "arrays dataloader": "DataLoader"}, 10),
        versus("arrays", "arrays feedline", {"arrays dataloader-gather": "DataLoader, batches gathered by hand"}),
    ],
    "overhead": [versus_tf_data("overhead", 50)],
    "cache": [versus_tf_data("cache", 2)],
    "python": [versus("python", "python feedline", {"python dataloader": "DataLoader"}, 0.95)],
    "latency": [versus("latency", "latency feedline", {"latency grain": "Grain"}, 1.5)],
    "images": [
        versus("images, no antialiasing", "images feedline-no-antialias", {"images tf.data": "tf.data"}, 1.3),
        versus_tf_data("images", 1.15),
    ],
    "image-loaders": [versus("images", "images feedline", {peer: label}) for peer, label in IMAGE_LOADERS.items()],
    "write": [
        versus("write", "write feedline", {"write tensorflow": "TensorFlow, one Example refilled"}, 50),
        versus("write", "write feedline", {"write tensorflow-anew": "TensorFlow, a new Example a record"}, 50),
    ],
}
