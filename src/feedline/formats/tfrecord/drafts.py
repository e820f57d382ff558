"""The unpublished files of one output, and the order that makes replacing an earlier one safe."""

from __future__ import annotations

import errno
import glob
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import BinaryIO

from feedline.formats.tfrecord import generations, leftovers
from feedline.storage import remote
from feedline.storage.files import is_remote


class Draft:
    """A local file at `temporary`, which is to become `path`, one of the files of the output `name`."""

    def __init__(self, path: str, name: str, owner: str | None = None) -> None:
        self.path = path
        self._staged: str | None = None
        if is_remote(path):
            remote.check_writable(path)
        elif os.path.isdir(path) or not os.path.basename(path):
            raise IsADirectoryError(errno.EISDIR, "Cannot write to a folder; give a file's name", path)
        # A device or a pipe must be written to: renaming would replace it.
        self._copied = is_remote(path) or (os.path.exists(path) and not os.path.isfile(path))
        self.target = path if self._copied else os.path.realpath(path)
        self._hidden = leftovers.folder_name(name if self._copied else os.path.basename(name))
        folder = os.path.join(tempfile.gettempdir() if self._copied else os.path.dirname(self.target), self._hidden)
        # Keep the end of a long name, since that is what tells shards apart.
        draft = f"{os.path.basename(path)[-48:].lstrip('.')}.{owner or leftovers.new_owner()}"
        self.temporary = leftovers.create(folder, draft, private=self._copied)

    @property
    def staging_folder(self) -> str:
        return f"{os.path.dirname(self.path)}/{self._hidden}"

    def stage(self) -> None:
        """Uploads under a hidden name, so that the slow part is over before anything is replaced."""
        self._staged = f"{self.staging_folder}/{os.path.basename(self.temporary)}"
        remote.upload(self.temporary, self._staged)

    def publish(self) -> None:
        if not self._copied:
            os.replace(self.temporary, self.target)
        elif self._staged:
            remote.retrying(self.path, partial(remote.filesystem(self.path).cp_file, self._staged, self.path))
        elif is_remote(self.path):
            remote.upload(self.temporary, self.path)
        else:
            with open(self.temporary, "rb") as source, open(self.path, "wb") as target:
                shutil.copyfileobj(source, target)
        self.discard()

    def keep(self) -> None:
        """Leaves the file for the user to recover. It is removed when the output is next published."""
        os.replace(self.temporary, self.temporary + leftovers.KEPT)
        self.temporary += leftovers.KEPT
        self._unstage()

    def discard(self) -> None:
        remove(self.temporary)
        with suppress(OSError):
            os.rmdir(os.path.dirname(self.temporary))
        self._unstage()

    def _unstage(self) -> None:
        staged, self._staged = self._staged, None
        with suppress(OSError):
            if staged:
                remove(staged)


def remove(path: str) -> None:
    with suppress(FileNotFoundError):
        if is_remote(path):
            remote.retrying(path, partial(remote.filesystem(path).rm_file, path))
        else:
            os.unlink(path)


def _remove_all(paths: Sequence[str]) -> None:
    remote.map_requests(remove, paths, any(map(is_remote, paths)))


def _block(path: str, name: str) -> None:
    """Puts a file at `path` that makes reading the set fail."""
    draft = Draft(path, name)
    try:
        with open(draft.temporary, "wb") as file:
            file.write(generations.UNFINISHED)
        draft.publish()
    finally:
        draft.discard()


def publish(name: str, drafts: Sequence[Draft], earlier: Sequence[str] = ()) -> None:
    """Replaces the files `earlier` with `drafts`, and removes what dead writers of `name` have left.

    Only one file can change at a time. So the first shard is made unreadable before any other is touched, and is
    published last. Wherever this stops, the set reads as the old one, as the new one, or not at all.
    """
    first, *rest = drafts
    targets = {draft.path: draft.target for draft in drafts}
    stale = [path for path in earlier if path not in targets]
    if rest:
        if earlier and is_remote(name):
            for draft in drafts:
                draft.stage()
        if not os.path.exists(first.path) or os.path.isfile(first.path):
            _block(first.path, name)
        _remove_all([targets.get(path, path) for path in earlier if path != first.path])
        for draft in [*rest, first]:
            draft.publish()
    elif stale:
        if is_remote(name):
            first.stage()
        with retiring(name, stale):
            first.publish()
    else:
        first.publish()
    for folder in {os.path.dirname(draft.temporary) for draft in drafts}:
        leftovers.clear(folder)
    if is_remote(name) and (rest or stale):
        with suppress(OSError):
            _remove_all(list(filter(leftovers.is_abandoned, remote.glob(f"{glob.escape(first.staging_folder)}/*"))))


@contextmanager
def retiring(name: str, stale: Sequence[str]) -> Iterator[None]:
    """Makes an earlier set of shards unreadable before the `with` block runs, and removes it afterwards."""
    if os.path.islink(stale[0]):  # Remove a link first, so that the file it points to is not overwritten.
        remove(stale[0])
    _block(stale[0], name)
    yield
    _remove_all(stale[1:])
    remove(stale[0])


@contextmanager
def publishing(path: str) -> Iterator[BinaryIO]:
    """As `files.publishing`, but it also clears the leftovers of a killed run."""
    draft = Draft(path, path)
    try:
        with open(draft.temporary, "wb") as file:
            yield file
        publish(path, [draft])
    finally:
        draft.discard()
