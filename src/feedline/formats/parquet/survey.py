"""What the files say of their columns: from their footers, and from their rows where a footer is silent."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from feedline.errors import DataLossError
from feedline.failures import is_skippable
from feedline.formats.arrow import EXACT_IN_FLOAT, pa, pc
from feedline.formats.parquet.casts import cast, family
from feedline.formats.parquet.folders import partition_values
from feedline.formats.parquet.reader import Reader, is_damage, open_parquet
from feedline.formats.parquet.types import Leaf, flat_leaves, lacks_null
from feedline.storage import remote
from feedline.storage.files import is_remote
from feedline.storage.progress import for_each_file

_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_FEW_FILES = 16  # For up to this many local footers, threads cost more than they save.


class Statistics(NamedTuple):
    """Statistics of an integer, boolean or time leaf. A field is `None` if the footer does not have it."""

    has_null: bool | None
    bounds: tuple[int, int] | None  # The minimum and maximum, widened to include 0.


@dataclass
class Footer:
    """A summary of a file's footer. It is kept small, since there may be many thousands of files."""

    path: str
    sizes: list[int]  # The rows in each row group.
    schema: Any
    leaves: tuple[Leaf, ...]
    statistics: dict[str, Statistics]
    int96_bytes: dict[str, int]


def read_footers(paths: Sequence[str], columns: Collection[str] | None) -> list[Footer]:
    """Reads the footers of the files that have rows.

    A damaged file is left for the reader to report. Its error is raised here only if no file has rows, or if it cannot
    be skipped and comes before the first file that has rows.
    """

    def read(path: str) -> Footer | DataLossError:
        try:
            with open_parquet(path) as reader:
                return footer_of(reader, path, columns)
        except DataLossError as error:
            return error

    if any(map(is_remote, paths)):
        found = remote.map_requests(read, paths)
    else:
        found = for_each_file(read, paths, len(paths) > _FEW_FILES)
    footers = [each for each in found if isinstance(each, Footer) and any(each.sizes)]
    for each in found:
        if footers and each is footers[0]:
            break
        if isinstance(each, DataLossError) and not (footers and is_skippable(each)):
            raise each
    return footers


def footer_of(reader: Reader, path: str, columns: Collection[str] | None) -> Footer:
    groups = [reader.metadata.row_group(index) for index, size in enumerate(reader.sizes) if size]
    footer = Footer(path, reader.sizes, reader.schema, reader.leaves, {}, {})
    for number, leaf in enumerate(reader.leaves):
        if columns is not None and leaf.column not in columns:
            continue
        if number in reader.int96:
            footer.int96_bytes[leaf.name] = sum(group.column(number).total_compressed_size for group in groups)
        elif lacks_null(leaf.dtype) or "[" in leaf.dtype:
            found = _statistics([group.column(number).statistics for group in groups], leaf.dtype)
            is_required = not reader.metadata.schema.column(number).max_definition_level
            footer.statistics[leaf.name] = found._replace(has_null=False) if is_required else found
    return footer


def _statistics(chunks: Sequence[Any], dtype: str) -> Statistics:
    counts = [chunk.null_count if chunk is not None and chunk.has_null_count else None for chunk in chunks]
    has_null = any(counts) or (None if None in counts else False)
    filled = [chunk for chunk in chunks if chunk is None or chunk.has_min_max or chunk.num_values]
    if dtype == "bool":
        return Statistics(has_null, (0, 1))
    if not all(chunk is not None and chunk.has_min_max for chunk in filled):
        return Statistics(has_null, None)
    ends = [0, *(chunk.min_raw for chunk in filled), *(chunk.max_raw for chunk in filled)]
    if dtype.startswith("uint"):  # Parquet stores unsigned integers as signed ones.
        ends = [end % 2 ** (64 if dtype == "uint64" else 32) for end in ends]
    return Statistics(has_null, (min(ends), max(ends)))


def _values(path: str, leaf: Leaf) -> Iterator[Any]:
    with open_parquet(path) as reader:
        reader.select([leaf.column], range(len(reader.sizes)))
        for index in range(len(reader.sizes)):
            try:
                for batch in reader.batches(index):
                    flat = flat_leaves(batch.columns[leaf.column], leaf.column)
                    yield from (values for name, values in flat if name == leaf.name)
            except (pa.ArrowException, OSError) as error:
                if not is_damage(error, path):  # The reader reports damage when it gets there.
                    raise


def measured(footer: Footer, leaf: Leaf) -> Statistics:
    """Computes and records an integer or boolean leaf's statistics from its rows, when the footer lacks them."""
    has_null, ends = False, [0]
    for values in _values(footer.path, leaf):
        has_null = has_null or bool(values.null_count)
        ends = [min(ends), max(ends), *(int(end or 0) for end in pc.min_max(values).as_py().values())]
    found = footer.statistics[leaf.name] = Statistics(has_null, (min(ends), max(ends)))
    return found


def survives(path: str, leaf: Leaf, dtype: str) -> bool:
    """Whether every value of the leaf can be cast to `dtype` without loss."""
    return not any(cast(values, dtype)[1].any() for values in _values(path, leaf))


def partition_dtype(key: str, paths: Sequence[str], stored_as: Collection[str], is_filled: bool) -> str:
    """Chooses a dtype for a partition column that loses nothing of the folder names.

    `stored_as` has the column's types in the files that contain it. Large integers with a null become text, since no
    numeric type holds both, unless `is_filled` says that the null is handled another way.
    """
    values = {partition_values(path).get(key) for path in paths}
    texts = {value for value in values if value is not None}
    if stored_as and (any(family(dtype) != "number" for dtype in stored_as) or not texts):
        return min(stored_as)
    if not texts:
        return "str"
    if texts <= {"true", "false"} or texts <= {"True", "False"}:
        return "bool"
    whole = {text: int(text) for text in texts if _WHOLE_NUMBER.fullmatch(text)}
    largest = max(map(abs, whole.values()), default=0)
    fit = len(whole) == len(texts) and all(-(2**63) <= number < 2**63 for number in whole.values())
    if fit and (None not in values or is_filled or stored_as):
        return "int64"
    if largest < EXACT_IN_FLOAT and all(map(_is_float, texts - whole.keys())):
        return "int64" if len(whole) == len(texts) else "float64"
    return "str"


def _is_float(text: str) -> bool:
    with suppress(ValueError):
        return repr(float(text)) == text and any(map(str.isdigit, text))
    return False


def partition_statistics(value: str | None, dtype: str) -> Statistics:
    number = int(value) if value and dtype != "bool" and _WHOLE_NUMBER.fullmatch(value) else 0
    return Statistics(value is None, (min(0, number), max(0, number)))


def leaves_by_name(footers: Sequence[Footer]) -> list[Mapping[tuple[str, str], Leaf]]:
    """Each file's leaves, keyed by column and name. Files with the same schema share one mapping."""
    shared = {id(footer.leaves): footer.leaves for footer in footers}
    named = {key: {leaf[:2]: leaf for leaf in leaves} for key, leaves in shared.items()}
    return [named[id(footer.leaves)] for footer in footers]
