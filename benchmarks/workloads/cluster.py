"""Pipelines on a Ray cluster that stays on this machine."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks import CORES, data
from benchmarks.timing import Race, contestant, race_feedline
from benchmarks.workloads.images import LABELS, augment, images_pipeline


def leave_the_network():
    """Starts this program again in a network namespace with only loopback, where the system allows one."""
    if [name for _, name in socket.if_nameindex()] == ["lo"]:
        return
    isolated = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if subprocess.run(["env", *isolated, "true"]).returncode == 0:
        os.execvp("unshare", [*isolated, sys.executable, *sys.orig_argv[1:]])
    print("No network namespace is allowed here, so Ray uses the host's loopback.", file=sys.stderr)


def start_ray(cpus):
    # The second setting makes Ray take 127.0.0.1 as its address without looking for a route out.
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    import ray

    ray.init("local", num_cpus=cpus, num_gpus=0, include_dashboard=False, _node_ip_address="127.0.0.1")
    return ray


@contestant("ray-images", "feedline")
def images_on_ray():
    import feedline as fl

    start_ray(CORES)
    return race_feedline(data.IMAGE_ROWS, LABELS, images_pipeline().with_options(fl.Options(executor="ray")))


def augment_rows(rows):
    rng = np.random.default_rng()
    return {"image": np.stack([augment(jpeg, rng) for jpeg in rows["image"]]), "label": rows["label"]}


@contestant("ray-images", "ray-data")
def images_on_ray_data():
    """It has feedline's kernels, and the JPEGs already in the object store."""
    ray = start_ray(CORES)
    import pyarrow

    ray.data.DataContext.get_current().enable_progress_bars = False
    jpegs = [Path(path).read_bytes() for path in data.files("jpegs")]
    blocks = [
        ray.put(pyarrow.table({"image": [jpegs[label] for label in labels], "label": labels}))
        for labels in np.random.default_rng(0).permutation(len(jpegs)).reshape(-1, 128)
    ]

    def form(epochs):
        batches = ray.data.from_arrow_refs(blocks * epochs).map_batches(augment_rows, batch_size=64)
        return batches.iter_batches(batch_size=64)

    return Race(data.IMAGE_ROWS, lambda batch: batch["label"], {"": form})


def stand_in(x):
    time.sleep(0.01)
    return x


@contestant("ray-scaling", "16-cpus", cpus=16)
@contestant("ray-scaling", "1-cpu", cpus=1)
def scaling(cpus):
    import feedline as fl

    start_ray(cpus)
    count = 320 * cpus
    return race_feedline(count, np.asarray, fl.Dataset.range(count).map(stand_in, fl.AUTOTUNE, executor="ray").batch(8))
