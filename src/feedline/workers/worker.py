"""A worker process: it answers one request at a time, and dies with its parent."""

from __future__ import annotations

import os
import socket
import sys
from contextlib import ExitStack
from typing import Any

from feedline.errors import WorkerError
from feedline.persist.fingerprint import fingerprint
from feedline.workers import channel, system
from feedline.workers.mirror import Load
from feedline.workers.pickling import Pickled, TransportError, pack, pack_error, pack_outcome, unpack
from feedline.workers.surroundings import Imitation, Overrides, Surroundings
from feedline.workers.task import Job, Outcome, Task


def summary(outcome: Outcome) -> str:
    """Returns a digest that is equal for outcomes with equal results."""
    return fingerprint((outcome.chunk.rows(), type(outcome.error).__name__)).digest


def _unreadable(error: Exception) -> TransportError:
    return TransportError(
        f"A worker cannot unpickle what it was sent ({error!r}). "
        'Make it importable from a fresh interpreter, or use executor="thread".'
    )


class _Server:
    loaded: Task

    def __init__(self) -> None:
        self._first_environment = dict.fromkeys(os.environ)
        self._imitating = ExitStack()

    def imitate(self, surroundings: Surroundings) -> Pickled:
        os.chdir(surroundings.folder)
        sys.path[:] = surroundings.path
        self._imitating.close()
        environment = self._first_environment | surroundings.environment
        self._imitating.enter_context(Imitation(surroundings._replace(environment=environment)))
        return pack(None)

    def load(self, load: Load) -> Pickled:
        try:
            self.loaded = load.open(Overrides())
        except WorkerError:
            raise
        except Exception as error:
            raise _unreadable(error) from error
        return pack(None)

    def run(self, job: Job) -> Pickled:
        return pack_outcome(self.loaded.run_in_worker(job))

    def answer(self, pickled: Pickled) -> Pickled:
        try:
            request: tuple[Any, ...] = unpack(pickled, in_worker=True)
        except Exception as error:
            failure = _unreadable(error)
            failure.__cause__ = error
            return pack_error(failure)
        try:
            reply: Pickled = getattr(self, request[0])(*request[1:])
        except BaseException as error:
            return pack_error(error)
        return reply


def main(connection_fd: int, lifeline_fd: int) -> None:
    os.set_inheritable(connection_fd, False)
    system.die_when_closed(lifeline_fd)
    server = _Server()
    with socket.socket(fileno=connection_fd) as connection:
        # A child that kept the socket open would hide this process's end from the parent.
        os.register_at_fork(after_in_child=connection.close)
        try:
            while True:
                channel.send(connection, server.answer(channel.receive(connection)))
        except (EOFError, ConnectionError):
            return
