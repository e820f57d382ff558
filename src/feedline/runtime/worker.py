"""A worker process: it answers one request at a time, and dies with its parent."""

from __future__ import annotations

import fcntl
import os
import signal
import socket
import sys
from typing import Any

from feedline.core.fingerprint import fingerprint
from feedline.runtime import channel, task
from feedline.runtime.parcels import Parcel, TransportError, pack, pack_error, pack_outcome, unpack
from feedline.runtime.task import Job, Outcome, Task


def summary(outcome: Outcome) -> str:
    """Equal for equal results."""
    return fingerprint((outcome.chunk.rows(), type(outcome.error).__name__)).digest


class _Server:
    loaded: Task

    def locate(self, folder: str, path: list[str]) -> Parcel:
        os.chdir(folder)
        sys.path[:] = path
        return pack(None)

    def load(self, loaded: Task) -> Parcel:
        self.loaded = loaded
        return pack(None)

    def run(self, job: Job) -> Parcel:
        return pack_outcome(self.loaded.run(job))

    def digest(self) -> Parcel:
        return pack(fingerprint(self.loaded.steps).digest)

    def answer(self, parcel: Parcel) -> Parcel:
        try:
            request: tuple[Any, ...] = unpack(parcel, in_worker=True)
        except Exception as error:
            failure = TransportError(
                f"A worker cannot unpickle what it was sent ({error!r}). "
                'Make it importable from a fresh interpreter, or use executor="thread".'
            )
            failure.__cause__ = error
            return pack_error(failure)
        try:
            reply: Parcel = getattr(self, request[0])(*request[1:])
        except BaseException as error:
            return pack_error(error)
        return reply


def main(connection_fd: int, lifeline_fd: int) -> None:
    # The kernel sends SIGKILL when the parent's end of this pipe closes, whatever this process is doing by then.
    fcntl.fcntl(lifeline_fd, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline_fd, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline_fd, fcntl.F_SETFL, os.O_ASYNC)
    os.set_inheritable(connection_fd, False)
    task.in_worker = True
    server = _Server()
    with socket.socket(fileno=connection_fd) as connection:
        try:
            while True:
                channel.send(connection, server.answer(channel.receive(connection)))
        except (EOFError, ConnectionError):
            return
