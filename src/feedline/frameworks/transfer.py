"""Sending batches from one process of a job to another, through the job's store."""

from __future__ import annotations

import io
import json
import pickle
import sys
import uuid
from base64 import b64decode, b64encode
from collections import deque
from functools import partial
from typing import Any

import cloudpickle

from feedline.errors import WorkerError
from feedline.frameworks.exchange import Exchange

_PART_BYTES = 2 << 20  # torch's store drops the connection if a value is over 8 MiB.
# A process sends at most this many steps ahead of its receivers, so that the store holds only a few batches for each.
_STEPS_AHEAD = 4


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        # Every rank runs the same script, and a copy of a class would not be the class that the receiver knows.
        if isinstance(value, type) and vars(sys.modules["__main__"]).get(value.__qualname__) is value:
            return NotImplemented
        return super().reducer_override(value)


def _pickled(batch: Any) -> memoryview:
    stream = io.BytesIO()
    try:
        _Pickler(stream, protocol=5).dump(batch)
    except Exception as error:
        raise WorkerError(
            f"This rank has more batches than another, but cannot hand them over, as they cannot be pickled ({error}). "
            'Keep only arrays and plain values in a batch, or pass remainder="wrap" to distribute().'
        ) from error
    return stream.getbuffer()


class Transfer:
    """One process's sending and receiving during an epoch. A process receives at most one batch for each step."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._sent: deque[tuple[int, int, list[str]]] = deque()  # The step, receiver and keys of unread batches.
        self._read: list[str] = []  # The keys that are yet to be deleted.
        self._last_read = -1

    def send(self, batch: Any, step: int, receivers: list[int]) -> None:
        self._await_receipts(step - _STEPS_AHEAD)
        data = _pickled(batch)
        # A peek and the epoch itself may both send this batch, and their parts must not be mixed.
        name, starts = uuid.uuid4().hex, range(0, len(data), _PART_BYTES)
        for receiver in receivers:
            parts = [f"part/{name}/{receiver}/{start}" for start in starts]
            keys = [*parts, f"batch/{step}/{receiver}"]
            self._exchange.unread.update(keys)
            for part, start in zip(parts, starts):
                # The parts go as text, since reading bytes from the store of JAX 0.4.38 crashes the process.
                self._exchange.put(part, b64encode(data[start : start + _PART_BYTES]).decode())
            self._exchange.put(keys[-1], json.dumps(parts))
            self._sent.append((step, receiver, keys))

    def receive(self, step: int, sender: int) -> Any:
        if self._read and self._exchange.is_confirmed:  # The sender may be waiting for that before it sends more.
            self._acknowledge()
        key = f"batch/{step}/{self._exchange.process}"
        listed = self._exchange.poll(partial(self._exchange.look_up, key), sender, step)
        if listed is None:
            raise self._exchange.stopped(sender, step)
        parts = json.loads(listed)
        data = b"".join(b64decode(self._exchange.look_up(part)) for part in parts)
        self._read, self._last_read = [*self._read, key, *parts], step
        if self._exchange.is_confirmed:  # After a peek, the epoch itself reads the batch again.
            self._acknowledge()
        return pickle.loads(data)

    def finish(self, steps: int) -> None:
        """Clears the store, and waits for the receivers, since the store may end with this process."""
        if self._read:
            if steps:
                self._exchange.await_confirmation()
            self._acknowledge()
        self._await_receipts(steps)

    def _acknowledge(self) -> None:
        while self._read:
            self._exchange.delete(self._read.pop())
        self._exchange.put(f"received/{self._exchange.process}", str(self._last_read))

    def _await_receipts(self, last_step: int) -> None:
        while self._sent and self._sent[0][0] <= last_step:
            step, receiver, keys = self._sent.popleft()
            if self._exchange.poll(partial(self._has_received, receiver, step), receiver, step):
                self._exchange.unread.difference_update(keys)

    def _has_received(self, receiver: int, step: int) -> bool:
        return int(self._exchange.look_up(f"received/{receiver}") or -1) >= step
