"""Copying windows out of files of tokens."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline._native import framing, pad_runs
from feedline.elements.ragged import Array, Indices, copy_runs, splits_of
from feedline.formats.tokens.layout import TokenFile
from feedline.storage import remote
from feedline.storage.failures import reading, unreadable
from feedline.storage.files import FileStat, is_remote, read_range, stat
from feedline.storage.mapping import map_file

_MOST_MAPPED = 4096  # A process may have only so many mappings.
# With fewer windows per file than this, a system call for each window is cheaper than using the file's memory map.
_WORTH_MAPPING = 4


class WindowTable:
    """The windows of some files, by number. It is safe in threads, holds no descriptor, and pickles without data."""

    def __init__(self, files: Sequence[TokenFile], length: int, stride: int) -> None:
        self.files, self.length, self.stride = tuple(files), length, stride
        self.dtype = files[0].dtype.newbyteorder("=")
        self._firsts = splits_of([max((file.tokens - length) // stride + 1, 0) for file in files])
        self._offsets = np.array([file.offset for file in files])
        self._swapped = np.array([not file.dtype.isnative for file in files])
        self._addresses = tuple(os.fsencode(file.path) for file in files)
        self._is_remote = any(is_remote(file.path) for file in files)
        self._mapped: dict[int, tuple[FileStat, Array]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return WindowTable, (self.files, self.length, self.stride)

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def gather(self, indices: Indices) -> Array:
        """A row for each window."""
        slots = indices.argsort()
        files = self._firsts.searchsorted(indices[slots], "right") - 1
        starts = self._offsets[files] + (indices[slots] - self._firsts[files]) * self.stride * self.dtype.itemsize
        windows = np.empty((len(indices), self.length), self.dtype)
        rows, changes = windows.view(np.uint8), np.diff(files) != 0
        with reading():
            if self._is_remote:
                self._fetch(files, starts, rows, slots, changes | (np.diff(starts) > rows.shape[1]))
            elif len(self.files) > _MOST_MAPPED or len(indices) < _WORTH_MAPPING * (changes.sum() + 1):
                rows[slots] = self._read(files, starts, rows.shape[1])
            else:
                self._copy_mapped(files, starts, rows, slots)
        if len(swapped := slots[self._swapped[files]]):
            windows[swapped] = windows[swapped].byteswap()
        return windows

    def _copy_mapped(self, files: Indices, starts: Indices, rows: Array, slots: Indices) -> None:
        """Copies from all the files in one call, since a call for each would take longer than the copying."""
        numbers, parts = np.unique(files, return_inverse=True)
        order, width = np.empty_like(slots), rows.shape[1]
        order[slots] = np.arange(len(slots))
        sources = list(map(self._mapping, numbers.tolist()))
        pad_runs(sources, parts[order], starts[order], np.full(len(slots), width), rows.reshape(-1), width, b"\0")

    def _mapping(self, number: int) -> Array:
        """Returns a file's memory map. The file is checked each time, since reading past its end kills the process."""
        file = self.files[number]
        status = stat(file.path)
        if status.size == file.size and number not in self._mapped:
            with open(file.path, "rb", buffering=0) as opened:
                self._mapped[number] = status, map_file(opened.fileno(), file.size)
        if status.size != file.size or self._mapped[number][0] != status:
            raise _changed(file)
        return self._mapped[number][1]

    def _read(self, files: Indices, starts: Indices, width: int) -> Array:
        block = np.empty(len(files) * width, np.uint8)
        _, failure = framing.gather(
            self._addresses, files, starts, starts + width, np.arange(len(files)), False, None, block
        )
        if failure:
            file, code = self.files[files[failure[0]]], failure[2]
            raise OSError(code, os.strerror(code), file.path) if code else _changed(file)
        return block.reshape(-1, width)

    def _fetch(self, files: Indices, starts: Indices, rows: Array, slots: Indices, gaps: Array) -> None:
        """Downloads windows into `rows`. Windows that touch or overlap share a request."""

        def fetch(run: slice) -> None:
            file = self.files[files[run.start]]
            first, stop = int(starts[run.start]), int(starts[run.stop - 1]) + rows.shape[1]
            data = np.frombuffer(read_range(file.path, first, stop), np.uint8)
            if len(data) < stop - first:
                raise _changed(file)
            _copy(data, starts[run] - first, rows, slots[run])

        remote.map_requests(fetch, _runs(gaps))


def _runs(gaps: Array) -> list[slice]:
    edges = [0, *(np.flatnonzero(gaps) + 1).tolist(), len(gaps) + 1]
    return list(map(slice, edges, edges[1:]))


def _copy(data: Array, starts: Indices, rows: Array, slots: Indices) -> None:
    width = rows.shape[1]
    copy_runs(data, starts, rows.reshape(-1), slots * width, np.full(len(slots), width))


def _changed(file: TokenFile) -> OSError:
    return unreadable(OSError(f"{file.path} has changed since the dataset was made. Make the dataset again."))
