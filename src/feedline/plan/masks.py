"""The mask of `remainder="pad"`: what it must cover, and whether a pipeline loses it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from feedline.elements.structure import leaves
from feedline.engine.stage import Stage

_BATCHING = {"batch", "padded_batch", "ragged_batch", "rebatch", "batch_by_tokens", "bucket_by_sequence_length"}


def gives_batches(stage: Stage) -> bool:
    if stage.origin.kind in _BATCHING:
        return True
    splits = stage.flattens or stage.origin.kind in ("unbatch", "pack")
    return not splits and bool(stage.inputs) and all(map(gives_batches, stage.inputs))


def require_mask(root: Stage, batch: Any) -> None:
    """Raises if padding would count as data. A function that names the mask may have turned it into weights."""
    keys = [dealing.mask_key for _, dealing in root.dealings() if dealing.remainder == "pad"]
    if not keys or _has(batch, keys[-1]) or any("bool" in str(getattr(leaf, "dtype", "")) for leaf in leaves(batch)):
        return
    from feedline.functions.analysis import Analysis, strings_in

    later = (stage for stage in root.walk() if stage.dealings())
    for analysis in (Analysis(function.current()) for stage in later for function in stage.functions):
        arguments = (name for function, _ in analysis.reach.calls for name in function.__code__.co_varnames)
        if keys[-1] in (*arguments, *strings_in(analysis)) or not analysis.reach.names.isdisjoint({"items", "values"}):
            return
    raise ValueError(
        f'remainder="pad" marks its padding under "{keys[-1]}", but the batches have lost that key, so the padding '
        'would count as data. Return the mask from every map after distribute(), or pass remainder="uneven".'
    )


def _has(node: Any, key: Any) -> bool:
    if isinstance(node, Mapping):
        return key in node or any(_has(child, key) for child in node.values())
    return isinstance(node, (tuple, list)) and any(_has(child, key) for child in node)
