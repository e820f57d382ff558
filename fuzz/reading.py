"""What the harnesses of file formats share: every way to read a file must give the same elements.

Two bytes of choices lie in front of each input. The first is the harness's own, and the second is used here.
"""

import gzip
import os
import sys
import tempfile
import warnings
from contextlib import contextmanager
from pathlib import Path

import atheris
import numpy as np
from instrumenting import instrument

from feedline import Block, DataLossError, File
from feedline.failures import is_skippable
from feedline.formats import indexing
from feedline.formats.access import RecordTable
from feedline.storage import buffering

BAD = "a bad element"
MOST_ELEMENTS = 5000


class Refused(Exception):
    """The rest of a file cannot be read, and the error said so clearly."""


@contextmanager
def clear_errors(*names):
    """Lets through, as `Refused`, only errors that have one of these names in their message."""
    try:
        yield
    except (ValueError, DataLossError) as error:
        if not any(str(name) in str(error) for name in names):
            raise
        raise Refused from error


def comparable(value):
    """Tells 1 from 1.0 and True, and takes NaN for equal to itself."""
    if isinstance(value, dict):
        return {key: comparable(inner) for key, inner in value.items()}
    if isinstance(value, np.ndarray | np.void):
        if value.dtype.names:
            return {name: comparable(np.asarray(value)[name]) for name in value.dtype.names}
        return value.dtype.name, value.shape, value.astype(value.dtype.newbyteorder("=")).tobytes()
    return repr(value)


def stream(format, path, block=Block()):  # noqa: B008
    """The elements, with `BAD` for each bad one, and the place after each good one by its number."""
    elements, places = [], {}
    with clear_errors(path):
        for part in format.read(File(str(path)), block):
            if isinstance(part, Exception):
                assert isinstance(part, ValueError | DataLossError) and str(path) in str(part), repr(part)
                if not is_skippable(part):  # A pipeline would end here, even under `ignore_errors`.
                    raise Refused from part
                elements.append(BAD)
                continue
            if len(elements) + len(part.chunk) > MOST_ELEMENTS:
                raise Refused
            for count, row in enumerate(part.chunk.rows(), 1):
                elements.append(row)
                places[len(elements)] = part.place_after(count)
    return elements, places


def assert_same(found, expected):
    assert list(map(comparable, found)) == list(map(comparable, expected)), f"{found!r} is not {expected!r}"


def read_every_way(format, path, choice):
    """The elements of a file, once another way to read it has given the same. Raises `Refused` if it is unreadable."""
    with clear_errors(path):
        format = format.resolved([File(str(path))])
    elements, places = stream(format, path)
    way, fraction = _WAYS[choice % len(_WAYS)], choice / 256
    try:
        assert_same(way(format, path, elements, places, fraction), elements)
    except Refused as refusal:
        raise AssertionError(f"{way.__name__} refuses a file that streams") from refusal
    return elements


def _by_index(format, path, elements, places, fraction):
    assert indexing.count(format, [str(path)]) == len(elements)
    if not elements or format.index(File(str(path))) is None:
        return elements
    table, found = RecordTable.of_all(format, [str(path)]), [BAD] * len(elements)
    good = [number for number, element in enumerate(elements) if element is not BAD][::-1]
    for number, row in zip(good, table.gather(np.array(good)).rows() if good else [], strict=True):
        found[number] = row
    for number in [number for number, element in enumerate(elements) if element is BAD][:3]:
        try:
            with clear_errors(path):
                (found[number],) = table.gather(np.array([number])).rows()
        except Refused:
            continue
    return found


def _by_resuming(format, path, elements, places, fraction):
    if not places:
        return elements
    done = list(places)[int(fraction * len(places))]
    return elements[:done] + stream(format, path, Block(place=places[done]))[0]


def _in_two_blocks(format, path, elements, places, fraction):
    if not format.takes_any_range(File(str(path))):
        return elements
    middle = int(fraction * path.stat().st_size)
    return stream(format, path, Block(0, middle))[0] + stream(format, path, Block(middle))[0]


def _with_small_buffers(format, path, elements, places, fraction):
    with buffering.allowing(16 + int(fraction * 256)):
        return stream(format, path)[0]


def _compressed(format, path, elements, places, fraction):
    if File(str(path)).is_compressed or path.read_bytes().startswith(b"PK"):  # Wrappers are not nested.
        return elements
    packed = path.with_name(path.name + ".gz")
    packed.write_bytes(gzip.compress(path.read_bytes(), 1))
    return stream(format, packed)[0]


_WAYS = [_by_index, _by_resuming, _in_two_blocks, _with_small_buffers, _compressed]


def run(check, modules, **options):
    """Fuzzes `check(folder, content, choice, way)`. Each input has a new folder, so that nothing is remembered."""

    def fuzz(data):
        choice, way = data[:2].ljust(2, b"\0")
        with tempfile.TemporaryDirectory() as folder:
            os.environ["FEEDLINE_CACHE_DIR"] = f"{folder}/cache"
            try:
                check(Path(folder), data[2:], choice, way)
            except Refused:
                return

    warnings.simplefilter("ignore")
    instrument(*modules)
    atheris.Setup(sys.argv, fuzz, **options)
    atheris.Fuzz()
