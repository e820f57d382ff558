"""Resuming after a stage's arguments have changed, in the cases where no element is lost or repeated."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from feedline.elements.structure import Json
from feedline.engine.origin import Origin
from feedline.engine.position import PARTITIONS, WEIGHTS
from feedline.engine.stage import Change, Stage
from feedline.errors import CheckpointError


def _value(node: ast.expr) -> Any:
    """Returns the value of an argument. A bare name is a string, since saved calls show strings without quotes."""
    return node.id if isinstance(node, ast.Name) else ast.literal_eval(node)


def _arguments(call: str) -> dict[str, Any] | None:
    """Parses the keyword arguments of a call such as `batch(batch_size=32)`. Returns `None` if that fails."""
    try:
        parsed = ast.parse(call, mode="eval").body
        keywords = parsed.keywords if isinstance(parsed, ast.Call) else None
        return None if keywords is None else {str(each.arg): _value(each.value) for each in keywords}
    except (SyntaxError, ValueError):
        return None


def as_it_was(root: Stage, origin: Origin, saved_call: str) -> tuple[Stage, Change] | None:
    """The recipe with this call's arguments as they were saved, if the call allows that change."""
    arguments, changes = _arguments(saved_call), list[Change]()

    def revert(stage: Stage) -> Stage:
        found = stage.formerly(arguments) if stage.origin is origin and arguments else None
        changes.extend(found[1:] if found else ())
        return found[0] if found else stage

    earlier = root.rewritten(revert) if saved_call.startswith(f"{origin.kind}(") else root
    return (earlier, changes[0]) if changes else None


def _after(stage: Stage, origin: Origin) -> Iterator[list[Stage]]:
    """Yields, for each use of this call, the stages that follow it, from the last to the first."""
    if stage.origin is origin:
        yield []
    for input in stage.inputs if stage.origin is not origin else ():
        yield from ([stage, *later] for later in _after(input, origin))


def _allows(stage: Stage, change: Change, later: list[Stage]) -> bool:
    """Whether this stage's position still holds once what comes before it has changed. `later` follow it."""
    if change is Change.REMAINDER:
        return True
    if stage.inputs_per_output > 1 or (stage.carries_position and stage.inputs[0].inputs_per_output > 1):
        # Batches are assigned to ranks by their number, and after any change that number means other elements.
        return stage.carries_position and change is not Change.BATCH_SIZE and not any(each.dealing for each in later)
    if stage.carries_position or stage.runs_steps or stage.absorbs_errors or stage.takes is not None:
        return True
    if change is Change.WEIGHTS:
        return stage.tells_reach or stage.dealing is not None or stage.repetitions is not None
    if change is Change.BATCH_SIZE:
        return stage.repetitions is not None
    holds_nothing = stage.tells_reach and not (stage.replays or stage.plans_input)
    repeats_files = change is Change.FILES and (stage.repetitions is not None or bool(stage.chosen_from))
    return holds_nothing or repeats_files or stage.dealing is not None


def check_allowed(root: Stage, origin: Origin, change: Change) -> None:
    for later in _after(root, origin):
        for place, stage in enumerate(later):
            if not _allows(stage, change, later[:place]):
                raise CheckpointError(
                    f"This state is of another pipeline: {origin} has {change.value}, and {stage.origin} could not go "
                    "on from there without losing or repeating elements. Start a new pass with iterate(epoch=k)."
                )


def _tagged(node: Json, tag: str) -> bool:
    return isinstance(node, list) and node[:1] == [tag]


def mark_reach(position: Json) -> None:
    """Adds to each saved position of a mixture the furthest point that was read, which is where new weights begin."""
    found: dict[tuple[float, ...], list[Json]] = {}
    pending = [position]
    while pending:
        node = pending.pop()
        if _tagged(node, PARTITIONS):
            for entry in node[2]:
                mark_reach(entry)
        elif isinstance(node, list) and len(node) >= 2 and _tagged(node[1], WEIGHTS):
            found.setdefault(tuple(node[1][1]), []).append(node)
        elif isinstance(node, list):
            pending += node
    for nodes in found.values():
        reach = max(max([node[0], *node[1][3:]]) for node in nodes)
        for node in nodes:
            node[1] = [*node[1][:3], reach]


def merged(positions: list[Json]) -> Json:
    """The first of these ranks' positions, with the partitions of all."""
    first = positions[0]
    if _tagged(first, PARTITIONS):
        # A rank that has delivered nothing since it resumed still has older entries for the other ranks' partitions.
        listed = [entry for position in positions if _tagged(position, PARTITIONS) for entry in position[2]]
        entries = {entry[0]: entry for entry in sorted(listed, key=lambda entry: entry[1])}
        turns = {position[1] for position in positions}
        return [PARTITIONS, turns.pop() if len(turns) == 1 else None, [entries[index] for index in sorted(entries)]]
    if not isinstance(first, list):
        return first
    alike = [position for position in positions if isinstance(position, list) and len(position) == len(first)]
    return [merged(list(parts)) for parts in zip(*alike)]
