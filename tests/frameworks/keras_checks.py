"""Run by test_keras.py, in a process for each backend, since Keras fixes its backend on import."""

import warnings

import keras
import numpy as np
import pytest

import feedline as fl

pytestmark = pytest.mark.filterwarnings("error:Your input ran out of data")
BACKEND = keras.backend.backend()


class Recorder(keras.Model):
    """Each step reports the first input of its batch. The layer has Keras read a batch to build the model."""

    def __init__(self, **options):
        super().__init__()
        self.dense = keras.layers.Dense(1)
        self.compile("sgd", "mse", **options)

    def call(self, x):
        return self.dense(x)

    def compute_metrics(self, x, *others, **options):
        return {"first": x[0, 0]}

    def epochs(self, loader, count, after_step=lambda: None, callbacks=(), **options):
        seen = []
        record = keras.callbacks.LambdaCallback(
            on_epoch_begin=lambda *_: seen.append([]),
            on_train_batch_end=lambda _, logs: (seen[-1].append(int(logs["first"])), after_step()),
        )
        self.fit(loader, epochs=count, callbacks=[record, *callbacks], **options)
        return seen


def sized():
    return fl.Dataset.range(5).shuffle(seed=0).map(lambda n: (np.float32([n]), np.float32([0]))).batch(1)


def unsized():
    """Its passes differ in length."""
    return sized().random_map(lambda x, y, rng: (x, y, rng.random()), seed=SEED).filter(lambda *e: e[2] < 0.5).map(pair)


SEED = 0


def pair(x, y, _):
    return x, y


def passes(ds, count):
    return [[int(x[0, 0]) for x, _ in ds.iterate(epoch=epoch)] for epoch in range(count)]


@pytest.mark.parametrize("dataset", [sized, unsized])
def test_each_epoch_is_the_whole_of_the_next_pass(dataset):
    model, loader = Recorder(), dataset().to_keras()
    expected = passes(dataset(), 5)
    assert dataset is sized or len(expected[0]) + 1 < max(map(len, expected[:4]))
    assert model.epochs(loader, 4, validation_data=dataset().to_keras()) + model.epochs(loader, 1) == expected


def test_steps_per_epoch_cuts_an_endless_dataset():
    seen = Recorder().epochs(sized().repeat().to_keras(), 2, steps_per_epoch=3)
    assert seen[0] + seen[1] == passes(sized().repeat().take(6), 1)[0]


def test_initial_epoch_goes_on_as_an_unbroken_run():
    model, filtered = Recorder(), lambda: sized().filter(lambda *_: True)
    cases = [(lambda: sized().repeat(), 3), (sized, 2), (sized, None), (unsized, None), (filtered, 2)]
    for dataset, steps in cases[: 2 if BACKEND == "tensorflow" else None]:  # It traces anew for each.
        with warnings.catch_warnings(action="ignore"):  # An epoch that meets the end of a pass is cut short.
            whole = model.epochs(dataset().to_keras(), 7, steps_per_epoch=steps)
            assert model.epochs(dataset().to_keras(), 7, steps_per_epoch=steps, initial_epoch=4) == whole[4:]


def test_backup_and_restore_chooses_the_pass(tmp_path):
    model = Recorder()
    model(np.zeros((1, 1), np.float32))

    def fit(count):
        backup = keras.callbacks.BackupAndRestore(str(tmp_path), delete_checkpoint=False)
        return model.epochs(sized().to_keras(), count, callbacks=[backup])

    assert fit(2) + fit(3) == passes(sized(), 3)


def check_resuming(dataset):
    model, loader, states = Recorder(), dataset().to_keras(), []
    first, second = model.epochs(loader, 2, lambda: states.append(loader.state_dict()))
    for done, expected in (len(first) + 1, second[1:]), (len(first), second):
        resumed = dataset().to_keras()
        resumed.load_state_dict(states[done - 1])
        model = Recorder() if expected != second else model
        epoch = states[done - 1]["epoch"]
        assert model.epochs(resumed, epoch + 1, initial_epoch=epoch) == [expected]


