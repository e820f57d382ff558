"""The distributions."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from feedline.engine.keys import mix
from feedline.functions import keyed
from feedline.functions.keyed import drawing
from feedline.tf._core import Array, array, as_dtype, op
from feedline.tf._ops.common import floats_of, ints
from feedline.tf._ops.draws import below, fraction, fresh_key, generator, stateless_key


def set_seed(seed: int | None) -> None:
    """Sets the program's seed, which all later draws follow. In a dataset's function it has no effect."""
    if keyed.thread.element is None:
        keyed.set_seed(None if seed is None else operator.index(seed))


def _uniform(key: int, shape: Any, minval: Any, maxval: Any, dtype: Any) -> Any:
    target, lengths = as_dtype(dtype).dtype, ints(shape)
    if target.kind == "f":
        low, high = array(minval, target), array(1 if maxval is None else maxval, target)
        fractions = generator(key).random(lengths) if lengths else fraction(key)
        steps = 2.0 ** np.finfo(target).nmant  # Rounding to the nearest could give 1.
        return np.asarray(fractions * steps // 1 / steps, target) * (high - low) + low
    if minval is None and maxval is None:
        return generator(key).integers(np.iinfo(target).min, np.iinfo(target).max, lengths, target, endpoint=True)
    if maxval is None or (first := operator.index(minval)) >= (end := operator.index(maxval)):
        raise ValueError(f"Random integers need a maxval above minval, not {minval} and {maxval}.")
    return (
        generator(key).integers(first, end, lengths, target)
        if lengths
        else target.type(first + below(key, end - first))
    )


def _normal(key: int, shape: Any, mean: Any, stddev: Any, dtype: Any, limit: float = np.inf) -> Any:
    source = generator(key)
    values = source.standard_normal(ints(shape))
    while limit < np.inf and (far := np.abs(values) >= limit).any():
        values[far] = source.standard_normal(far.sum())
    return values.astype(as_dtype(dtype).dtype) * array(stddev, dtype) + array(mean, dtype)


def _shuffle(key: int, value: Any) -> Array:
    values = array(value)
    return values[generator(key).permutation(len(values))] if values.ndim else values


def _categorical(key: int, logits: Any, num_samples: Any, dtype: Any) -> Array:
    scores = floats_of(logits).astype(np.float64)
    if scores.ndim != 2:
        raise ValueError(f"logits is batch x classes, not of shape {scores.shape}.")
    totals = np.exp(scores - scores.max(1, keepdims=True)).cumsum(1)
    points = generator(key).random((len(scores), int(num_samples))) * totals[:, -1:]
    chosen = [np.searchsorted(row, wanted, "right") for row, wanted in zip(totals, points)]
    return np.array(chosen, as_dtype(dtype or "int64").dtype).reshape(points.shape)


@drawing
@op
def uniform(shape: Any, minval: Any = 0, maxval: Any = None, dtype: Any = "float32", seed: Any = None) -> Any:
    return _uniform(fresh_key(seed), shape, minval, maxval, dtype)


@drawing
@op
def normal(shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = "float32", seed: Any = None) -> Any:
    return _normal(fresh_key(seed), shape, mean, stddev, dtype)


@drawing
@op
def truncated_normal(shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = "float32", seed: Any = None) -> Any:
    return _normal(fresh_key(seed), shape, mean, stddev, dtype, 2)


@drawing
@op
def categorical(logits: Any, num_samples: Any, dtype: Any = None, seed: Any = None) -> Array:
    return _categorical(fresh_key(seed), logits, num_samples, dtype)


@drawing
@op
def shuffle(value: Any, seed: Any = None) -> Array:
    return _shuffle(fresh_key(seed), value)


@drawing
@op
def gamma(shape: Any, alpha: Any, beta: Any = None, dtype: Any = "float32", seed: Any = None) -> Any:
    """Draws from a gamma distribution with shape `alpha` and rate `beta`.

    A draw is never 0, so the ratio of two draws, as MixUp takes it, is always a number.
    """
    shapes, rates = np.broadcast_arrays(array(alpha, dtype), array(1 if beta is None else beta, dtype))
    values = generator(fresh_key(seed)).standard_gamma(shapes, (*ints(shape), *shapes.shape)) / rates
    return np.maximum(values, np.finfo(rates.dtype).tiny).astype(rates.dtype)


@drawing
@op
def poisson(shape: Any, lam: Any, dtype: Any = "float32", seed: Any = None) -> Array:
    rates = array(lam)
    return np.asarray(generator(fresh_key(seed)).poisson(rates, (*ints(shape), *rates.shape)), as_dtype(dtype).dtype)


@op
def stateless_uniform(
    shape: Any, seed: Any, minval: Any = 0, maxval: Any = None, dtype: Any = "float32", alg: Any = None
) -> Any:
    return _uniform(stateless_key(seed), shape, minval, maxval, dtype)


@op
def stateless_normal(
    shape: Any, seed: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = "float32", alg: Any = None
) -> Any:
    return _normal(stateless_key(seed), shape, mean, stddev, dtype)


@op
def stateless_truncated_normal(
    shape: Any, seed: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = "float32", alg: Any = None
) -> Any:
    return _normal(stateless_key(seed), shape, mean, stddev, dtype, 2)


@op
def stateless_categorical(logits: Any, num_samples: Any, seed: Any, dtype: Any = "int64") -> Array:
    return _categorical(stateless_key(seed), logits, num_samples, dtype)


@op
def split(seed: Any, num: Any = 2, alg: Any = None) -> Any:
    """Splits a stateless seed into `num` new seeds, one in each row of the result."""
    return _uniform(mix(stateless_key(seed), 0), (num, 2), None, None, array(seed).dtype)


@op
def fold_in(seed: Any, data: Any, alg: Any = None) -> Any:
    return _uniform(mix(stateless_key(seed), 1, int(data)), (2,), None, None, array(data).dtype)


@op
def stateless_shuffle(value: Any, seed: Any, alg: Any = None) -> Array:
    return _shuffle(stateless_key(seed), value)
