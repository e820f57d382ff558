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
from feedline.plan.mistakes import warn_if_endless

if TYPE_CHECKING:
    from feedline.dataset import Dataset


def _shown(version: Any) -> Any:
    """Returns a cache's version in a form for checkpoints, which is the same in every process."""
    from feedline.persist.fingerprint import fingerprint

    return version if isinstance(version, str | int | float | None) else fingerprint(version).digest[:12]


def _local_folder(path: str | os.PathLike[str], may_be_read_only: bool) -> str:
    from feedline.storage.files import is_remote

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
        """Prepares elements on a background thread while your training step runs. Put it last in the pipeline.

        Args:
            buffer_size: How many elements to keep ready. After `batch`, an element is a batch. By default feedline
                chooses, and 0 turns prefetching off.
            name: A label for this stage in reports and error messages.

        Examples:
            >>> len(list(fl.Dataset.range(3).prefetch(fl.AUTOTUNE)))
            3
        """
        from feedline.stages.prefetch import Prefetch

        if buffer_size == 0:
            return self._wrap(self._stage)
        return self._wrap(
            Prefetch(self._call("prefetch", name), self._stage, check.workers(buffer_size, "buffer_size") or AUTOTUNE)
        )

    def cache(self, filename: str | os.PathLike[str] = "", name: str | None = None, *, version: Any = None) -> Dataset:
        """Stores the elements during the first epoch, so that later epochs need not compute them again.

        Put it after slow stages that give the same result every time, and before `shuffle` and random augmentation.

        A cache on disk is rebuilt when the stages before it, their functions, or the files that they read change. A
        cache in memory keeps what it first read.

        Args:
            filename: A local folder to store the elements in, so that later runs can use them too. By default they are
                kept in memory, and spill to disk if they outgrow the RAM budget.
            name: A label for this stage in reports and error messages.
            version: Any value, such as a number or a date. Change it to rebuild a cache on disk after a change that
                feedline cannot see, such as in a database.

        Examples:
            >>> calls = []
            >>> ds = fl.Dataset.range(3).map(calls.append).cache()
            >>> len(list(ds) + list(ds)), len(calls)
            (6, 3)
        """
        from feedline.stages.cache import Cache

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
        """Stores the elements on disk for later epochs and later runs. It is the same as `cache(path)`.

        Args:
            path: The local folder to store the elements in.
            compression: Has no effect. It is accepted so that code written for TensorFlow runs unchanged.
            reader_func: Has no effect. It is accepted so that code written for TensorFlow runs unchanged.
            shard_func: Has no effect. It is accepted so that code written for TensorFlow runs unchanged.
            name: A label for this stage in reports and error messages.
            version: Any value. Change it to rebuild the snapshot, as for `cache`.

        Examples:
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
        """Runs one epoch now, and writes its elements to a folder that `Dataset.load` can open.

        After `distribute` or `shard`, call it on every rank. Each writes its own part, and `load` joins them.

        Args:
            path: The local folder to write to. It is created if needed, and an earlier save there is replaced.
            compression: Has no effect. It is accepted so that code written for TensorFlow runs unchanged.
            shard_func: Has no effect. It is accepted so that code written for TensorFlow runs unchanged.
            checkpoint_args: Has no effect. It is accepted so that code written for TensorFlow runs unchanged.

        Examples:
            >>> fl.Dataset.range(3).save("numbers")
            >>> len(fl.Dataset.load("numbers"))
            3
        """
        from feedline.iterator import Pass
        from feedline.stages.caching.saved import keeping_the_remainder, part_of, save

        warn_if_endless(Origin("save"), self._stage)
        folder = _local_folder(path, may_be_read_only=False)
        rank = job_rank(self._stage)
        stage = keeping_the_remainder(settled(self._stage, rank))
        with Pass(stage, passes.take(self._stage)) as running:
            save(running.chunks(), folder, part_of(stage, rank))

    def with_options(self, options: Options, name: str | None = None) -> Dataset:
        """Sets options, such as a limit on cores or memory, for the whole pipeline, wherever in it you call this.

        Args:
            options: An `fl.Options`. If you set options more than once, later values replace earlier ones, except for
                those left at their defaults.
            name: A label for this stage in reports and error messages.

        Examples:
            >>> fl.Dataset.range(3).with_options(fl.Options(ram_budget=2**30)).options().ram_budget
            1073741824
        """
        from feedline.stages.settings import WithOptions

        if not isinstance(options, Options):
            raise TypeError(f"with_options takes fl.Options, not {type(options).__module__}.{type(options).__name__}.")
        return self._wrap(WithOptions(self._call("with_options", name), self._stage, replace(options)))

    def options(self) -> Options:
        """Returns the options that this pipeline will run with.

        Examples:
            >>> fl.Dataset.range(3).options().deterministic
            True
        """
        from feedline.iterator import options_of

        return options_of(self._stage)

    def close(self) -> None:
        """Ends the worker processes that wait between epochs, and frees the memory that is kept for the next.

        You seldom need it, since the same happens when the dataset is garbage-collected. The dataset can still be used
        afterwards.

        Examples:
            >>> ds = fl.Dataset.range(2).map(int, 1, executor="process")
            >>> list(ds)
            [0, 1]
            >>> ds.close()
        """
        for stage in self._stage.walk():
            stage.origin.release()