def test_a_state_counts_the_steps_taken():
    check_resuming(sized)


@pytest.mark.parametrize(
    "dataset, hook", [(sized, "on_train_batch_end"), (sized, "on_epoch_end"), (unsized, "on_epoch_end")]
)
def test_a_state_from_an_epochs_end_adds_no_epoch(dataset, hook):
    model, loader, states = Recorder(), dataset().to_keras(), []
    save = keras.callbacks.LambdaCallback(**{hook: lambda _, logs: states.append(loader.state_dict())})
    model.epochs(loader, 1, callbacks=[save])
    (resumed := dataset().to_keras()).load_state_dict(states[-1])
    assert model.epochs(resumed, 2, initial_epoch=states[-1]["epoch"]) == passes(dataset(), 2)[1:]


@pytest.mark.skipif(BACKEND != "jax", reason="Only this backend reads ahead")
@pytest.mark.parametrize("steps", [1, 2])
def test_a_state_leaves_out_what_jax_reads_ahead_on_an_accelerator(monkeypatch, steps):
    from keras.src.backend.jax import trainer

    class OnAccelerator:
        def __getattr__(self, name):
            return (lambda: "gpu") if name == "default_backend" else getattr(jax, name)

    jax = trainer.jax
    monkeypatch.setattr(trainer, "jax", OnAccelerator())
    model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1)])
    model.compile("sgd", "mse", steps_per_execution=steps)
    loader, states = sized().to_keras(), []
    save = keras.callbacks.LambdaCallback(on_train_batch_end=lambda _, logs: states.append(loader.state_dict()))
    model.fit(loader, callbacks=[save])
    places = [(state["epoch"], state["iterator"]["position"][0]) for state in states]
    assert places == [*((0, done) for done in range(steps, 5, steps)), (1, 0)]


@pytest.mark.parametrize("steps", [1] if BACKEND == "torch" else [1, 2])
def test_evaluate_and_predict_with_shapes_that_vary_late(steps):
    rows = fl.Dataset.range(9).map(lambda n: np.full(1 + n // 8, n, np.float32)).filter(lambda row: True).batch(2)
    # On JAX, Keras builds a model with no Input for the wrong rank if an execution has several steps.
    model = keras.Sequential(
        [keras.Input([None]), keras.layers.Lambda(lambda x: keras.ops.sum(x, axis=1, keepdims=True))]
    )
    model.compile(loss="mae", steps_per_execution=steps)
    sums = [0, 1, 2, 3, 4, 5, 6, 7, 16]
    assert model.predict(rows.to_keras())[:, 0].tolist() == sums
    assert model.evaluate(rows.map(lambda x: (x, x[:, :1] * 0)).to_keras()) == pytest.approx(np.mean(sums))


def test_a_model_is_built_from_the_first_batch_of_predict():
    model, loader = keras.Sequential([keras.layers.Dense(1, kernel_initializer="ones")]), sized().to_keras()
    assert [model.predict(loader)[:, 0].tolist() for _ in range(2)] == passes(sized(), 2)


def test_arguments_that_keras_would_ignore_are_refused():
    with pytest.raises(ValueError, match="Keras ignores class_weight"):
        Recorder().fit(sized().to_keras(), class_weight={0: 2.0})


def test_ragged_batches_and_text():
    words = fl.Dataset.from_generator(lambda: [["b"], ["a", "b"]])
    if BACKEND == "tensorflow":
        lookup = keras.Sequential([keras.layers.StringLookup(vocabulary=["a", "b"], output_mode="count")])
        assert lookup.predict(words.ragged_batch(2).to_keras()).tolist() == [[0, 0, 1], [0, 1, 1]]
    else:
        with pytest.raises(TypeError, match="padded_batch"):
            Recorder().predict(words.ragged_batch(2).to_keras())
