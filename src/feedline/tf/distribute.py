"""`tf.distribute`, for input functions that take an `InputContext`."""

from __future__ import annotations

from dataclasses import dataclass

from feedline.tf._core import missing

__all__ = ["InputContext"]
__getattr__ = missing(__name__, "dataset.distribute(), which gives each rank its share")


@dataclass(frozen=True)
class InputContext:
    """Which of several pipelines an input function is to build."""

    num_input_pipelines: int = 1
    input_pipeline_id: int = 0
    num_replicas_in_sync: int = 1

    def get_per_replica_batch_size(self, global_batch_size: int) -> int:
        if global_batch_size % self.num_replicas_in_sync:
            raise ValueError(
                f"A batch of {global_batch_size} does not divide among {self.num_replicas_in_sync} replicas."
            )
        return global_batch_size // self.num_replicas_in_sync
