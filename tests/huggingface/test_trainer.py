"""The Trainer and accelerate in one process."""

import gc

import numpy as np
import pytest

import feedline as fl

pytestmark = [pytest.mark.interop, pytest.mark.xdist_group("trainer")]
SAVING = {"save_strategy": "steps", "save_steps": 1}


@pytest.fixture(scope="module")
def jobs():
    from tests.huggingface import jobs

    gc.freeze()  # Each run collects garbage, which would otherwise take most of the time.
    yield jobs
    gc.unfreeze()


def test_a_resume_reads_no_batch_before_its_place(jobs, tmp_path):
    read = []

    def build():
        return jobs.rows().map(lambda row: read.append(int(row["number"])) or row).batch(4)

    straight = jobs.train(build(), tmp_path, num_train_epochs=1, gradient_accumulation_steps=2, **SAVING)
    read.clear()
    resume = tmp_path / "checkpoint-2"
    resumed = jobs.train(build(), tmp_path, resume=resume, num_train_epochs=1, gradient_accumulation_steps=2)
    assert read == list(range(16, 25))
    assert np.array_equal(resumed["weights"], straight["weights"])


@pytest.mark.parametrize("name", ["dealt", "filtered"])
def test_it_resumes_from_the_end_of_an_epoch_and_of_the_run(jobs, tmp_path, name):
    build = jobs.TRAINING[name]
    straight = jobs.train(build(), tmp_path, jobs.Classifier(0.2), save_strategy="epoch")
    for step in 7, 14:
        resumed = jobs.train(build(), tmp_path, jobs.Classifier(0.2), tmp_path / f"checkpoint-{step}")
        assert resumed["steps"] == (14, 14)
        assert np.array_equal(resumed["weights"], straight["weights"])


@pytest.mark.parametrize(("size", "accumulated"), [(2, 1), (8, 1), (4, 3)])
def test_steps_of_another_size_finish_the_same_epochs(jobs, tmp_path, size, accumulated):
    jobs.train(jobs.rows().batch(4), tmp_path, **SAVING)
    resume = tmp_path / "checkpoint-3"
    resumed = jobs.train(jobs.rows().batch(size), tmp_path, resume=resume, gradient_accumulation_steps=accumulated)
    assert [n for _, _, n in resumed["seen"]] == [*range(12, 25), *range(25)]


def test_a_checkpoint_within_a_step_leaves_its_batches_to_the_resume(jobs, tmp_path):
    class Preempted(jobs.transformers.TrainerCallback):
        def on_pre_optimizer_step(self, args, state, control, **keywords):
            if state.global_step == 2:
                trainer._save_checkpoint(trainer.model, trial=None)  # As `enable_jit_checkpoint` does.

    args = jobs.arguments(tmp_path, gradient_accumulation_steps=2)
    trainer = jobs.Watched(jobs.Classifier(), args, train_dataset=jobs.rows().batch(4), callbacks=[Preempted()])
    straight = trainer.train()
    resumed = jobs.train(
        jobs.rows().batch(4), tmp_path, resume=tmp_path / "checkpoint-2", gradient_accumulation_steps=2
    )
    assert np.array_equal(resumed["weights"], straight["weights"])


def test_a_callback_that_looks_at_the_loader_takes_no_batch(jobs, tmp_path):
    class Looks(jobs.transformers.TrainerCallback):
        def on_step_end(self, args, state, control, train_dataloader, **keywords):
            assert next(iter(train_dataloader))["number"].tolist() == [0, 1, 2, 3]

    found = jobs.train(jobs.rows().batch(4), tmp_path, callbacks=[Looks()], num_train_epochs=1)
    assert [n for _, _, n in found["seen"]] == list(range(25))


def test_a_checkpoint_that_does_not_fit_is_refused(jobs, tmp_path):
    jobs.train(jobs.rows().batch(4), tmp_path, max_steps=2, **SAVING)
    resume = tmp_path / "checkpoint-2"
    with pytest.raises(fl.CheckpointError, match="another pipeline"):
        jobs.train(jobs.rows().shuffle(seed=0).batch(4), tmp_path, resume=resume)
    (resume / "feedline_state_0.json").write_text("{")
    with pytest.raises(fl.CheckpointError, match="damaged"):
        jobs.train(jobs.rows().batch(4), tmp_path, resume=resume)
    (resume / "feedline_state_0.json").unlink()
    with pytest.raises(fl.CheckpointError, match="ignore_data_skip"):
        jobs.train(jobs.rows().batch(4), tmp_path, resume=resume)
    again = jobs.train(jobs.rows().batch(4), tmp_path, resume=resume, max_steps=3, ignore_data_skip=True)
    assert [n for _, _, n in again["seen"]] == [0, 1, 2, 3]


