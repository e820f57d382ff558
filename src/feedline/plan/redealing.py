"""Detects another library that splits a dataset among ranks. After feedline's own split, most data would be lost."""

from __future__ import annotations

import sys
from traceback import walk_stack
from types import FrameType

from feedline.engine.stage import Stage

_ACCELERATE = "IterableDatasetShard", "BatchSamplerShard", "DataLoaderDispatcher"


def _ranks_of(frame: FrameType) -> int:
    """The number of ranks among which this frame's code splits its data.

    The stack is inspected because these libraries tell a dataset nothing.
    """
    module, owner = frame.f_globals.get("__name__"), frame.f_code.co_qualname.partition(".")[0]
    if module == "accelerate.data_loader" and owner in _ACCELERATE:
        dealer = frame.f_locals.get("self")
        return getattr(getattr(dealer, "state", dealer), "num_processes", 1)
    if module == "torch.utils.data.distributed" and owner == "DistributedSampler":
        return getattr(frame.f_locals.get("self"), "num_replicas", 1)
    return 1


def outer_dealer() -> str | None:
    """The name of the class that is reading this dataset to split it among several ranks, or `None`."""
    frames = walk_stack(sys._getframe()) if "torch" in sys.modules else ()
    return next((frame.f_code.co_qualname.partition(".")[0] for frame, _ in frames if _ranks_of(frame) > 1), None)


def refuse_second_dealing(root: Stage) -> None:
    stage = next((stage for stage in root.walk() if stage.keeps_one_in > 1), None)
    if stage and (dealer := outer_dealer()):
        name = f"accelerate's {dealer}" if dealer in _ACCELERATE else f"torch's {dealer}"
        raise ValueError(
            f"{stage.origin} gives this rank its own part, and {name} would divide that again, so that most of the "
            "data would be lost. With transformers, give the batched dataset to feedline.huggingface.Trainer. In a "
            "loop of your own, iterate batch(size).to_torch() itself, with no DataLoader around it."
        )
