"""An iterator's state as JSON, and whether a state fits a pipeline."""

from __future__ import annotations

from collections.abc import Iterable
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
from feedline.persist import course

FORMAT_VERSION = 2
_NOT_ALL_RANKS = (
    "This state has the positions of only some ranks, which is not enough for {}. Save the state of every rank and "
    "join them with fl.merge_states, or save that of a loader such as to_torch() in a process group."
)
_KEYS = {"pipeline", "seeds", "ranks", "position"}
# What differs by rank, in the order in which a merged state lists it.
_OWN = ("seeds", "ranks", "position", "skips", "inner_seeds", "changed")


class Start(NamedTuple):
    """Where a pass begins."""

    position: Position = START
    skips: Json = None
    inner_seeds: tuple[int, ...] = ()
    changed_course: bool = False
    notice: str | None = None  # What has changed since the state was saved.


def _plain(value: Any) -> Json:
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    return {key: _plain(item) for key, item in value.items()} if isinstance(value, dict) else value


def describe(root: Stage, contents: bool = True) -> list[str]:
    from feedline.persist.recipe_digest import lines_of

    return lines_of(root, contents)


def is_unordered(root: Stage, options: Options) -> bool:
    return any(stage.may_lose_order(options) for stage in root.walk())


def replayed_failures(root: Stage, lenient: bool = False) -> dict[Origin, int]:
    """Numbers the stages whose failed elements are skipped, and would be read again on a resume."""
    found: dict[Origin, int] = {}
    pending = [(root, lenient, False)]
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


def own_key(root: Stage, rank: tuple[int, int] | None) -> str | None:
    """Returns a key for this rank's state if it differs from the other ranks' states, or else `None`.

    torch.distributed.checkpoint keeps only one value for each key, so states that differ need different keys.
    """
    deals = [dealing for stage, dealing in root.dealings() if stage.keeps_one_in > 1]
    sharded = any(not stage.dealing and stage.keeps_one_in > 1 for stage in root.walk())
    drawn = any(not (source.seeded or source.agreed or source.incidental) for source in root.all_randomness())
    if sharded or (
        deals
        and (
            drawn
            or any(deal.of_partitions for deal in deals)
            or _picky(root)
            or any(deal.remainder == "uneven" for deal in deals)
        )
    ):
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
        "changed": run.changed_course,
    }
    if run.skips:
        content["skips"] = run.skips.state()
    if any(stage.flattens and stage.calls_user for stage in root.walk()):
        content["inner_seeds"] = list(run.inner_seeds or run.saved_inner_seeds)
    key = own_key(root, rank)
    return {"format": FORMAT_VERSION, **({key: content} if key else content)}


def restore(recipe: Stage, state: Any) -> tuple[Draws, Start]:
    """Returns the seeds and the starting point that a state holds.

    It also sets the recipe's seeds and epoch counts, so that later epochs carry on from this one.
    """
    rank = job_rank(recipe)
    root = settled(recipe, rank)
    contents = _contents(state, own_key(root, rank))
    content = next((each for each in contents if _plain(each["ranks"]) == _ranks(root)), contents[0])
    changes = _check_pipeline(root, content["pipeline"], state["format"])
    sources, seeds = root.all_randomness(), list(content["seeds"])
    if state["format"] == 1:  # Format 1 did not seed every function.
        late = sum(source.follows is not None for source in sources)
        seeds += [(0, max((number for _, number in seeds), default=0))] * late
    if len(sources) != len(seeds):
        raise CheckpointError("This state is of another pipeline: it shares its random stages in another way.")
    saved_ranks = _plain(content["ranks"])
    changed = bool(changes or content.get("changed"))
    position = _plain(_for_this_rank(root, content, contents, changed))
    if root.has_weights:
        course.mark_reach(position)
    worlds = [[size for _, size in ranks] for ranks in (saved_ranks, _ranks(root))]
    changes += [f"{worlds[1][0]} ranks in place of {worlds[0][0]}"] if worlds[0] != worlds[1] else []
    notice = f"feedline: this pass goes on from its state with {' and '.join(changes)}." if changes else None
    draws = passes.with_seeds(recipe, seeds)
    passes.go_on_from(recipe, draws)
    skips = content.get("skips") if saved_ranks == _ranks(root) else None
    return draws, Start(
        Position(*position), skips, tuple(content.get("inner_seeds") or ()), changed or bool(changes), notice
    )