def test_part_of_an_epoch_and_an_order_that_follows_the_seed(jobs, tmp_path):
    runs = [jobs.train(jobs.rows().shuffle().batch(5), tmp_path, num_train_epochs=1.4, seed=seed) for seed in (1, 1, 2)]
    assert len(runs[0]["seen"]) == 35
    assert runs[0]["seen"] == runs[1]["seen"] != runs[2]["seen"]


def test_it_trains_and_evaluates_as_the_stock_trainer_does(jobs, tmp_path):
    examples = list(jobs.rows(np.float32))
    sizes = {"per_device_train_batch_size": 4, "per_device_eval_batch_size": 4, "gradient_accumulation_steps": 2}
    args = jobs.arguments(tmp_path, train_sampling_strategy="sequential", eval_strategy="steps", eval_steps=3, **sizes)
    histories = []
    for kind, data in (
        (jobs.transformers.Trainer, examples),
        (jobs.Trainer, examples),
        (jobs.Trainer, jobs.rows().batch(4)),
    ):
        trainer = kind(jobs.Classifier(), args, train_dataset=data, eval_dataset=data)
        trainer.train()
        logs = trainer.state.log_history
        histories.append([log[key] for log in logs for key in ("epoch", "eval_loss", "train_loss") if key in log])
    assert histories[0] == histories[1] == pytest.approx(histories[2], rel=1e-5)


