"""The examples that `pack(format="causal_lm")` takes."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import groupby
from typing import Any

import numpy as np

from feedline.description import tagged
from feedline.elements.chunk import Chunk, Columns, Rows, concatenate
from feedline.elements.labels import IGNORED, INPUT_IDS, LABELS
from feedline.elements.ragged import Indices, Ragged, splits_of
from feedline.elements.spec import ArraySpec
from feedline.elements.structure import is_branch
from feedline.engine.randomness import Draws
from feedline.engine.stage import Probe, Stage
from feedline.stages.packing.rows import sequences_of
from feedline.workers.task import Limit, Progress, Step, apply_at_once

CAUSAL_LM = "causal_lm"
_ATTENTION_MASK = "attention_mask"
_LOSS_MASKS = ("assistant_masks", "completion_mask")  # As chat templates and TRL name them.
_KEYS = (INPUT_IDS, LABELS, _ATTENTION_MASK, *_LOSS_MASKS)


@tagged("causal_examples")
class CausalExamples(Step):
    """Leaves `input_ids` and `labels` as int64. Masks are applied first, since the loss would be wrong without them."""

    def apply(self, chunk: Chunk, numbers: Indices, draws: Draws, limit: Limit | None) -> Progress:
        return apply_at_once(_examples, chunk)

    def spec(self, input: Stage, probe: Probe) -> Any:
        return dict.fromkeys((INPUT_IDS, LABELS), ArraySpec((None,), np.int64, ragged=True))


def _examples(chunk: Chunk) -> Chunk:
    if isinstance(chunk, Columns):
        tree = _known(chunk.tree)
        if not any(leaf.dtype == object for leaf in tree.values()):
            return _masked(sequences_of(Columns(tree, len(chunk))))
    # The sources of a mixture may differ in their keys.
    runs = groupby(map(_known, chunk.rows()), tuple)
    return concatenate([_masked(sequences_of(Rows(list(rows)))) for _, rows in runs])


def _known(element: Any) -> dict[str, Any]:
    if not is_branch(element):
        return {INPUT_IDS: element}
    if not isinstance(element, Mapping) or element.get(INPUT_IDS) is None:
        found = f"the keys {list(element)}" if isinstance(element, Mapping) else "a tuple"
        raise ValueError(f"format={CAUSAL_LM!r} needs a dict with {INPUT_IDS!r}, and got {found}. Map to that first.")
    return {key: element[key] for key in _KEYS if element.get(key) is not None}


def _masked(examples: Columns) -> Columns:
    splits = examples.tree[INPUT_IDS].row_splits
    for key, column in examples.tree.items():
        if not np.array_equal(column.row_splits, splits):
            raise ValueError(f"{key!r} must be as long as {INPUT_IDS!r}. Do not shift the labels: the model does that.")
        if key in (INPUT_IDS, LABELS) and len(column.values) and column.dtype.kind not in "iu":
            raise TypeError(f"{key!r} must hold integers, not {column.dtype}. Tokenize the text first.")
    values = {key: column.values for key, column in examples.tree.items()}
    ids = values[INPUT_IDS].astype(np.int64, copy=False)
    labels = values.get(LABELS, ids).astype(np.int64)
    for key in values.keys() & _LOSS_MASKS:
        labels[values[key] == 0] = IGNORED
    if _ATTENTION_MASK in values and not values[_ATTENTION_MASK].all():
        real = values[_ATTENTION_MASK] != 0
        ids, labels, splits = ids[real], labels[real], splits_of(real)[splits]
    return Columns({INPUT_IDS: Ragged.unchecked(ids, splits), LABELS: Ragged.unchecked(labels, splits)}, len(examples))
