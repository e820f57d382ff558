"""`python -m benchmarks.contestant WORKLOAD LIBRARY` runs one contestant once, in this process."""

import argparse
import json
import os
import sys
from dataclasses import asdict

from benchmarks import BUILD
from benchmarks.gpu import tiny, training  # noqa: F401  They register their contestants.
from benchmarks.timing import CONTESTANTS
from benchmarks.workloads import cluster


def serve(set_up):
    """Says when it is ready, then answers each line of its input with a round."""
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # What a library prints must not pass for a reply.
    play = set_up()
    print("{}", file=replies)
    for _ in sys.stdin:
        print(json.dumps(asdict(play())), file=replies)


def main():
    listing = "\n".join(f"  {workload} {library}" for workload, library in sorted(CONTESTANTS))
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"contestants:\n{listing}", formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("workload")
    parser.add_argument("library")
    parser.add_argument("--serve", action="store_true", help="play a round for each line of input")
    arguments = parser.parse_args()
    set_up = CONTESTANTS.get((arguments.workload, arguments.library))
    if not set_up:
        parser.error(f"no such contestant. Choose from:\n{listing}")
    if arguments.workload.startswith("ray-"):
        cluster.leave_the_network()
    BUILD.mkdir(parents=True, exist_ok=True)
    os.environ["XDG_CACHE_HOME"] = str(BUILD / "cache")  # Indexes of generated files stay out of the user's cache.
    if arguments.serve:
        return serve(set_up)
    sample = set_up()()
    form = f" ({sample.form})" if sample.form else ""
    print(f"{sample.value:,.2f}{form}, peak {sample.peak_megabytes:,.0f} MB, {sample.cpu_seconds:.3g} CPU seconds")


if __name__ == "__main__":
    main()