def test_metrics_by_batch_are_told_which_is_the_last(jobs, tmp_path):
    calls = []

    def metrics(found, compute_result):
        calls.append((len(found.label_ids), compute_result))
        return {"calls": len(calls)}

    trainer = jobs.Trainer(
        jobs.Classifier(), jobs.arguments(tmp_path, batch_eval_metrics=True), compute_metrics=metrics
    )
    assert trainer.evaluate(jobs.rows().filter(jobs.anything).batch(10))["eval_calls"] == 3
    assert calls == [(10, False), (10, False), (5, True)]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda texts: texts, "datasets of batches"),
        (lambda texts: texts.ragged_batch(2), "is ragged"),
        (lambda texts: texts.padded_batch(2).repeat(), "Set max_steps"),
        (lambda texts: texts.padded_batch(99, drop_remainder=True), "is empty"),
        (lambda texts: texts.map(lambda row: row["labels"]).padded_batch(2), "are dicts"),
        (lambda texts: texts.map(lambda row: {"tokens": row["labels"]}).padded_batch(2), "none of the keys"),
    ],
)
def test_a_dataset_that_cannot_be_trained_on_is_refused(jobs, tmp_path, build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jobs.train(build(jobs.texts()), tmp_path, jobs.language_model())


def tiny(jobs, kind, **changes):
    sizes = {"vocab_size": 16, "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 2, "eos_token_id": 0}
    heads = {"num_attention_heads": 1, "num_key_value_heads": 1}
    config = jobs.transformers.AutoConfig.for_model(kind, **sizes, **heads, **changes)
    return jobs.transformers.AutoModelForCausalLM.from_config(config)


def packed_texts(jobs):
    return jobs.texts().pack(16, bins=4, format="causal_lm").batch(2)


@pytest.mark.parametrize(
    ("kind", "changes", "removes", "message"),
    [
        ("bloom", {}, True, "takes no position_ids"),
        ("bloom", {}, False, "does not keep them apart"),
        ("lfm2", {"layer_types": ["conv", "full_attention"]}, True, "does not keep them apart"),
    ],
)
def test_packed_rows_are_refused_where_examples_would_see_each_other(jobs, tmp_path, kind, changes, removes, message):
    args = jobs.arguments(tmp_path, remove_unused_columns=removes)
    trainer = jobs.Trainer(tiny(jobs, kind, **changes), args, train_dataset=packed_texts(jobs))
    for run in trainer.train, lambda: trainer.evaluate(packed_texts(jobs)):
        with pytest.raises(ValueError, match=message):
            run()
    joined = packed_texts(jobs).map(lambda batch: {key: batch[key] for key in ("input_ids", "labels")})
    assert trainer.evaluate(joined)["eval_loss"] > 0


def test_a_mask_is_refused_on_packed_rows_and_not_on_padded_ones(jobs, tmp_path):
    trainer = jobs.Trainer(jobs.language_model(), jobs.arguments(tmp_path))
    with pytest.raises(ValueError, match="Remove the mask"):
        trainer.evaluate(packed_texts(jobs).map(lambda batch: {**batch, "attention_mask": np.ones((2, 16), int)}))
    padded = {"input_ids": [0, 0, 5, 6], "labels": [-100, -100, 5, 6], "position_ids": [0, 0, 0, 1]}
    assert trainer.evaluate(fl.Dataset.from_tensors({**padded, "attention_mask": [0, 0, 1, 1]}).batch(1))["eval_loss"]


@pytest.mark.parametrize("kind", ["llama", "mixtral"])
def test_trying_packed_rows_leaves_the_model_as_it_was(jobs, tmp_path, caplog, kind):
    model = tiny(jobs, kind, attention_dropout=0.5).to(jobs.torch.bfloat16)
    model.get_input_embeddings().requires_grad_(False)
    model.model.layers[0].eval()
    modes = [each.training for each in model.modules()]
    trainer = jobs.Trainer(model, jobs.arguments(tmp_path), train_dataset=packed_texts(jobs))
    draws = jobs.torch.get_rng_state()
    assert len(list(trainer.get_train_dataloader())) > 1 and "Could not check" not in caplog.text
    assert [each.training for each in model.modules()] == modes and draws.equal(jobs.torch.get_rng_state())
    assert all(parameter.grad is None for parameter in model.parameters())


def test_tokens_may_be_bytes(jobs, tmp_path):
    trainer, losses = jobs.Trainer(jobs.language_model(), jobs.arguments(tmp_path)), set()
    for dtype in np.uint8, np.uint16, np.int64:
        np.arange(16, dtype=dtype).tofile(path := tmp_path / dtype.__name__)
        windows = fl.TokenDataset(path, 4, dtype=dtype).batch(2)
        losses.add(trainer.evaluate(windows.map(lambda ids: {"input_ids": ids, "labels": ids}))["eval_loss"])
    assert len(losses) == 1


def test_a_collator_and_an_endless_evaluation_are_refused(jobs, tmp_path):
    with pytest.raises(ValueError, match="collate_fn"):
        jobs.Trainer(jobs.Classifier(), jobs.arguments(tmp_path), data_collator=list).evaluate(jobs.rows().batch(4))
    with pytest.raises(ValueError, match="no end"):
        jobs.Trainer(jobs.Classifier(), jobs.arguments(tmp_path)).evaluate(jobs.rows().repeat().batch(4))


def test_skip_first_batches_gives_the_rest_as_it_is(jobs):
    loader = fl.Dataset.range(8).map(lambda n: (n, {"twice": 2 * n})).batch(2).to_torch()
    rest = jobs.accelerate.skip_first_batches(loader, 2)
    assert len(rest) == 2
    assert [(type(batch), batch[1]["twice"].tolist()) for batch in rest] == [(tuple, [8, 10]), (tuple, [12, 14])]
    assert not hasattr(loader, "dataset")
    assert jobs.accelerate.Accelerator(cpu=True).prepare_data_loader(loader) is loader
    with pytest.raises(ValueError, match="takes the place"):
        jobs.accelerate.data_loader.prepare_data_loader(loader)


def test_the_stock_trainer_resumes_a_loader_in_the_right_epoch(jobs, tmp_path):
    class Own(jobs.transformers.Trainer):
        def get_train_dataloader(self):
            return (
                jobs.texts()
                .shuffle(seed=0)
                .map(lambda row: {key: np.int64(row[key]) for key in row})
                .padded_batch(5)
                .to_torch()
            )

    losses = []
    for resume in None, str(tmp_path / "checkpoint-7"):
        trainer = Own(jobs.language_model(), jobs.arguments(tmp_path, logging_steps=1, **SAVING))
        trainer.train(resume_from_checkpoint=resume)
        losses.append([log["loss"] for log in trainer.state.log_history if "loss" in log])
    assert len(losses[0]) == 10 and losses[0] == losses[1]


def test_a_stream_that_wraps_a_dealt_dataset_is_not_dealt_again(jobs):
    class Stream(jobs.torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(fl.Dataset.range(8).distribute(0, 2))

    loader = jobs.DataLoader(Stream(), batch_size=2)
    with pytest.raises(ValueError, match="would divide that again"):
        list(jobs.accelerate.data_loader.prepare_data_loader(loader, num_processes=2, process_index=0))


def test_repeats_of_uneven_rounds_do_not_resume_on_other_ranks():
    def build(world_size):
        return fl.Dataset.range(5).distribute(0, world_size, remainder="uneven").repeat(3)

    with iter(build(2)) as numbers:
        next(numbers)
        with pytest.raises(fl.CheckpointError, match="repeat"):
            build(1).iterate(state=numbers.state_dict())