def _contents(state: Any, key: str | None = None) -> list[dict[str, Any]]:
    """Returns each rank's part of the state, starting with the part that is most likely this rank's."""
    if isinstance(state, dict) and isinstance(state.get("format"), int):
        if state["format"] > FORMAT_VERSION:
            raise CheckpointError(f"This state has format {state['format']}. Upgrade feedline to read it.")
        if state.get("by_rank") and "pipeline" in state:
            return [{"pipeline": state["pipeline"], **dict(zip(_OWN, own))} for own in state["by_rank"]]
        parts = state, state.get(key), *state.values()
        if found := [part for part in parts if isinstance(part, dict) and part.keys() >= _KEYS]:
            return found
    raise CheckpointError("This is not a feedline state. Pass what an iterator's state_dict() returned.")


def at_start(state: Any) -> Any:
    """The state with its pass's seeds but no position, which any rank of any job can take."""
    content = {**_contents(state)[0], "position": list(START), "skips": None}
    return {"format": state["format"], **content}


def merge_states(states: Iterable[Any]) -> dict[str, Json]:
    """Joins the checkpoints of all the ranks of a job into one, from which any rank can resume.

    If the pipeline has `partition(count).distribute()`, the job can also resume with any number of ranks up to `count`.

    Args:
        states: The `state_dict()` of every rank, all saved at the same step. They must all come from iterators, or all
            from loaders such as `to_torch()` returns.

    Raises:
        CheckpointError: A rank is missing, or the states are from different epochs or jobs of different sizes.

    Examples:
        >>> def build(rank, world_size):
        ...     return fl.Dataset.range(8).partition(4).distribute(rank, world_size)
        >>> ranks = [iter(build(rank, 2)) for rank in range(2)]
        >>> [int(next(elements)) for elements in ranks]
        [0, 2]
        >>> state = fl.merge_states([elements.state_dict() for elements in ranks])
        >>> list(map(int, build(0, 1).iterate(state=state)))
        [4, 6, 1, 3, 5, 7]
    """
    states = [states] if isinstance(states, dict) else list(states)
    if states and all(isinstance(state, dict) and "iterator" in state for state in states):
        if len({(state["epoch"], state["ended"]) for state in states}) > 1:
            raise CheckpointError("These states are of different epochs. Save them at the same step on every rank.")
        return {**states[0], "iterator": merge_states([state["iterator"] for state in states])}
    joined = joined_states(states)
    places = {tuple(map(tuple, ranks)) for _, ranks, *_ in joined["by_rank"]}
    worlds = {tuple(size for _, size in ranks) for ranks in places}
    if len(worlds) > 1:
        raise CheckpointError("These states are of jobs with different numbers of ranks.")
    world = max(worlds.pop(), default=1)
    if len(places) < world:
        raise CheckpointError(f"These are the states of {len(places)} of {world} ranks. Pass those of all.")
    if len({tuple(number for _, number in seeds) for seeds, *_ in joined["by_rank"]}) > 1:
        raise CheckpointError("These states are of different passes. Save them at the same step on every rank.")
    return joined


