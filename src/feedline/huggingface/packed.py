"""Refusing packed rows for a model in which their examples would see each other."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import Any

import torch

from feedline.huggingface.steps import Batch

_BOUNDS = "seq_idx", "cu_seq_lens_q"  # Other ways to tell a model where examples begin.
_PROBE = {"input_ids": [1, 2, 3, 4], "position_ids": [0, 1, 0, 1], "attention_mask": [1, 1, 1, 1]}


class PackedRows:
    """Checks that a model keeps the examples of a packed row apart.

    Many models ignore `position_ids`, or carry a state along the row. Models do not declare this, so the check runs the
    model on a small input.
    """

    def __init__(self, model: Any, may_run: bool) -> None:
        """`may_run` is false for a model with sharded weights, which one rank cannot run alone."""
        self._model, self._may_run, self._checked = model, may_run, False

    def check(self, batch: Mapping[str, Any], inputs: Batch) -> None:
        """Raises if packed examples would see each other. `inputs` is the part of `batch` that the model gets."""
        if self._checked or "input_ids" not in inputs or not _relies_on_positions(batch, inputs):
            return
        name = type(self._model).__name__
        if "position_ids" not in inputs:
            raise _refusal(f"{name} takes no position_ids")
        if self._may_run and self._leaks(inputs):
            if "attention_mask" in inputs:
                raise _refusal("they have an attention_mask", "Remove the mask")
            raise _refusal(f"{name} does not keep them apart by position_ids")
        self._checked = True

    def _leaks(self, inputs: Batch) -> bool:
        modes = {module: module.training for module in self._model.modules()}
        try:
            self._model.eval()
            with torch.inference_mode(False), torch.enable_grad(), torch.random.fork_rng([]):
                return _second_depends_on_first(self._model, inputs)
        except Exception as error:  # A model may need more inputs, or have no backward pass.
            logging.getLogger("feedline").warning("Could not check that packed examples stay apart: %r", error)
            return False
        finally:
            for module, training in modes.items():
                module.training = training


def _relies_on_positions(batch: Mapping[str, Any], inputs: Batch) -> bool:
    """Whether a row has several examples, and only `position_ids` tell where they begin."""
    if batch.get("position_ids") is None or any(key in inputs for key in _BOUNDS):
        return False
    positions = torch.as_tensor(batch["position_ids"]).long()
    mask = inputs.get("attention_mask")
    mask = torch.ones_like(positions) if mask is None else torch.as_tensor(mask, device=positions.device)
    if positions.ndim != 2 or mask.shape != positions.shape or (mask > 1).any():
        return False
    return bool(((mask[:, :-2] == 1) & (positions[:, 1:-1] == 0) & (positions[:, 2:] == 1)).any())


def _second_depends_on_first(model: Any, inputs: Batch) -> bool:
    """Whether, in a row of two packed examples, the second one's output depends on the first.

    The gradient between examples that are kept apart is exactly zero, so no tolerance for rounding is needed.
    """
    embedded = []

    def watch(module: Any, arguments: Any, output: Any) -> Any:
        embedded.append(output.detach().requires_grad_())
        return embedded[-1].clone()

    table = model.get_input_embeddings()
    row = {key: torch.tensor([each], device=table.weight.device) for key, each in _PROBE.items() if key in inputs}
    with table.register_forward_hook(watch):
        output = model(**row, **{key: inputs[key] for key in inputs.keys() & {"use_cache"}})
    logits = output["logits"] if isinstance(output, Mapping) else output[0]
    (gradient,) = torch.autograd.grad(logits[0, -1].float().square().sum(), embedded[0])
    return bool((gradient[0, :2].abs() > 0).any())


def _refusal(cause: str, way_out: str = "Use padded_batch() in place of pack()") -> ValueError:
    return ValueError(
        f"The examples of these packed rows would see each other, since {cause}. {way_out}. If they may see each "
        "other, as is usual in pre-training, remove position_ids with map()."
    )
