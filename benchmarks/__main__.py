"""Runs the named benchmarks, or all of them."""

import argparse
import os
import sys

from benchmarks import referee, results
from benchmarks.catalogue import BENCHMARKS


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__, epilog=" ".join(BENCHMARKS))
    parser.add_argument("names", nargs="*", metavar="NAME", help="one of those below, or a family such as autotune")
    parser.add_argument("--rounds", type=int, default=5, help="5 unless given; 0 runs nothing")
    parser.add_argument("--again", action="store_true", help="add this run to the kept ones, and take the median run")
    parser.add_argument("--write", action="store_true", help="then update docs/benchmarks.md from the kept results")
    arguments = parser.parse_args()
    names = []
    for asked in arguments.names or BENCHMARKS:
        found = [asked] if asked in BENCHMARKS else [name for name in BENCHMARKS if name.startswith(f"{asked}-")]
        names += found or parser.error(f"no benchmark is named {asked!r}. Choose from: {' '.join(BENCHMARKS)}")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has bytecode, for imports and for workers.
    failed = []
    for name in names if arguments.rounds > 0 else []:
        try:
            rows = referee.run(BENCHMARKS[name], arguments.rounds)
        except referee.ContestantError as error:
            print(error, file=sys.stderr)
            failed.append(name)
            continue
        results.keep(name, rows, arguments.again)
        print(*map(results.line, rows), sep="\n", flush=True)
    if failed:
        sys.exit(f"Failed, so the docs and their kept results are unchanged: {' '.join(failed)}")
    if arguments.write:
        from benchmarks import page

        page.write(results.load())


main()
