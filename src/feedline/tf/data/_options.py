"""`tf.data.Options`. Few of them mean anything to feedline, and the rest are only kept."""

from __future__ import annotations

import copy
import enum
from typing import Any, ClassVar, Self

import feedline as fl
from feedline.workers import budget

AutoShardPolicy = enum.IntEnum("AutoShardPolicy", "OFF AUTO FILE DATA HINT", start=-1)
AutotuneAlgorithm = enum.Enum(
    "AutotuneAlgorithm", "DEFAULT HILL_CLIMB GRADIENT_DESCENT MAX_PARALLELISM STAGE_BASED", start=0
)
ExternalStatePolicy = enum.Enum("ExternalStatePolicy", "WARN IGNORE FAIL", start=0)


class _Group:
    """Settings that are `None` until they are set. A name that is not one of them is refused, as a likely typo."""

    _NAMES: ClassVar[str]
    _OLD_NAMES: ClassVar[dict[str, str]] = {}

    def __getattr__(self, name: str) -> Any:
        if name in self._OLD_NAMES:
            return getattr(self, self._OLD_NAMES[name])
        self._check(name)
        return None

    def __setattr__(self, name: str, value: Any) -> None:
        self._check(name := self._OLD_NAMES.get(name, name))
        vars(self)[name] = value

    def _check(self, name: str) -> None:
        if name not in self._NAMES.split():
            raise AttributeError(f"{type(self).__name__} has no {name}. It has {', '.join(self._NAMES.split())}.")

    def merge(self, options: Self) -> Self:
        """These options, overridden by those that `options` sets."""
        merged = copy.deepcopy(self)
        for name, value in vars(options).items():
            if value is not None:
                vars(merged)[name] = getattr(self, name).merge(value) if isinstance(value, _Group) else value
        return merged


class ThreadingOptions(_Group):
    _NAMES = "max_intra_op_parallelism private_threadpool_size"


class AutotuneOptions(_Group):
    _NAMES = "enabled cpu_budget ram_budget autotune_algorithm initial_parallelism min_parallelism"


class OptimizationOptions(_Group):
    _NAMES = (
        "apply_default_optimizations filter_fusion filter_parallelization inject_prefetch map_and_batch_fusion "
        "map_and_filter_fusion map_fusion map_parallelization noop_elimination parallel_batch "
        "seq_interleave_prefetch shuffle_and_repeat_fusion"
    )


class DistributeOptions(_Group):
    _NAMES = "auto_shard_policy num_devices"

    def __getattr__(self, name: str) -> Any:
        return AutoShardPolicy.AUTO if name == "auto_shard_policy" else super().__getattr__(name)


class Options(_Group):
    """Settings for `Dataset.with_options`.

    Only `deterministic`, `threading.private_threadpool_size` and `autotune`'s two budgets have an effect.
    """

    _NAMES = (
        "autotune dataset_name deterministic experimental_distribute experimental_external_state_policy "
        "experimental_optimization experimental_slack experimental_symbolic_checkpoint experimental_warm_start "
        "framework_type threading"
    )
    _OLD_NAMES: ClassVar[dict[str, str]] = {
        "experimental_deterministic": "deterministic",
        "experimental_threading": "threading",
    }

    def __init__(self) -> None:
        self.autotune, self.threading = AutotuneOptions(), ThreadingOptions()
        self.experimental_distribute, self.experimental_optimization = DistributeOptions(), OptimizationOptions()


def in_effect(options: Options) -> fl.Options:
    """Converts TensorFlow's options to feedline's.

    The thread pool's size is only an upper limit, since programs often ask for 48 threads on any host.
    """
    cores = options.autotune.cpu_budget or options.threading.private_threadpool_size
    return fl.Options(
        deterministic=options.deterministic is None or bool(options.deterministic),
        cpu_budget=min(cores, budget.cpu_budget(fl.Options())) if cores else None,
        ram_budget=options.autotune.ram_budget or None,
    )
