"""Runs the CUDA tests, a training step fed by each loader, and two workloads on one to all cores."""

import argparse
import os
import subprocess
import sys
from contextlib import contextmanager
from statistics import median

from benchmarks import CORES, ROOT, referee
from benchmarks.gpu import tiny, training

CUDA_TESTS = ["tests/frameworks/test_torch.py", "-k", "test_cuda_"]
LOADERS = {
    "resident": "no loader (one batch, reused)",
    "feedline": "feedline",
    "dataloader-pillow": "DataLoader, Pillow",
    "dataloader-opencv": "DataLoader, simplejpeg and OpenCV",
}
UNITS = {"images": "images", "pretrain": "tokens"}


@contextmanager
def on_cores(count):
    """Processes that start inside the block inherit the limit."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def core_counts(most):
    return sorted({1 << power for power in range(most.bit_length())} | {most})


def play(name, cores, rounds):
    """The rounds follow each other at once, because a pause would let a loader read ahead."""
    with on_cores(cores), referee.started(name) as one_round:
        return [one_round() for _ in range(rounds)]


def report_training(loaders, suffix, cores, rounds):
    print(f"\n{'Training step fed by':<36}{'images/s':>10}{'waited':>9}")
    for loader in loaders:
        samples = play(f"training {loader}{suffix}", cores, rounds)
        rate, waited = median(s.value for s in samples), median(s.figures["waited"] for s in samples)
        print(f"{LOADERS[loader]:<36}{rate:>10,.0f}{waited:>9.1%}")


def report_scaling(workload, suffix, most_cores, rounds):
    print(f"\n{workload:<10}{'cores':>6}{UNITS[workload] + '/s':>14}{'speed-up':>10}")
    rates = {}
    for cores in core_counts(most_cores):
        rates[cores] = median(sample.value for sample in play(f"{workload} feedline{suffix}", cores, rounds))
        print(f"{cores:>16}{rates[cores]:>14,.0f}{rates[cores] / rates[1]:>9.2f}x")


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--brief", action="store_true", help="only check that it runs: tiny data, two cores at most")
    brief = parser.parse_args().brief
    sys.stdout.reconfigure(line_buffering=True)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    import torch

    if training.device() == "cuda":
        verdict = f"The CUDA tests passed, and the training step ran on {torch.cuda.get_device_name()}."
    else:
        verdict = (
            f"The CUDA tests were SKIPPED: torch {torch.__version__} finds no GPU. The training step ran on the CPU."
        )
    if subprocess.run([sys.executable, "-m", "pytest", "-q", "-rs", *CUDA_TESTS], cwd=ROOT).returncode:
        sys.exit("The CUDA tests failed, so nothing was measured.")

    if brief:
        tiny.write()
        loaders, suffix, cores, rounds = tiny.LOADERS, "-tiny", min(CORES, 2), 1
    else:
        loaders, suffix, cores, rounds = LOADERS, "", CORES, 3
    try:
        report_training(loaders, suffix, cores, rounds)
        for workload in UNITS:
            report_scaling(workload, suffix, cores, rounds)
    except referee.ContestantError as error:
        sys.exit(str(error))
    print(f"\n{verdict}")
    if brief:
        print("The data and the model were tiny, so these figures say nothing about speed.")


main()
