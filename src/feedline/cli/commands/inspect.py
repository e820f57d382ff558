"""`feedline inspect`."""

from collections import Counter
from dataclasses import asdict
from typing import Annotated, Any

import numpy as np
from typer import Option

from feedline.cli.options import AsJson, Files
from feedline.cli.records import inspection
from feedline.cli.records.inspection import Inspection
from feedline.cli.records.survey import FeatureSurvey, Span, Survey
from feedline.cli.terminal import counted, in_bytes, progress, say, say_json, say_table
from feedline.errors import DataLossError

_KIND_NAMES = {"example": "Examples", "sequence_example": "SequenceExamples", "other": "not Examples"}


def inspect(
    files: Files,
    sample: Annotated[int, Option(min=1, help="Describe the features from this many records.")] = 10_000,
    everything: Annotated[bool, Option("--all", help="Describe the features from every record.")] = False,
    as_json: AsJson = False,
) -> None:
    """Describe records, and print a spec that parses them."""
    try:
        with progress("Inspecting") as advance:
            found = inspection.inspect(files, None if everything else sample, advance)
    except DataLossError as error:
        if error.record:
            error.add_note("(`feedline verify` lists all damage, and can save the sound records.)")
        raise
    if as_json:
        say_json(_as_dict(found))
    else:
        _show(found)


def _as_dict(found: Inspection) -> dict[str, Any]:
    survey = found.survey
    return {
        "files": list(map(asdict, found.files)),
        "records": found.records,
        "record_bytes": {"min": found.sizes.low, "max": found.sizes.high, "total": found.record_bytes},
        "surveyed_records": survey.kinds.total(),
        "kinds": dict(survey.kinds),
        "features": {key: _feature_as_dict(seen, survey) for key, seen in sorted(survey.features.items())},
        "feature_lists": {key: _feature_as_dict(seen, survey) for key, seen in sorted(survey.feature_lists.items())},
        "spec": found.spec_source(),
    }


def _feature_as_dict(seen: FeatureSurvey, survey: Survey) -> dict[str, Any]:
    spans = {name: [span.low, span.high] for name, span in vars(seen).items() if isinstance(span, Span)}
    return {
        "kinds": sorted(seen.kinds),
        "present": seen.present,
        **{name: None if span[0] is None else span for name, span in spans.items()},
        "nans": seen.nans,
        "contents": dict(seen.contents),
        "share_of_bytes": seen.total_bytes / survey.record_bytes,
    }


def _show(found: Inspection) -> None:
    survey = found.survey
    compressions = Counter(file.compression for file in found.files)
    say(
        f"Files:        {len(found.files):,}, {in_bytes(sum(file.bytes for file in found.files))}",
        f"Compression:  {_listed(compressions)}",
        f"Records:      {found.records:,}",
    )
    if not found.records:
        return
    say(
        f"Record size:  {_span(found.sizes)} bytes, {found.record_bytes / found.records:,.0f} on average",
        f"Content:      {_listed(Counter({_KIND_NAMES[kind]: count for kind, count in survey.kinds.items()}))}",
    )
    if (surveyed := survey.kinds.total()) < found.records:
        say(f"Surveyed:     {counted(surveyed, 'record')} drawn at random; --all surveys every one")
    if not survey.examples:
        say("", "These records have no features to list. `feedline head` shows their bytes.")
    for title, features, are_lists in ("Feature", survey.features, False), ("Feature list", survey.feature_lists, True):
        if features:
            say("")
            say_table(
                [title, "Type", *([">Steps"] * are_lists), ">Length", ">Present", ">Bytes", "Values"],
                (_row(key, seen, survey, are_lists) for key, seen in sorted(features.items())),
            )
    if source := found.spec_source():
        say("", *source.split("\n"))
    for key, seen in sorted(survey.features.items()) + sorted(survey.feature_lists.items()):
        if len(seen.kinds) != 1:
            say(f"# {key!r} is left out: it has {'more than one type' if seen.kinds else 'no value in any record'}.")


def _row(key: str, seen: FeatureSurvey, survey: Survey, is_list: bool) -> list[str]:
    values = [_span(seen.numbers)] if seen.numbers.low is not None else []
    if seen.nans:
        values.append(f"{seen.nans:,} NaN")
    if seen.contents:
        values.append(_listed(seen.contents))
        if seen.heights.low is not None:
            values.append(f"{_span(seen.heights)} high, {_span(seen.widths)} wide")
        values.append(f"{_span(seen.value_bytes)} bytes")
    # Rounding must not make a few gaps look like none, or a few values like none.
    share = seen.present / survey.examples
    present = f"{share:.0%}" if share in (0, 1) else f"{min(max(share, 0.001), 0.999):.1%}"
    return [
        key,
        " or ".join(sorted(seen.kinds)) or "none",
        *([_span(seen.steps)] * is_list),
        _span(seen.lengths),
        present,
        f"{seen.total_bytes / survey.record_bytes:.1%}",
        ", ".join(values),
    ]


def _listed(counts: Counter[str]) -> str:
    return min(counts) if len(counts) == 1 else ", ".join(f"{name} ({n:,})" for name, n in counts.most_common())


def _span(span: Span) -> str:
    if span.low is None:
        return ""
    low, high = (str(np.float32(end)) if isinstance(end, float) else f"{end:,}" for end in (span.low, span.high))
    return low if low == high else f"{low} to {high}"
