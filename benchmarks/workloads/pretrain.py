"""Parquet documents to packed batches of tokens. Every side makes the same call of the same tokenizer."""

import multiprocessing
import os
from functools import cache, partial
from time import perf_counter

import numpy as np

from benchmarks import CORES, data, usage
from benchmarks.timing import SHORTEST_RUN, Sample, contestant, fastest, require
from benchmarks.workloads.files import empty_folder

LENGTH, BATCH, PARTITIONS, BUFFER = 1024, 8, 16, 10_000
SHORTEST_TEXT = 1000


def is_long(document):
    return len(document["text"]) >= SHORTEST_TEXT


def tokenize(tokenizer, documents):
    return {"input_ids": tokenizer(documents["text"], return_attention_mask=False, verbose=False)["input_ids"]}


def packed_rows(files, function, epochs=1, executor="auto"):
    import feedline as fl

    return (
        fl.ParquetDataset(files, ["text"])
        .shuffle(BUFFER, seed=0, blocks=True)
        .repeat(epochs)
        .filter(is_long)
        .map(function, fl.AUTOTUNE, batched=256)
        .pack(LENGTH, split=True)
        .partition(PARTITIONS, executor=executor)
    )


def kept(files, column):
    """One column of the documents that pass the filter."""
    import pyarrow.parquet as pq

    batches = (batch for path in files for batch in pq.ParquetFile(path).iter_batches(1000, columns=["text", "tokens"]))
    return [row[column] for batch in batches for row in batch.to_pylist() if is_long(row)]


def token_race(forms):
    """Tokens a second, over whole passes. A form takes files, and returns a function that counts one pass's tokens.

    Tokens come in bursts, so a trial is a pass too, over a file for each core.
    """
    files = data.files("pretrain")

    def warmed(form, files):
        one_pass, expected = form(files), sum(kept(files, "tokens"))

        def checked():
            require((tokens := one_pass()) == expected, f"Got {tokens} tokens, not {expected}.")
            return tokens

        checked()
        return checked

    def timed(one_pass, name=""):
        tokens, passes, cpu, start = 0, 0, usage.cpu_seconds(), perf_counter()
        while (seconds := perf_counter() - start) < SHORTEST_RUN:
            tokens, passes = tokens + one_pass(), passes + 1
        return Sample(tokens / seconds, (usage.cpu_seconds() - cpu) / passes, name)

    trial = cache(lambda form: warmed(form, files[:CORES]))
    name = fastest(forms, lambda form: timed(trial(form)).value)
    trial.cache_clear()  # Its workers would count towards the winner's memory.
    return partial(timed, warmed(forms[name], files), name)


@contestant("pretrain", "feedline")
def pretrain_feedline():
    def form(files):
        batches = packed_rows(files, partial(tokenize, data.gpt2())).batch(BATCH).prefetch()
        return lambda: sum(np.count_nonzero(batch["input_ids_segment_ids"]) for batch in batches)

    return token_race({"": form})


def count_tokens(texts):
    return sum(map(len, tokenize(data.gpt2(), {"text": texts})["input_ids"]))


def use_one_thread(_=None):
    os.environ["TOKENIZERS_PARALLELISM"] = "false"


@contestant("pretrain", "tokenizer")
def pretrain_tokenizer():
    """The texts are in memory and filtered, and the tokens are only counted."""

    def form(size, apply, files):
        texts = kept(files, "text")
        batches = [texts[start : start + size] for start in range(0, len(texts), size)]
        return lambda: sum(apply(count_tokens, batches))

    pool = multiprocessing.get_context("spawn").Pool(CORES, use_one_thread)
    forms = {f"its own threads, batches of {size:,}": partial(form, size, map) for size in (256, 2048)}
    return token_race(forms | {"a process a core": partial(form, 256, pool.imap_unordered)})


def tokenize_and_cut(documents):
    """The usual recipe, except that a last, short row is padded and not lost. It makes no positions or segments."""
    tokens = np.concatenate([np.array(ids, np.int32) for ids in tokenize(data.gpt2(), documents)["input_ids"]])
    return {"input_ids": np.pad(tokens, (0, -len(tokens) % LENGTH), constant_values=-1).reshape(-1, LENGTH)}


@contestant("pretrain", "datasets")
def pretrain_datasets():
    os.environ.update(HF_DATASETS_OFFLINE="1", HF_DATASETS_CACHE=str(empty_folder("huggingface-pretrain")))
    data.gpt2()
    import datasets
    from torch.utils.data import DataLoader

    datasets.disable_caching()
    datasets.disable_progress_bars()

    def long_ones(documents):
        return [len(text) >= SHORTEST_TEXT for text in documents["text"]]

    def packed(documents, **options):
        rows = documents.filter(long_ones, batched=True)
        return rows.map(tokenize_and_cut, batched=True, remove_columns=["text"], **options).with_format("numpy")

    def count(loader):
        return sum(np.count_nonzero(batch["input_ids"].numpy() >= 0) for batch in loader)

    def streamed(workers, files):
        documents = datasets.IterableDataset.from_parquet(files, columns=["text"])
        # By default a shuffle merges the shards, which would leave workers with none.
        rows = packed(documents.shuffle(seed=0, buffer_size=BUFFER // max(workers, 1), max_buffer_input_shards=1))
        loader = DataLoader(
            rows, BATCH, num_workers=workers, persistent_workers=workers > 0, worker_init_fn=use_one_thread
        )
        return partial(count, loader)

    def prepared(files):
        documents = datasets.Dataset.from_parquet(files, columns=["text"])
        return lambda: count(DataLoader(packed(documents, num_proc=CORES), BATCH, shuffle=True))

    return token_race(
        {
            "streaming, a worker a core": partial(streamed, min(CORES, data.SHARDS)),
            "streaming, no workers": partial(streamed, 0),
            "map, then load": prepared,
        }
    )
