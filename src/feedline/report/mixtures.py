"""What each source of a mixture has really given."""

from __future__ import annotations

from typing import NamedTuple

from feedline.engine.stage import Stage
from feedline.engine.statistics import Statistics


class SourceReport(NamedTuple):
    """What one of the datasets in a mixture has given since the iterator began.

    Attributes:
        name: A label for the dataset.
        elements: How many elements were taken from it.
        tokens: Their total length, if `sample_from_datasets` was given `by`, and otherwise `None`.
        share: Its share of the total length if `by` was given, and otherwise of the elements.
        passes: How many epochs of it were read. If its length is unknown, only finished epochs count, and it is `None`
            unless the dataset repeats.
        only_finished: Whether `passes` leaves out the epoch that is under way.
    """

    name: str
    elements: int
    tokens: float | None
    share: float
    passes: float | None
    only_finished: bool = False


def sources_of(mixture: Stage, root: Stage, statistics: Statistics) -> list[SourceReport]:
    """Returns a report for each source of a mixture. The ranks in `root` must already be resolved to numbers."""
    counts, numbers = statistics.meter(mixture.origin).counts, range(len(mixture.mixes))
    elements, tokens = ([counts.get(f"_{unit} {number}", 0.0) for number in numbers] for unit in ("elements", "tokens"))
    amounts = tokens if any(tokens) else elements
    later = [stage for stage in root.walk() if mixture in stage.walk()]
    partitions = next((stage.partitions for stage in later if stage.partitions), 1)
    ranks = next((stage.keeps_one_in for stage in later if stage.dealing and stage.dealing.of_partitions), 1)

    def passes(source: Stage, given: float) -> tuple[float | None, bool]:
        chain = [source]
        while len(chain[-1].inputs) == 1 and chain[-1].repetitions is None:
            chain += chain[-1].inputs
        repeat = chain[-1] if chain[-1].repetitions is not None else None
        size = (repeat.inputs[0] if repeat else source).size()
        one_to_one = not repeat or all(stage.has_access and stage.inputs_per_output == 1 for stage in chain[:-1])
        if size > 0 and one_to_one:
            return given * ranks / size, False
        if repeat is None:
            return None, False
        return statistics.meter(repeat.origin).counts.get("_repetitions", 0) * ranks / partitions, True

    reports = (
        SourceReport(
            _name(source),
            int(elements[number]),
            tokens[number] if any(tokens) else None,
            amounts[number] / (sum(amounts) or 1),
            *passes(source, elements[number]),
        )
        for number, source in enumerate(mixture.mixes)
    )
    # A source with no weight is not in the recipe, but keeps its place in the user's list.
    weights = mixture.origin.arguments.get("weights") or [1] * len(numbers)
    return [next(reports) if weight else SourceReport("no weight", 0, None, 0.0, None) for weight in weights]


def _name(source: Stage) -> str:
    """The first name that the user gave one of its stages, or else its reader's."""
    origins = [stage.origin for stage in source.walk()]
    return next((origin for origin in origins if origin.label != origin.kind), origins[0]).label
