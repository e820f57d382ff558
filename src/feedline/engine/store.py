"""The key-value store of a torch or JAX job, through which ranks communicate with no collective call."""

from __future__ import annotations

import hashlib
import os
import select
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from feedline.engine.launchers import jax_client, torch_group

lost: set[int] = set()  # The ids of groups whose store must not be used again.


class _Torch:
    def __init__(self) -> None:
        self._torch = torch_group()
        self.group = self._torch.group.WORLD

    def ranks(self) -> tuple[int, int] | None:
        return None if self._torch.get_backend() == "fake" else (self._torch.get_rank(), self._torch.get_world_size())

    def sequence(self) -> int | None:
        try:
            return int(self.group._get_sequence_number_for_group())
        except (AttributeError, RuntimeError):  # Not every backend counts its collectives.
            return None

    def get(self, key: str) -> Any:
        store = self._torch.distributed_c10d._get_default_store()
        inner = store
        while hasattr(inner, "underlying_store"):
            inner = inner.underlying_store
        if hasattr(inner, "port") and _hung_up(inner.port):
            raise ConnectionError  # torch would raise too, but only after printing a C++ stack trace.
        return store.get(key) if store.check([key]) else None  # `get` alone would wait for the key.

    def get_many(self, keys: Sequence[str]) -> list[Any]:
        store = self._torch.distributed_c10d._get_default_store()
        if len(keys) > 1 and self.get(keys[0]) is not None and store.check(list(keys)):
            return list(store.multi_get(list(keys)))
        return list(map(self.get, keys))

    def set(self, key: str, value: str) -> None:
        self._torch.distributed_c10d._get_default_store().set(key, value)

    def delete(self, key: str) -> None:
        self._torch.distributed_c10d._get_default_store().delete_key(key)


class _Jax:
    def __init__(self) -> None:
        self.group = jax_client()
        # Before JAX 0.5 only a folder of keys can be read without waiting, so there each key is a folder.
        self._ending = "" if hasattr(self.group, "key_value_try_get") else "/value"

    def ranks(self) -> tuple[int, int] | None:
        return sys.modules["jax"].process_index(), sys.modules["jax"].process_count()

    def sequence(self) -> int | None:
        return None

    def get(self, key: str) -> Any:
        if self._ending:
            return dict(self.group.key_value_dir_get(key)).get(key + self._ending)
        try:
            return self.group.key_value_try_get(key)
        except RuntimeError as error:
            if "NOT_FOUND" in str(error):
                return None
            raise

    def get_many(self, keys: Sequence[str]) -> list[Any]:
        return list(map(self.get, keys))

    def set(self, key: str, value: str) -> None:
        self.group.key_value_set(key + self._ending, value, allow_overwrite=True)

    def delete(self, key: str) -> None:
        self.group.key_value_delete(key + self._ending)


Store = _Torch | _Jax


def _hung_up(port: int) -> bool:
    """Whether a server on that port has closed a connection of this process. It is always false outside Linux."""
    import socket

    if sys.platform == "linux":
        poll = select.poll()
        for name in os.listdir("/proc/self/fd"):
            poll.register(int(name), select.POLLRDHUP)
        for descriptor, events in poll.poll(0):
            if events & select.POLLRDHUP:
                with suppress(OSError), socket.fromfd(descriptor, socket.AF_INET6, socket.SOCK_STREAM) as connection:
                    if connection.getpeername()[1:2] == (port,):
                        return True
    return False


def stores() -> list[Store]:
    kinds: list[tuple[Callable[[], Store], Any]] = [(_Torch, torch_group()), (_Jax, jax_client())]
    return [store for store in (kind() for kind, found in kinds if found) if id(store.group) not in lost]


def prefix_of(dataset: str) -> str:
    restart = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")  # torchrun's store outlives its workers.
    return f"feedline/{restart}/{hashlib.sha256(dataset.encode(errors='backslashreplace')).hexdigest()[:32]}"
