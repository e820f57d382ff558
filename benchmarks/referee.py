"""Runs a benchmark's contestants in turn, each in its own process, and scores its rows."""

import json
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from statistics import median

from benchmarks import BUILD, ROOT
from benchmarks.timing import Sample


class ContestantError(Exception):
    pass


@contextmanager
def started(name):
    """Yields a function that has the contestant play one round. In between, its process is idle."""
    log = BUILD / "logs" / f"{name.replace(' ', '.')}.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-m", "benchmarks.contestant", *name.split(), "--serve"]
    with (
        log.open("w") as errors,
        subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors, cwd=ROOT) as process,
    ):

        def reply():
            if line := process.stdout.readline():
                return json.loads(line)
            ending = "\n".join(log.read_text(errors="replace").splitlines()[-8:])
            raise ContestantError(f"{name} failed. {log} ends:\n{ending}")

        def play():
            with suppress(BrokenPipeError):  # The missing reply tells why.
                process.stdin.write(b"\n")
            return Sample(**reply())

        try:
            reply()
            yield play
        finally:
            process.stdin.close()
            process.wait()


def run(rows, rounds):
    names = list(dict.fromkeys(name for row in rows for name in (row.ours, *row.peers)))
    samples = {name: [] for name in names}
    with ExitStack() as stack:
        players = {name: stack.enter_context(started(name)) for name in names}
        for _ in range(rounds):
            for name, play in players.items():
                samples[name].append(play())
    return [score(row, samples) for row in rows]


def summary(samples):
    return {
        "value": median(sample.value for sample in samples),
        "cpu_seconds": median(sample.cpu_seconds for sample in samples),
        "peak_megabytes": max(sample.peak_megabytes for sample in samples),
        "form": samples[-1].form,
    }


def score(row, samples):
    ours = samples[row.ours]
    peer = max(row.peers, key=lambda name: summary(samples[name])["value"], default=None)
    return {
        "title": row.title,
        "against": row.peers.get(peer, ""),
        "figures": list(map(row.figure, ours, samples[peer] if peer else [None] * len(ours))),
        "unit": row.unit,
        "at_least": row.at_least,
        "at_most": row.at_most,
        "rival": row.rival,
        "ours": summary(ours),
        "theirs": summary(samples[peer]) if peer else None,
    }
