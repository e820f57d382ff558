"""Whether the ranks of a job may get different numbers of elements from a recipe."""

from __future__ import annotations

from feedline.engine.settling import job_rank, settled
from feedline.engine.stage import INFINITE, Dealing, Stage


def _trace(stage: Stage) -> tuple[Dealing | None, Stage | None, bool]:
    """Returns how the stream is split among ranks, the first stage that may make them uneven, and if it is endless."""
    if dealing := stage.dealing:
        endless = stage.size() == INFINITE
        return dealing, stage if dealing.of_partitions and not endless else None, endless
    found = [traced for traced in map(_trace, stage.inputs) if traced[0]]
    if not found:
        return None, None, False
    dealing, cause, endless = max(found, key=lambda traced: traced[1] is not None)
    if (stage.repetitions or 0) < 0 or (endless and (stage.takes or 0) >= 0 and stage.takes is not None):
        return dealing, None, stage.takes is None
    keeps_even = stage.carries_position or stage.reorders or stage.permutes or stage.goes_by_count or stage.caches
    if keeps_even or (endless and stage.origin.kind != "take_while"):
        return dealing, cause, endless
    return dealing, cause or stage, False


def uneven(root: Stage) -> tuple[Dealing, Stage] | None:
    """Returns how the data is split among ranks and the stage that may make their lengths differ, or `None`.

    The recipe's ranks must already be `settled`.
    """
    dealing, cause, _ = _trace(root)
    return (dealing, cause) if dealing and cause and dealing.remainder != "uneven" else None


def warn_if_uneven(root: Stage) -> None:
    """Warns if the ranks may differ in length. Call it when nothing will make them end the epoch together."""
    rank = job_rank(root) if root.dealings() else None
    if rank and rank[1] > 1 and (found := uneven(settled(root, rank))) and found[0].ranks.resolve()[1] > 1:
        found[1].origin.warn(
            "uneven",
            f"After {found[1].origin.kind} the ranks may have different numbers of steps, which hangs a job. Iterate "
            'to_torch() or to_jax() in a process group, add repeat() and take(), or pass remainder="uneven".',
        )
