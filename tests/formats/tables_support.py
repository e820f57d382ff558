"""Ways to look at what a file format reads."""

import json

import numpy as np

from feedline.elements.structure import map_leaves
from tests.record_files import read_file_as


def plain(element):
    """The element in Python's own types, with "nan" for NaN so that it compares equal."""

    def leaf(value):
        value = value.to_list() if hasattr(value, "to_list") else value
        value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
        if isinstance(value, list):
            return list(map(leaf, value))
        return "nan" if value != value else value

    return map_leaves(leaf, element)


def stream(form, path, place=None):
    """The elements, with each fault that was yielded in its place."""
    found = []
    for block in read_file_as(form, str(path), place):
        found += [block] if isinstance(block, Exception) else map(plain, block.chunk.rows())
    return found


def assert_resumes_everywhere(form, path):
    def from_place(place):
        return [str(item) if isinstance(item, Exception) else item for item in stream(form, path, place)]

    whole, done = from_place(None), 0
    assert whole
    for block in read_file_as(form, str(path)):
        if isinstance(block, Exception):
            done += 1
            continue
        for count in range(len(block.chunk) + 1):
            assert from_place(json.loads(json.dumps(block.place_after(count)))) == whole[done + count :]
        done += len(block.chunk)
