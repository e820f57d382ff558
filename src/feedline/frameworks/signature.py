"""A signature that every element is sure to fit, for a framework that fails on one that does not."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from feedline.elements.spec import ArraySpec, spec_of
from feedline.elements.structure import map_leaves
from feedline.engine.stage import Probe, Stage, Transparent, declared_spec

if TYPE_CHECKING:
    from feedline.dataset import Dataset


class _Certain(Transparent):
    """Wraps a stage, and always declares a spec for it, so that the next stage need not guess one."""

    first: Callable[[Stage], Any]

    @property
    def fixed_size(self) -> int | None:
        """The input's fixed group size, which the collating step needs for the batch axis."""
        return getattr(self.input, "fixed_size", None)

    def spec(self, probe: Probe) -> Any:
        return _certain(self.input, self.first)


def _certain(stage: Stage, first: Probe) -> Any:
    declared = declared_spec(stage.with_inputs(tuple(_Certain(input.origin, input, first) for input in stage.inputs)))
    return map_leaves(_with_free_axes, spec_of(first(stage))) if declared is None else declared


def _with_free_axes(leaf: ArraySpec) -> ArraySpec:
    return ArraySpec(leaf.shape and [None] * len(leaf.shape), leaf.dtype, leaf.ragged)


def certain_spec(dataset: Dataset) -> Any:
    """`element_spec`, with `None` for each axis whose size is known only from the first element."""
    return _certain(dataset._stage, lambda stage: dataset._wrap(stage).peek())
