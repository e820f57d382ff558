"""JAX on packed text: a small model learns to predict the next byte of the reference manual that Python ships."""

from pydoc_data.topics import topics

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import feedline as fl

LENGTH, CONTEXT, WIDTH = 128, 4, 64

paragraphs = sorted({" ".join(paragraph.split()) for text in topics.values() for paragraph in text.split("\n\n")})
train, test = fl.Dataset.from_sequence(paragraphs).split([0.9, 0.1])


def packed(texts):
    rows = texts.map(lambda text: {"tokens": np.frombuffer(text.encode(), np.uint8).astype(np.int32)})
    by_row = NamedSharding(Mesh(jax.devices(), "data"), PartitionSpec("data"))
    return rows.pack(LENGTH, split=True).batch(16, drop_remainder=True).to_jax(by_row)


def score(weights, batch):
    """The mean loss and accuracy. A byte sees only those before it in its own paragraph, and padding does not count."""
    tokens, segments = batch["tokens"], batch["tokens_segment_ids"]
    hidden = 0
    for back in range(1, CONTEXT + 1):
        visible = (jnp.roll(segments, back, 1) == segments) & (jnp.arange(LENGTH) >= back)
        hidden += weights["bytes"][back - 1, jnp.roll(tokens, back, 1)] * visible[..., None]
    logits = jax.nn.log_softmax(jax.nn.relu(hidden) @ weights["output"])
    losses = -jnp.take_along_axis(logits, tokens[..., None], -1)[..., 0]
    return losses.mean(where=segments > 0), (logits.argmax(-1) == tokens).mean(where=segments > 0)


@jax.jit
def step(weights, batch):
    gradients, _ = jax.grad(score, has_aux=True)(weights, batch)
    return jax.tree.map(lambda weight, gradient: weight - 3 * gradient, weights, gradients)


rng = np.random.default_rng(0)
weights = {"bytes": rng.normal(0, 0.3, (CONTEXT, 256, WIDTH)), "output": np.zeros((WIDTH, 256))}
loader = packed(train.shuffle(seed=0))
for _ in range(2):
    for batch in loader:
        weights = step(weights, batch)
loss, accuracy = np.mean([jax.jit(score)(weights, batch) for batch in packed(test)], 0)
print(f"bits per byte: {loss / np.log(2):.2f}")
print(f"accuracy: {accuracy:.3f}")
