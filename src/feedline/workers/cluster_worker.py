"""A Ray worker's side of a job.

The worker may serve other stages, ranks and programs too, so each job restores whatever it changed.
"""

from __future__ import annotations

import contextlib
import os
import re
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from feedline.errors import WorkerError
from feedline.workers import pickling
from feedline.workers.mirror import Load
from feedline.workers.pickling import (
    Buffers,
    Pickled,
    TransportError,
    pack,
    pack_error,
    pack_outcome,
    to_buffers,
    unpack,
)
from feedline.workers.surroundings import Imitation, Overrides
from feedline.workers.task import Outcome, Task

PACKAGE_ADVICE = "Install it on every node, or name it in the runtime_env of ray.init."


class Header(NamedTuple):
    sender: str
    number: int  # The task's number among those of its sender.
    open_numbers: list[int]
    folder: str
    beat_seconds: float


class Reply(NamedTuple):
    answer: Buffers
    host: str
    unseen: list[str]  # Paths that the outcome's error names, and that this worker cannot read.


class _Loaded(NamedTuple):
    task: Task
    classes: dict[type, int]
    imitation: Imitation
    overrides: Overrides


_loaded: dict[tuple[str, int], _Loaded] = {}


def from_buffers(parts: Buffers) -> Pickled:
    """Copies a pickle out of Ray's object store, so that its arrays are writable and keep no part of the store."""
    return Pickled(parts[0].tobytes(), [part.copy() for part in parts[1:]])


def serve(header: Header, sent_task: Buffers, job: Buffers | None) -> Reply:
    """Runs one job and returns the reply. With no job, it only loads the task."""
    unseen: list[str] = []
    try:
        with _beating(header), _working_in(header.folder), _load(header, sent_task) as loaded:
            if job is None:
                answer = pack(None)
            else:
                outcome: Outcome = loaded.run_in_worker(_unpack(lambda: unpack(from_buffers(job), in_worker=True)))
                unseen = [path for path in _paths_named(outcome.error) if not os.access(path, os.R_OK)]
                answer = pack_outcome(outcome)
    except BaseException as error:
        answer = pack_error(error)
    return Reply(to_buffers(answer), os.uname().nodename, unseen)


@contextlib.contextmanager
def _load(header: Header, sent_task: Buffers) -> Iterator[Task]:
    for sender, number in list(_loaded):
        if sender == header.sender and number not in header.open_numbers:
            del _loaded[sender, number]
    key = header.sender, header.number
    if key not in _loaded:
        load: Load
        surroundings, load = _unpack(lambda: unpack(from_buffers(sent_task)))
        imitation, overrides = Imitation(surroundings), Overrides()
        with imitation, overrides:
            task = _unpack(lambda: load.open(overrides))
        _loaded[key] = _Loaded(task, dict(pickling._received_classes), imitation, overrides)
    loaded = _loaded[key]
    # Ranks that got a class from one driver send it under different numbers. Each must get its own number back.
    pickling._received_classes.update(loaded.classes)
    with loaded.imitation, loaded.overrides:
        yield loaded.task


def _unpack(read: Callable[[], Any]) -> Any:
    try:
        return read()
    except WorkerError:
        raise
    except ImportError as error:
        raise lacking(os.uname().nodename, error) from error
    except Exception as error:
        raise TransportError(
            f"A Ray worker cannot unpickle what it was sent ({error!r}). Give every node the same packages."
        ) from error


def lacking(host: str, error: BaseException) -> WorkerError:
    return WorkerError(f"A Ray worker on {host} lacks a package ({error}). {PACKAGE_ADVICE}")


@contextlib.contextmanager
def _working_in(folder: str) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        # A node without the sender's folder stays in its own, which is where Ray puts an uploaded `working_dir`.
        with contextlib.suppress(OSError):
            stack.enter_context(contextlib.chdir(folder))
        yield


@contextlib.contextmanager
def _beating(header: Header) -> Iterator[None]:
    """Shows the sender's `Watchdog` that a long job is running."""
    from ray.experimental.internal_kv import _internal_kv_put

    done = threading.Event()

    def beat() -> None:
        while not done.wait(header.beat_seconds):
            _internal_kv_put(header.sender, os.urandom(8))

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _paths_named(error: BaseException | None) -> list[str]:
    """The files that an error, or one that led to it, failed to open. Some libraries name them only in the message."""
    paths, seen = [], set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        if isinstance(error, OSError) and isinstance(error.filename, (str, bytes, os.PathLike)):
            paths.append(os.fsdecode(error.filename))
        elif isinstance(error, (FileNotFoundError, PermissionError)):
            paths += [word for word in re.split(r"""[\s'",:]+""", str(error)) if re.search(r"[./]\w", word)]
        error = error.__cause__ or error.__context__
    return [path for path in paths if "\0" not in path]
