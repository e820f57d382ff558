"""Pre-trains a tiny GPT-2 on the bytes of Python's manual (Parquet) and its library (.jsonl.zst).

It runs on two gloo ranks, is killed, and resumes on one rank to the weights of a run that was left alone.
"""

import json
import os
import signal
import socket
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import pyarrow as pa
import pyarrow.parquet as pq
import torch
from transformers import GPT2Config, GPT2LMHeadModel, TrainerCallback, TrainingArguments, set_seed

import feedline as fl
from feedline.huggingface import Trainer

STEPS, ROWS, LENGTH = 30, 16, 64


def write_shards(folder):
    prose = "\n\n".join(topics.values()).split("\n\n")
    code = Path(tempfile.__file__).read_text().split("\n\n") + Path(socket.__file__).read_text().split("\n\n")
    for shard in range(4):
        pq.write_table(pa.table({"text": prose[shard::4]}), folder / f"prose-{shard}.parquet", row_group_size=100)
        with pa.output_stream(folder / f"code-{shard}.jsonl.zst") as file:
            file.write("".join(json.dumps({"text": text}) + "\n" for text in code[shard::4]).encode())


def tokenize(documents):
    return {"input_ids": [[*text.encode(), 0] for text in documents["text"]]}


def batches(folder, world_size):
    prose = fl.ParquetDataset(f"{folder}/prose-*.parquet", ["text"]).shuffle(400, seed=0, blocks=True).repeat()
    code = fl.JsonDataset(f"{folder}/code-*.jsonl.zst", ["text"]).shuffle(400, seed=1, blocks=True).repeat()
    return (
        fl.Dataset.sample_from_datasets([prose, code], [0.8, 0.2], seed=0, by="text")  # Shares of the characters.
        .map(tokenize, fl.AUTOTUNE, batched=64)
        .pack(LENGTH, split=True, format="causal_lm")
        .partition(4)
        .distribute()
        .batch(ROWS // world_size)  # A step has the same rows on any number of ranks.
    )


class Kill(TrainerCallback):
    def on_step_end(self, args, state, control, **kwargs):
        if state.global_step == 25:
            os.kill(os.getpid(), signal.SIGKILL)


def work(rank, world_size, port, folder, name, callbacks, resume):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(world_size), MASTER_PORT=str(port))
    set_seed(0)
    no_dropout = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}  # Its draws would depend on the ranks.
    sizes = {"vocab_size": 256, "n_positions": LENGTH, "n_embd": 32, "n_layer": 1, "n_head": 2}
    model = GPT2LMHeadModel(GPT2Config(bos_token_id=0, eos_token_id=0, **sizes, **no_dropout))
    args = TrainingArguments(
        folder / name, max_steps=STEPS, save_steps=10, logging_steps=10, learning_rate=0.01, use_cpu=True
    )
    trainer = Trainer(model, args, train_dataset=batches(folder, world_size), callbacks=callbacks)
    trainer.train(resume_from_checkpoint=resume)
    if rank == 0:
        print(f"loss of the {name} run: {trainer.state.log_history[-2]['loss']:.3f}", flush=True)


def run_job(world_size, folder, name, callbacks=(), resume=False):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    arguments = world_size, port, folder, name, list(callbacks), resume
    torch.multiprocessing.start_processes(work, arguments, nprocs=world_size, start_method="fork")


if __name__ == "__main__":
    os.environ.update(MASTER_ADDR="127.0.0.1", GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as name:
        write_shards(folder := Path(name))
        run_job(2, folder, "straight")
        try:
            run_job(2, folder, "killed", [Kill()])
        except (torch.multiprocessing.ProcessExitedException, torch.multiprocessing.ProcessRaisedException):
            print(f"resuming from: {max(folder.glob('killed/checkpoint-*')).name}", flush=True)
        run_job(1, folder, "killed", resume=True)
        runs = [GPT2LMHeadModel.from_pretrained(folder / run / f"checkpoint-{STEPS}") for run in ("straight", "killed")]
        gaps = [(one - other).abs().max().item() for one, other in zip(*(run.parameters() for run in runs))]
    print(f"largest difference of weights: {max(gaps):.1e}")
