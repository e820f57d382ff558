"""Detects the caches in which version 1 may have padded `labels` with a real token. Their keys do not show it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from feedline.elements.labels import INPUT_IDS, LABELS, label_paths
from feedline.elements.structure import is_branch
from feedline.engine.stage import Stage
from feedline.functions.analysis import Analysis, strings_in
from feedline.persist.segments.folder import SegmentFolder

_METHODS = frozenset({"pack", "padded_batch", "bucket_by_sequence_length", "batch_by_tokens"})


def may_hold_padded_labels(input: Stage, entry: str) -> bool:
    """Whether the pipeline pads, and `input_ids` and `labels` both appear in its stored data or its functions.

    None of the user's functions is called.
    """
    stages = list(input.walk())
    analyses = [Analysis(function.current()) for stage in stages for function in stage.functions]
    both = dict.fromkeys((INPUT_IDS, LABELS))
    pads = any(
        label_paths(both, given)
        for stage in stages
        if stage.origin.kind in _METHODS
        for given in _padding_values(stage)
    )
    if not (pads or any(_METHODS.intersection(analysis.reach.names) for analysis in analyses)):
        return False
    named = {text for analysis in analyses for text in strings_in(analysis) if isinstance(text, str)}
    return both.keys() <= named.union(_keys(_first_element(entry)))


def _padding_values(stage: Stage) -> Iterator[Any]:
    for part in stage, *(getattr(step, "style", None) for step in getattr(stage, "steps", ())):
        yield from (getattr(part, name) for name in ("pad_value", "values") if hasattr(part, name))


def _first_element(entry: str) -> Any:
    folder = SegmentFolder(entry)
    try:
        if (manifest := folder.read_manifest()) and (extents := folder.extents(manifest.run)):
            return folder.open(manifest.run, extents[0]).read(0, 1).rows()[0]
    except OSError:  # A damaged entry might hold either key.
        return dict.fromkeys((INPUT_IDS, LABELS))
    return None


def _keys(tree: Any) -> Iterator[Any]:
    if isinstance(tree, Mapping):
        yield from tree
    if is_branch(tree):
        for child in tree.values() if isinstance(tree, Mapping) else tree:
            yield from _keys(child)
