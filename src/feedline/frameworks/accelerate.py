"""What accelerate and transformers' own `Trainer` need of a loader. Neither is imported here."""

from __future__ import annotations

import sys
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

from feedline.frameworks.loader import Loader, Route, calling_frame
from feedline.plan.mistakes import require_seeds
from feedline.plan.redealing import outer_dealer, refuse_second_dealing


class AcceleratedLoader(Loader):
    def __iter__(self) -> Generator[Any, None, None]:
        # The Trainer sets the epoch on what `skip_first_batches` returned, which does not pass it on.
        call = calling_frame("SkipDataLoader.__iter__") and calling_frame("Trainer._run_epoch")
        if call and getattr(call.f_locals.get("train_dataloader"), "dataset", None) is self:
            self.set_epoch(call.f_locals["epoch"])
        return super().__iter__()

    def _refuse_repeats(self) -> None:
        refuse_second_dealing(self._dataset._stage)
        dealer = outer_dealer()
        if dealer is None:
            super()._refuse_repeats()
        # The dispatcher reads on one rank only. With the other wrappers, all ranks must read the same data.
        elif dealer != "DataLoaderDispatcher":
            require_seeds(self._dataset._stage)

    def _as_data_loader(self, name: str) -> Any:
        """The attributes from which `skip_first_batches` builds a DataLoader that gives these batches as they are.

        Other callers do not get them, since they would take `len(loader.dataset)` for a number of examples.
        """
        caller = sys._getframe(1)
        known = {"dataset": self, "batch_size": None, "drop_last": False, "collate_fn": Route.send}
        known |= {"prefetch_factor": None, "_is_accelerate_prepared": True}
        if name not in known or not caller.f_globals.get("__name__", "").startswith("accelerate."):
            return object.__getattribute__(self, name)
        if caller.f_code.co_qualname == "prepare_data_loader":
            raise ValueError(
                "A feedline loader takes the place of a prepared DataLoader. Put distribute() before batch(), and "
                "iterate to_torch(device=accelerator.device) itself."
            )
        return known[name]

    if not TYPE_CHECKING:  # Otherwise a type checker would accept any attribute.
        __getattr__ = _as_data_loader