def joined_states(states: list[Any]) -> dict[str, Json]:
    """Joins several ranks' states into one.

    Everything that differs by rank is under one key, so keeping any one rank's value of that key loses nothing.
    """
    contents = [content for state in states for content in _contents(state)]
    if not contents or any(state["format"] != states[0]["format"] for state in states):
        raise CheckpointError("merge_states needs the states of all ranks, saved by one version of feedline.")
    if len({tuple(line[:8] for line in content["pipeline"]) for content in contents}) > 1:
        raise CheckpointError("These states are of different pipelines, or of shard(), whose states stay apart.")
    by_rank: dict[str, Json] = {}
    for content in contents:
        own = [_plain(content.get(name)) for name in _OWN]
        if by_rank.setdefault(str(own[1]), own)[2][0] != own[2][0]:
            raise CheckpointError("Two of these states are of one rank at different steps.")
    ordered = sorted(by_rank.values(), key=lambda own: own[1])
    return {"format": states[0]["format"], "pipeline": list(contents[0]["pipeline"]), "by_rank": ordered}


def _check_pipeline(root: Stage, saved_lines: list[str], version: int) -> list[str]:
    """Raises unless the state fits. Returns the changes that it allows."""
    from feedline.persist import recipe_digest, version1

    earlier, changes = root, []
    lines = version1.checkpoint_lines(root) if version == 1 else describe(root)
    calls = zip_longest(saved_lines, lines, recipe_digest.calls_of(root), fillvalue="         no further stage")
    for place, (saved, current, origin) in enumerate(calls):
        if saved == current if version == 1 else saved[:8] == current[:8]:
            continue
        old, new = (line.strip() if version == 1 else line[9:] for line in (saved, current))
        found = course.as_it_was(earlier, origin, old) if isinstance(origin, Origin) and version > 1 else None
        if found and isinstance(origin, Origin) and describe(found[0])[place][:8] == saved[:8]:
            course.check_allowed(root, origin, found[1])
            earlier = found[0]
            changes.append(f"{new} in place of {old}")
            continue
        difference = f"it has {old}, where this one has {new}" if old != new else f"its {old} had other data or options"
        raise CheckpointError(f"This state is of another pipeline: {difference}.")
    return changes


def _for_this_rank(root: Stage, content: dict[str, Any], contents: list[dict[str, Any]], changed: bool) -> Json:
    saved, current, position = _plain(content["ranks"]), _ranks(root), Position(*content["position"])
    if saved == current or not any(each["position"][0] for each in contents):
        return position
    picky, dealings = _picky(root), [dealing for _, dealing in root.dealings()]
    of_partitions = any(dealing.of_partitions for dealing in dealings)
    if [size for _, size in saved] != [size for _, size in current]:
        # With partitions or `remainder="uneven"`, the ranks may be in different repetitions.
        adrift = of_partitions or any(dealing.remainder == "uneven" for dealing in dealings)
        steady = (stage for stage in picky if stage.takes is None and (adrift or stage.repetitions is None))
        if obstacle := next(steady, None):
            raise CheckpointError(
                f"This state is of {saved[0][1]} ranks, and there are now {current[0][1]}. That can carry on only if "
                f"nothing but one-to-one stages, batch and take follow distribute(), but {obstacle.origin} does. "
                "Resume on as many ranks as before, or from a loader's state whose epoch had ended. For later runs, "
                "move that stage before partition(count).distribute()."
            )
        if not of_partitions:
            return position
        if len({str(_plain(each["ranks"])) for each in contents}) < max(size for _, size in saved):
            raise CheckpointError(_NOT_ALL_RANKS.format(f"a job of {current[0][1]} ranks"))
        begun = [_plain(each["position"]) for each in contents if each["position"][1] is not None]
        return course.merged(sorted(begun, key=lambda position: -position[0]))
    even = all(dealing.remainder != "uneven" for dealing in dealings)
    if all(even and stage.goes_by_count for stage in picky) and not of_partitions:
        return position
    if changed:
        why = "the run has changed its ranks or arguments, or one rank has run out of batches"
        raise CheckpointError(_NOT_ALL_RANKS.format(f"this rank, since {why}"))
    # The position's detail depends on the elements or draws of the rank that saved it. The number of steps does not, so
    # this rank replays that many steps.
    return Position(position.done)
