"""An iterator's state as JSON, and whether a state fits a pipeline."""

from __future__ import annotations

from itertools import zip_longest
from typing import Any, NamedTuple

from feedline.elements.structure import Json
from feedline.engine import passes
from feedline.engine.cursor import Run
from feedline.engine.options import Options
from feedline.engine.origin import Origin
from feedline.engine.position import START, Position
from feedline.engine.randomness import Draws
from feedline.engine.settling import job_rank, settled
from feedline.engine.stage import Stage
from feedline.errors import CheckpointError

FORMAT_VERSION = 2
_KEYS = {"pipeline", "seeds", "ranks", "position"}


class Start(NamedTuple):
    """Where a pass begins."""

    position: Position = START
    skips: Json = None
    inner_seeds: tuple[int, ...] = ()


def _plain(value: Any) -> Json:
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    return {key: _plain(item) for key, item in value.items()} if isinstance(value, dict) else value


def describe(root: Stage, contents: bool = True) -> list[str]:
    from feedline.persist.recipe_digest import lines_of

    return lines_of(root, contents)


def is_unordered(root: Stage, options: Options) -> bool:
    return any(stage.may_lose_order(options) for stage in root.walk())


def replayed_failures(root: Stage) -> dict[Origin, int]:
    """The stages whose failed elements are skipped, and are read again on a resume, each with a number."""
    found: dict[Origin, int] = {}
    pending = [(root, False, False)]
    while pending:
        stage, lenient, replayed = pending.pop()
        if lenient and replayed and stage.runs_steps:
            found.setdefault(stage.origin, len(found))
        flags = lenient or stage.absorbs_errors, replayed or stage.replays
        pending += [(input, *flags) for input in stage.inputs]
    return found


def _ranks(root: Stage) -> list[list[int]]:
    return [list(dealing.ranks.resolve()) for _, dealing in root.dealings()]


def _picky(root: Stage) -> list[Stage]:
    """The stages after a `distribute` whose positions are not simply their input's."""
    after = (stage for stage in root.walk() if any(input.dealings() for input in stage.inputs))
    return [stage for stage in after if not stage.carries_position]


def _own_key(root: Stage, rank: tuple[int, int] | None) -> str | None:
    """The key of a state that is this rank's alone. torch.distributed.checkpoint keeps one value for each key."""
    deals = [dealing for stage, dealing in root.dealings() if stage.keeps_one_in > 1]
    sharded = any(not stage.dealing and stage.keeps_one_in > 1 for stage in root.walk())
    drawn = any(not (source.seeded or source.agreed or source.incidental) for source in root.all_randomness())
    if sharded or (deals and (drawn or _picky(root) or any(deal.remainder == "uneven" for deal in deals))):
        return "rank " + "_".join(map(str, root.shares()))
    return f"rank {rank[0]}" if rank and rank[1] > 1 and not root.shares() else None


def save(root: Stage, description: list[str], draws: Draws, position: Position, run: Run) -> dict[str, Json]:
    rank = draws.rank or job_rank(root)
    root = settled(root, rank)
    content = {
        "pipeline": list(description),
        "seeds": [list(draws.passes[source.token]) for source in root.all_randomness()],
        "ranks": _ranks(root),
        "position": _plain(position),
    }
    if run.skips:
        content["skips"] = run.skips.state()
    if any(stage.flattens and stage.calls_user for stage in root.walk()):
        content["inner_seeds"] = list(run.inner_seeds or run.saved_inner_seeds)
    key = _own_key(root, rank)
    return {"format": FORMAT_VERSION, **({key: content} if key else content)}


def restore(recipe: Stage, state: Any) -> tuple[Draws, Start]:
    """Also sets the recipe's seeds and passes, so that its later passes carry on from this one."""
    rank = job_rank(recipe)
    root = settled(recipe, rank)
    content = _content(state, _own_key(root, rank))
    _check_pipeline(root, content["pipeline"], state["format"])
    sources, seeds = root.all_randomness(), list(content["seeds"])
    if state["format"] == 1:  # It did not seed every function.
        late = sum(source.follows is not None for source in sources)
        seeds += [(0, max((number for _, number in seeds), default=0))] * late
    if len(sources) != len(seeds):
        raise CheckpointError("This state is of another pipeline: it shares its random stages in another way.")
    saved_ranks = _plain(content["ranks"])
    position = _for_this_rank(root, saved_ranks, Position(*content["position"]))
    draws = passes.with_seeds(recipe, seeds)
    passes.go_on_from(recipe, draws)
    skips = content.get("skips") if saved_ranks == _ranks(root) else None
    return draws, Start(position, skips, tuple(content.get("inner_seeds", ())))


def _content(state: Any, own_key: str | None) -> Any:
    """This rank's part of the state, or else another's."""
    if isinstance(state, dict) and isinstance(state.get("format"), int):
        if state["format"] > FORMAT_VERSION:
            raise CheckpointError(f"This state has format {state['format']}. Upgrade feedline to read it.")
        for content in state, state.get(own_key), *state.values():
            if isinstance(content, dict) and content.keys() >= _KEYS:
                return content
    raise CheckpointError("This is not a feedline state. Pass what an iterator's state_dict() returned.")


def _check_pipeline(root: Stage, saved_lines: list[str], version: int) -> None:
    from feedline.persist import version1

    lines = version1.checkpoint_lines(root) if version == 1 else describe(root)
    for saved, current in zip_longest(saved_lines, lines, fillvalue="         no further stage"):
        if saved != current if version == 1 else saved[:8] != current[:8]:
            old, new = (line.strip() if version == 1 else line[9:] for line in (saved, current))
            difference = (
                f"it has {old}, where this one has {new}" if old != new else f"its {old} had other data or options"
            )
            raise CheckpointError(f"This state is of another pipeline: {difference}.")


def _for_this_rank(root: Stage, saved: list[list[int]], position: Position) -> Position:
    current = _ranks(root)
    if saved == current or not position.done:
        return position
    picky = _picky(root)
    if [size for _, size in saved] != [size for _, size in current]:
        if picky:
            raise CheckpointError(
                f"This state is of {saved[0][1]} ranks, and there are now {current[0][1]}. That can carry on only if "
                f"nothing but one-to-one stages and batch follow distribute(), but {picky[0].origin} does."
            )
        return position
    even = all(dealing.remainder != "uneven" for _, dealing in root.dealings())
    if all(even and stage.goes_by_count for stage in picky):
        return position
    # The detail depends on the other rank's elements or draws. The number of steps does not, so replay to that.
    return Position(position.done)
