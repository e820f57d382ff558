"""What a contestant is, and how its rate is measured."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

import numpy as np

from benchmarks import usage

SHORTEST_RUN = 2.0
TRIAL_SECONDS = 0.5

# By workload and library. Each function sets up, and returns what to call for one round's `Sample`.
CONTESTANTS: dict[tuple[str, str], Callable[[], Callable[[], "Sample"]]] = {}


def contestant(workload, library, **arguments):
    def register(set_up):
        CONTESTANTS[workload, library] = lambda: set_up(**arguments)
        return set_up

    return register


@dataclass
class Sample:
    """One round of one contestant. `value` is elements a second unless its row says otherwise."""

    value: float
    cpu_seconds: float
    form: str = ""
    peak_megabytes: float = field(default_factory=usage.peak_megabytes)
    figures: dict[str, float] = field(default_factory=dict)  # For a round that fills several rows.


def metered(measure):
    """Makes a round of a function that returns one figure."""

    def play():
        cpu = usage.cpu_seconds()
        return Sample(measure(), usage.cpu_seconds() - cpu)

    return play


def require(condition, complaint):
    if not condition:
        raise RuntimeError(complaint)


def require_each_once(batches_of_ids, count):
    """It keeps a byte an element, so that the check does not count towards a contestant's memory."""
    seen, total = np.zeros(count, bool), 0
    for ids in map(np.asarray, batches_of_ids):
        require(ids.min() >= 0, f"Got element {ids.min()}.")
        seen[ids] = True
        total += len(ids)
    require(total == count and seen.all(), f"Got {total} elements, not each of {count} once.")


def fastest(forms, rate_of):
    """The name of the best form, by short trials. Each is tried twice, so that one disturbance does not decide."""
    names = list(forms)
    if len(names) == 1:
        return names[0]
    trials = [(rate_of(forms[name]), name) for name in names]
    trials += [(rate_of(forms[name]), name) for _, name in sorted(trials, reverse=True)[:3]]
    return max(trials)[1]


def epochs_of(epoch):
    """A form for a library with no `repeat`: `epoch()` gives an iterable of one epoch's batches."""
    return lambda epochs: (batch for _ in range(epochs) for batch in epoch())


class Race:
    """Times a pipeline of `count` elements.

    `forms` names the ways to write it, each a function from a number of epochs to an iterable of batches.
    `ids(batch)` has a row for each element, which starts with that element's number.
    """

    def __init__(self, count: int, ids: Callable[[Any], Any], forms: dict[str, Callable[[int], Iterable[Any]]]):
        self._count, self._ids = count, ids
        self._name = fastest(forms, self._trial)
        self._form = forms[self._name]
        start = perf_counter()
        seen = (np.asarray(rows).reshape(len(rows), -1)[:, 0].astype(int) for rows in map(ids, self._form(1)))
        require_each_once(seen, count)
        self._epochs = math.ceil(SHORTEST_RUN / (perf_counter() - start))

    def _trial(self, form):
        batches = iter(form(1000))
        next(batches)
        delivered, start = 0, perf_counter()
        while (seconds := perf_counter() - start) < TRIAL_SECONDS:
            delivered += len(self._ids(next(batches)))
        return delivered / seconds

    def __call__(self):
        while True:
            seconds, sample = self._run()
            if seconds >= SHORTEST_RUN:
                return sample
            self._epochs = math.ceil(1.15 * self._epochs * SHORTEST_RUN / seconds)

    def _run(self):
        pipeline, ids = self._form(self._epochs), self._ids
        missing = expected = self._epochs * self._count
        cpu, start = usage.cpu_seconds(), perf_counter()
        batches = iter(pipeline)
        for batch in batches:
            missing -= len(ids(batch))
            if missing <= 0:
                break
        # The clock stops at the last batch: some libraries sleep when an iterator ends.
        seconds = perf_counter() - start
        sample = Sample(expected / seconds, (usage.cpu_seconds() - cpu) / self._epochs, self._name)
        missing -= sum(len(ids(batch)) for batch in batches)
        require(not missing, f"Got {expected - missing} elements, not {expected}.")
        return seconds, sample


def race_feedline(count, ids, dataset):
    return Race(count, ids, {"": lambda epochs: dataset.repeat(epochs).prefetch()})


def race_tensorflow(count, ids, datasets):
    """Each of the named `datasets` enters with autotuning on and off."""
    import tensorflow as tf

    def form(dataset, autotune):
        options = tf.data.Options()
        options.autotune.enabled = autotune
        return lambda epochs: dataset.repeat(epochs).prefetch(tf.data.AUTOTUNE).with_options(options)

    forms = {
        f"{name}, autotuning {word}".lstrip(", "): form(dataset, autotune)
        for name, dataset in datasets.items()
        for word, autotune in (("on", True), ("off", False))
    }
    return Race(count, ids, forms)
