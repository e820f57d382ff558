"""The methods that change only how fast elements come."""

from __future__ import annotations

import errno
import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from feedline.dataset import arguments as check
from feedline.dataset.base import Recipe
from feedline.engine import passes
from feedline.engine.options import AUTOTUNE, Options
from feedline.engine.origin import Origin
from feedline.engine.settling import job_rank, settled
from feedline.iterator import Pass, options_of
from feedline.plan.mistakes import warn_if_endless
from feedline.stages.cache import Cache
from feedline.stages.prefetch import Prefetch
from feedline.stages.settings import WithOptions
from feedline.storage.files import is_remote

if TYPE_CHECKING:
    from feedline.dataset import Dataset


def _shown(version: Any) -> Any:
    """For a checkpoint, so the same in every process."""
    from feedline.persist.fingerprint import fingerprint

    return version if isinstance(version, str | int | float | None) else fingerprint(version).digest[:12]


def _local_folder(path: str | os.PathLike[str], may_be_read_only: bool) -> str:
    if is_remote(os.fspath(path)):
        raise ValueError(f"{path} is remote, but these files are read by mapping. Give a local folder.")
    folder = os.path.abspath(path)
    try:
        os.makedirs(folder, exist_ok=True)
        if not os.access(folder, os.W_OK | os.X_OK) and not (may_be_read_only and os.listdir(folder)):
            raise PermissionError(errno.EACCES, "Permission denied")
    except OSError as error:
        raise OSError(error.errno, f"Cannot write to this folder ({error.strerror}); choose another", folder) from None
    return folder


class Performance(Recipe):
    def prefetch(self, buffer_size: int | None = AUTOTUNE, name: str | None = None) -> Dataset:
        """Keeps up to `buffer_size` elements ready, from a thread of its own.

        >>> len(list(fl.Dataset.range(3).prefetch(fl.AUTOTUNE)))
        3
        """
        if buffer_size == 0:
            return self._wrap(self._stage)
        return self._wrap(
            Prefetch(self._call("prefetch", name), self._stage, check.workers(buffer_size, "buffer_size") or AUTOTUNE)
        )

    def cache(self, filename: str | os.PathLike[str] = "", name: str | None = None, *, version: Any = None) -> Dataset:
        """Keeps the elements for later passes: in memory, or in the folder `filename` for later runs too.

        A cache on disk is rebuilt when the stages before it, their functions, or the files that they read change.
        For what it cannot see, such as a database, change `version`. A cache in memory keeps what it first read.

        >>> calls = []
        >>> ds = fl.Dataset.range(3).map(calls.append).cache()
        >>> len(list(ds) + list(ds)), len(calls)
        (6, 3)
        """
        path = _local_folder(filename, may_be_read_only=True) if os.fspath(filename) else ""
        return self._wrap(Cache(self._call("cache", name, version=_shown(version)), self._stage, path, version))

    def snapshot(
        self,
        path: str | os.PathLike[str],
        compression: str | None = "AUTO",
        reader_func: Any = None,
        shard_func: Any = None,
        name: str | None = None,
        *,
        version: Any = None,
    ) -> Dataset:
        """`cache(path)`. `compression`, `reader_func` and `shard_func` have no effect.

        >>> list(map(int, fl.Dataset.range(2).snapshot("snapshot")))
        [0, 1]
        """
        return self.cache(path, name, version=version)

    def save(
        self,
        path: str | os.PathLike[str],
        compression: str | None = None,
        shard_func: Any = None,
        checkpoint_args: Any = None,
    ) -> None:
        """Writes one pass to a folder for `Dataset.load`, in place of an earlier save.

        After `distribute` or `shard` each rank writes its own part, and `load` joins them. The other arguments have no
        effect.

        >>> fl.Dataset.range(3).save("numbers")
        >>> len(fl.Dataset.load("numbers"))
        3
        """
        from feedline.stages.caching.saved import keeping_the_remainder, part_of, save

        warn_if_endless(Origin("save"), self._stage)
        folder = _local_folder(path, may_be_read_only=False)
        rank = job_rank(self._stage)
        stage = keeping_the_remainder(settled(self._stage, rank))
        with Pass(stage, passes.take(self._stage)) as running:
            save(running.chunks(), folder, part_of(stage, rank))

    def with_options(self, options: Options, name: str | None = None) -> Dataset:
        """Sets options for the whole pipeline. Later ones override earlier ones where they differ from the default.

        >>> fl.Dataset.range(3).with_options(fl.Options(ram_budget=2**30)).options().ram_budget
        1073741824
        """
        if not isinstance(options, Options):
            raise TypeError(f"with_options takes fl.Options, not {type(options).__module__}.{type(options).__name__}.")
        return self._wrap(WithOptions(self._call("with_options", name), self._stage, replace(options)))

    def options(self) -> Options:
        """The options that this pipeline will run with.

        >>> fl.Dataset.range(3).options().deterministic
        True
        """
        return options_of(self._stage)

    def close(self) -> None:
        """Ends the worker processes and frees the memory that wait for the next pass. So does dropping the dataset.

        >>> ds = fl.Dataset.range(2).map(int, 1, executor="process")
        >>> list(ds)
        [0, 1]
        >>> ds.close()
        """
        for stage in self._stage.walk():
            stage.origin.release()
