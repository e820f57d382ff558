"""Lightning's Trainer and Fabric in one process. `test_killed_fit.py` has two ranks."""

from itertools import islice

import pytest

import feedline as fl

pytestmark = [pytest.mark.interop, pytest.mark.filterwarnings("ignore")]

each_length = pytest.mark.parametrize("sized", [True, False], ids=["sized", "unsized"])


def dataset(sized=True, size=6, seed=0):
    numbers = fl.Dataset.range(size).shuffle(seed=seed)
    return (numbers if sized else numbers.filter(lambda x: True)).batch(2)


def passes(count, **options):
    return [batch.tolist() for epoch in range(count) for batch in dataset(**options).iterate(epoch=epoch)]


def recorder(make_loader=None):
    import lightning
    import torch

    class Recorder(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.seen, self.evaluated = torch.nn.Parameter(torch.ones(())), [], []
            self.indices = []

        def train_dataloader(self):
            return make_loader()

        def training_step(self, batch, index):
            self.indices.append(index)
            self.seen.append([part.tolist() for part in batch])
            return self.weight * 0

        def validation_step(self, batch, index, dataloader_idx=0):
            self.evaluated.append((dataloader_idx, batch.tolist()))

        test_step = validation_step

        def predict_step(self, batch):
            return batch.tolist()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    return Recorder()


def trainer(**options):
    import lightning

    quiet = dict.fromkeys(["logger", "enable_progress_bar", "enable_model_summary", "enable_checkpointing"], False)
    return lightning.Trainer(accelerator="cpu", **quiet, **options)


def saver(folder, *hooks):
    """Saves in each of these hooks, under the number of steps that were finished by then."""
    from lightning.pytorch.callbacks import LambdaCallback

    folder.mkdir(exist_ok=True)

    def saving(hook):
        def save(trainer, *_):
            if not trainer.sanity_checking:
                trainer.save_checkpoint(folder / f"{trainer.global_step}-{hook}")

        return save

    return LambdaCallback(**{hook: saving(hook) for hook in hooks})


def saved_in(folder):
    found = [(int(path.name.split("-")[0]), path) for path in sorted(folder.iterdir())]
    assert found
    return found


def fit(make_loader, checkpoint=None, validates=False, **options):
    model, validation = recorder(make_loader), dataset(size=2).to_torch() if validates else None
    trainer(**options).fit(model, val_dataloaders=validation, ckpt_path=checkpoint)
    return model.seen


@each_length
def test_validation_test_and_predict_see_every_batch(sized):
    def loaders():
        return [dataset(sized).to_torch(), dataset(sized, 2).to_torch()]

    def whole(epoch, most=None):
        ones = (dataset(size=size).iterate(epoch=epoch) for size in (6, 2))
        return [(number, batch.tolist()) for number, one in enumerate(ones) for batch in islice(one, most)]

    model = recorder(dataset(sized).to_torch)
    trainer(max_epochs=2, val_check_interval=1).fit(model, val_dataloaders=loaders())
    assert model.seen == passes(2) and model.evaluated == whole(0, 2) + 3 * whole(0) + 3 * whole(1)
    for method in "validate", "test":
        getattr(trainer(), method)(model := recorder(), loaders(), verbose=False)
        assert model.evaluated == whole(0)
    assert trainer().predict(model, dataset(sized).to_torch()) == passes(1)


@each_length
@pytest.mark.parametrize(
    "options",
    [
        {"max_epochs": 3},
        {"max_epochs": 3, "validates": True, "reload_dataloaders_every_n_epochs": 1},
        {"max_steps": 9, "reload_dataloaders_every_n_epochs": 1},
        {"max_steps": 9, "validates": True, "val_check_interval": 2},
    ],
    ids=["epochs", "epochs-validated-reloaded", "steps-reloaded", "steps-validated"],
)
def test_each_checkpoint_resumes_at_the_next_batch(tmp_path, sized, options):
    def make_loader():
        return dataset(sized).to_torch()

    hooks = "on_train_batch_start", "on_train_batch_end", "on_validation_end", "on_train_epoch_end"
    assert fit(make_loader, callbacks=saver(tmp_path, *hooks), **options) == passes(3)
    for step, path in saved_in(tmp_path):
        if step in (3, 5):
            assert fit(make_loader, path, **options) == passes(3)[step:], path.name


@each_length
def test_a_run_that_is_resumed_at_every_checkpoint_is_the_unbroken_one(tmp_path, sized):
    """Each stops at `max_steps`, which Lightning counts as the end of an epoch."""
    seen, path = [], None
    for steps in 2, 3, 5, 6, 12:
        callback = saver(tmp_path, "on_train_epoch_end")
        seen += fit(dataset(sized).to_torch, path, max_steps=steps, callbacks=callback)
        path = tmp_path / f"{steps}-on_train_epoch_end"
    assert seen == passes(4)


@each_length
def test_the_epoch_after_a_checkpoint_from_the_last_step_counts_from_zero(tmp_path, sized):
    fit(dataset(sized).to_torch, max_epochs=1, callbacks=saver(tmp_path, "on_train_batch_end"))
    trainer(max_epochs=2).fit(model := recorder(dataset(sized).to_torch), ckpt_path=tmp_path / "3-on_train_batch_end")
    assert (model.seen, model.indices) == (passes(2)[3:], [0, 1, 2])


@pytest.mark.parametrize("before, after", [(2, 4), (4, 2), (3, 4)])
def test_a_resume_with_another_batch_size_finishes_each_epoch(tmp_path, before, after):
    """The loader's length changes, as it does on another number of ranks."""

    def rows():
        return fl.Dataset.range(12).shuffle(seed=0)

    hooks = "on_train_batch_start", "on_train_batch_end", "on_train_epoch_end"
    fit(rows().batch(before).to_torch, max_epochs=1, callbacks=saver(tmp_path, *hooks))
    whole = [int(x) for epoch in range(2) for x in rows().iterate(epoch=epoch)]
    for step, path in saved_in(tmp_path):
        seen = fit(rows().batch(after).to_torch, path, max_epochs=2, validates=True)
        assert [x for batch in seen for x in batch] == whole[step * before :], path.name


def test_a_longer_run_goes_on_with_an_endless_stream(tmp_path):
    make_loader = dataset().repeat().to_torch
    head = fit(make_loader, max_steps=4, callbacks=saver(tmp_path, "on_train_epoch_end"))
    tail = fit(make_loader, tmp_path / "4-on_train_epoch_end", max_steps=8)
    assert head + tail == [batch.tolist() for batch in dataset().repeat().take(8)]


@each_length
def test_an_epochs_end_restores_drawn_seeds_and_allows_other_data(tmp_path, sized):
    def make_loader():
        return dataset(sized, seed=None).to_torch()

    whole = fit(make_loader, max_epochs=3, callbacks=saver(tmp_path, "on_train_epoch_end"))
    assert fit(make_loader, tmp_path / "3-on_train_epoch_end", max_epochs=3) == whole[3:]
    other = fit(dataset(sized, 8).to_torch, tmp_path / "3-on_train_epoch_end", max_epochs=2)
    assert other == passes(2, size=8)[4:]


def test_a_short_loader_that_is_cycled_resumes_too(tmp_path):
    def make_loaders():
        return [dataset(size=4, seed=1).to_torch(), dataset(size=10).to_torch()]

    whole = fit(make_loaders, max_epochs=2, callbacks=saver(tmp_path, "on_train_batch_end"))
    for step, path in saved_in(tmp_path):
        if step in (2, 3, 5):
            assert fit(make_loaders, path, max_epochs=2) == whole[step:], step


@each_length
def test_overfitting_repeats_the_same_batches(sized):
    assert fit(dataset(sized).to_torch, max_epochs=3, overfit_batches=2) == 3 * passes(1)[:2]


@each_length
def test_fabric_sets_up_saves_and_resumes_a_loader(tmp_path, sized):
    import lightning
    import torch

    fabric = lightning.Fabric(accelerator="cpu")
    loader, seen = fabric.setup_dataloaders(dataset(sized).to_torch()), []
    for _ in range(3):
        for batch in loader:
            seen.append(batch.tolist())
            if len(seen) == 4:
                fabric.save(tmp_path / "saved", {"loader": loader})
    resumed = fabric.setup_dataloaders(plain := dataset(sized).to_torch())
    fabric.load(tmp_path / "saved", {"loader": resumed})
    assert seen == passes(3) == seen[:4] + [batch.tolist() for _ in range(2) for batch in resumed]
    assert not isinstance(plain, torch.utils.data.DataLoader)
    plain.sampler.set_epoch(0)
    assert [batch.tolist() for batch in resumed] == passes(1)
