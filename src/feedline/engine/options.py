"""Settings of a whole pipeline."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from numbers import Real

AUTOTUNE = -1
EXECUTORS = ("auto", "thread", "process", "ray")


def check_executor(executor: str) -> str:
    if executor not in EXECUTORS:
        raise ValueError(f"executor must be one of {', '.join(map(repr, EXECUTORS))}, not {executor!r}.")
    return executor


@dataclass(slots=True)
class Options:
    """Settings for a whole pipeline. Pass them to `Dataset.with_options`.

    Args:
        deterministic: Pass `False` to let parallel stages deliver elements as they finish, in any order. Such a
            pipeline cannot be checkpointed.
        cpu_budget: How many cores the workers may keep busy. By default, all that this process may use, divided among
            the ranks on the machine.
        ram_budget: How many bytes to use for elements that are read ahead, shuffle buffers and caches in memory. By
            default, half of the machine's or container's memory, divided among the ranks on the machine.
        executor: Where to run each parallel stage that does not set its own: `"thread"`, `"process"`, `"ray"` for a Ray
            cluster, or `"auto"` to let feedline choose.

    Examples:
        >>> ds = fl.Dataset.range(3).with_options(fl.Options(cpu_budget=1))
        >>> ds.options()
        Options(deterministic=True, cpu_budget=1, ram_budget=None, executor='auto')
    """

    deterministic: bool = True
    cpu_budget: float | None = None
    ram_budget: int | None = None
    executor: str = "auto"

    def __post_init__(self) -> None:
        check_executor(self.executor)
        for name, value in ("cpu_budget", self.cpu_budget), ("ram_budget", self.ram_budget):
            if value is not None and not (isinstance(value, Real) and value > 0):
                raise ValueError(f"{name} must be a number above 0, or None for this host's share, not {value!r}.")

    def merge(self, later: Options) -> Options:
        """These options, overridden by those that `later` changed from the default."""
        values = {field.name: getattr(later, field.name) for field in fields(later)}
        return replace(
            self, **{field.name: values[field.name] for field in fields(later) if values[field.name] != field.default}
        )
