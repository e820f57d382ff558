"""An iterator's state as JSON, and whether a state fits a pipeline."""

from __future__ import annotations

import zlib
from itertools import zip_longest
from typing import Any

from feedline.core.errors import CheckpointError
from feedline.core.options import Options
from feedline.core.position import Position
from feedline.core.randomness import Draws
from feedline.core.stage import Stage, Transparent
from feedline.core.structure import Json
from feedline.formats.files import stat_all
from feedline.stages.batch import Group
from feedline.stages.combine import Concatenate, Zip
from feedline.stages.distribute import Deal, Mask
from feedline.stages.interleave import Interleave
from feedline.stages.slicing import Enumerate, Repeat, Shard, Skip, Take
from feedline.stages.sources import Slices
from feedline.stages.transform import Transform

FORMAT_VERSION = 1
_MOST_LISTED_FILES_CHECKED = 10_000


def _plain(value: Any) -> Json:
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    return {key: _plain(item) for key, item in value.items()} if isinstance(value, dict) else value


def _crc(value: Any) -> int:
    return zlib.crc32(repr(value).encode())


def describe(root: Stage) -> list[str]:
    """The calls that shape the output. Paths are left out, so that the data may move."""
    lines = {}
    for stage in root.walk():
        if not isinstance(stage, Transparent) and stage.origin not in lines:
            lines[stage.origin] = stage.origin.call()
            listed = isinstance(stage, Slices)
            if (not listed or (stage.origin.kind == "list_files" and stage.size() <= _MOST_LISTED_FILES_CHECKED)) and (
                paths := stage.files()
            ):
                sizes = [status.size for status in stat_all(paths)]
                lines[stage.origin] += f" with file sizes {sum(sizes)}/{_crc(sizes):08x}"
    return list(lines.values())


def is_unordered(root: Stage, options: Options) -> bool:
    for stage in root.walk():
        if isinstance(stage, Transform) and stage.calls_user:
            parallel, ordered = stage.leader.parallel, stage.leader.deterministic
        elif isinstance(stage, Interleave) and stage.cycle > 1:
            parallel, ordered = stage.parallel, stage.deterministic
        else:
            continue
        if parallel is not None and not (options.deterministic if ordered is None else ordered):
            return True
    return False


def _ranks(root: Stage) -> list[list[int]]:
    return [list(stage.ranks.resolve()) for stage in root.walk() if isinstance(stage, Deal)]


def save(root: Stage, description: list[str], draws: Draws, position: Position) -> dict[str, Json]:
    content = {
        "pipeline": list(description),
        "seeds": [list(draws.passes[source.token]) for source in root.all_randomness()],
        "ranks": _ranks(root),
        "position": _plain(position),
    }
    return {"format": FORMAT_VERSION, **content}


def restore(root: Stage, state: Any) -> tuple[Draws, Position]:
    """Also sets the recipe's seeds and passes, so that its later passes carry on from this one."""
    if not isinstance(state, dict) or not {"format", "pipeline", "seeds", "ranks", "position"} <= state.keys():
        raise CheckpointError("This is not a feedline state. Pass what an iterator's state_dict() returned.")
    if state["format"] != FORMAT_VERSION:
        raise CheckpointError(f"This state has format {state['format']}. Upgrade feedline to read it.")
    for saved, current in zip_longest(state["pipeline"], describe(root), fillvalue="no further stage"):
        if saved != current:
            raise CheckpointError(f"This state is of another pipeline: it has {saved}, where this one has {current}.")
    sources = root.all_randomness()
    seeds = list(state["seeds"])
    if len(seeds) == sum(source.follows is None for source in sources):  # Version 1 did not seed every function.
        seeds += [(0, max((number for _, number in seeds), default=0))] * (len(sources) - len(seeds))
    if len(sources) != len(seeds):
        raise CheckpointError("This state is of another pipeline: it shares its random stages in another way.")
    position = _for_this_rank(root, _plain(state["ranks"]), Position(*state["position"]))
    for source, (seed, number) in zip(sources, seeds):
        source.seed, source.passes = seed, number + 1
    return Draws.of(sources, seeds), position


def _for_this_rank(root: Stage, saved: list[list[int]], position: Position) -> Position:
    current = _ranks(root)
    if saved == current or not position.done:
        return position
    deals = [stage for stage in root.walk() if isinstance(stage, Deal)]
    after = [
        stage for stage in root.walk() if any(isinstance(other, Deal) and other is not stage for other in stage.walk())
    ]
    picky = [stage for stage in after if not _only_carries(stage)]
    if [size for _, size in saved] != [size for _, size in current]:
        if picky:
            raise CheckpointError(
                f"This state is of {saved[0][1]} ranks, and there are now {current[0][1]}. That can carry on only if "
                f"nothing but one-to-one stages and batch follow distribute(), but {picky[0].origin} does."
            )
        return position
    even = all(deal.remainder != "uneven" for deal in deals)
    if all(even and isinstance(stage, (Take, Skip, Shard, Repeat, Zip, Concatenate)) for stage in picky):
        return position
    # The detail depends on the other rank's elements or draws. The number of steps does not, so replay to that.
    return Position(position.done)


def _only_carries(stage: Stage) -> bool:
    return isinstance(stage, (Transparent, Mask, Enumerate)) or (
        isinstance(stage, (Transform, Group)) and stage.has_access
    )
