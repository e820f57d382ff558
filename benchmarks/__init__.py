"""feedline beside its peers. docs/benchmarks.md gives the method."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build" / "benchmarks"
CORES = len(os.sched_getaffinity(0))
