"""What partitions leave to the trainer's process, and what they cost to resume on another number of ranks."""

import json
import multiprocessing
import time
import zlib
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import islice

import numpy as np

from benchmarks import data, usage
from benchmarks.timing import Sample, contestant, require
from benchmarks.workloads.images import augment
from benchmarks.workloads.pretrain import BATCH, LENGTH, PARTITIONS, kept, packed_rows, tokenize

SAVED_RANKS, STEPS, NEW_WORLDS = 8, (100, 10_000), (4, 16)
TIMED_RANKS = 4


def token_batches():
    files = data.files("pretrain")
    rows = packed_rows(files, partial(tokenize, data.gpt2()), None, "process")
    return rows.batch(BATCH), sum(kept(files, "tokens")) // (BATCH * LENGTH)


def image_batches():
    import feedline as fl

    batches = (
        fl.TarDataset(data.files("jpeg-shards"))
        .shuffle(512, seed=0, blocks=True)
        .repeat()
        .random_map(lambda sample, rng: (augment(sample["jpg"], rng), int(sample["cls"])), fl.AUTOTUNE, seed=0)
        .partition(PARTITIONS, executor="process")
        .batch(64)
    )
    return batches, 5 * data.IMAGE_ROWS // 64


@contestant("trainer-share", "pretrain", build=token_batches)
@contestant("trainer-share", "images", build=image_batches)
def trainer_share(build):
    """This process's percentage of the CPU time of itself and all its descendants, in an endless stream.

    Start-up is left out, since the workers' imports would make the share look smaller.
    """
    dataset, steps = build()

    def play():
        with iter(dataset.prefetch()) as batches:
            sum(1 for _ in islice(batches, steps // 5))
            everyone, own = usage.cpu_seconds(), time.process_time()
            require(sum(1 for _ in islice(batches, steps)) == steps, "The stream ended.")
            own, everyone = time.process_time() - own, usage.cpu_seconds() - everyone
            return Sample(100 * own / everyone, everyone)

    return play


def rank_batches(tokenizer, rank, world, executor="auto"):
    """The global batch is the same for every world size."""
    rows = packed_rows(data.files("pretrain"), partial(tokenize, tokenizer), None, executor)
    return rows.distribute(rank, world).batch(BATCH * SAVED_RANKS // world)


def digests(batch):
    return [zlib.crc32(row.astype(np.int64).tobytes()) for row in batch["input_ids"]]


class RememberingTokenizer:
    """It gives gpt2's tokens, but works out each text only once. Step 10,000 is some 30 passes away."""

    def __init__(self):
        self._known = {}

    def __call__(self, texts, **options):
        if new := [text for text in texts if text not in self._known]:
            self._known.update(zip(new, map(np.array, data.gpt2()(new, **options)["input_ids"])))
        return {"input_ids": [self._known[text] for text in texts]}


def write_states(folder):
    """For each of the steps, every rank's state, and the rows that the job would train on next."""
    tokenizer, saved = RememberingTokenizer(), {step: {"states": [], "rows": []} for step in STEPS}
    for rank in range(SAVED_RANKS):
        with iter(rank_batches(tokenizer, rank, SAVED_RANKS, "thread")) as batches:
            for step, batch in enumerate(islice(batches, max(STEPS) + 1), 1):
                if step in saved:
                    saved[step]["states"].append(batches.state_dict())
                if step - 1 in saved:
                    saved[step - 1]["rows"] += digests(batch)
    for step, content in saved.items():
        (folder / f"{step}.json").write_text(json.dumps(content))


def resume_here(path, world):
    import pyarrow.parquet  # noqa: F401 (imports and loading the tokenizer would hide a difference)

    import feedline as fl

    tokenizer, saved = data.gpt2(), json.loads(path.read_text())
    seconds, rows, cpu = 0.0, [], usage.cpu_seconds()
    for rank in range(TIMED_RANKS):
        start = time.perf_counter()
        with rank_batches(tokenizer, rank, world).iterate(state=fl.merge_states(saved["states"])) as batches:
            rows += digests(next(batches))
            seconds += time.perf_counter() - start
    require(len(set(rows)) == len(rows) and set(rows) <= set(saved["rows"]), "It resumed at other rows.")
    return Sample(seconds / TIMED_RANKS, (usage.cpu_seconds() - cpu) / TIMED_RANKS)


def elastic_resume(step, world):
    """A rank's seconds from building the pipeline to its first batch, in a new process."""
    path = data.folder("pretrain-states") / f"{step}.json"

    def play():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            return fresh.submit(resume_here, path, world).result()

    return play


for _step in STEPS:
    for _world in NEW_WORLDS:
        contestant("elastic-resume", f"{_step}-to-{_world}", step=_step, world=_world)(elastic_resume)
