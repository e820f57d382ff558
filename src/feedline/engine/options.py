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
    """Settings for `Dataset.with_options`. They hold for the whole pipeline, wherever they are added.

    `deterministic=False` lets parallel stages give elements as they finish. `cpu_budget` is in cores and `ram_budget`
    in bytes. `executor` is for every parallel stage that names none.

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
