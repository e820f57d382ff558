"""What Ray runs: a task for each job, and actors that keep partitions open."""

from __future__ import annotations

import os
import sys
from functools import cache
from typing import Any

from feedline.workers import cluster_link as link


def _job_function() -> Any:
    # A local function travels by value, so it runs even on a worker that lacks feedline, and can say so.
    def feedline_job(version: str, path: list[str], header: tuple[Any, ...], task: Any, job: Any) -> Any:
        sys.path += [folder for folder in path if folder not in sys.path]
        try:
            from feedline.workers import cluster_worker

            found = sys.modules["feedline"].__version__
        except ImportError as error:
            found = str(error)
        if found != version:
            return f"A Ray worker on {os.uname().nodename} lacks feedline {version} (found: {found})."
        return tuple(cluster_worker.serve(cluster_worker.Header(*header), task, job))

    return feedline_job


@cache
def task_entry() -> Any:
    # Naming the strategy keeps tasks out of the trainer's placement group, whose CPUs the trainer holds.
    return link.import_ray().remote(num_cpus=1, max_retries=0, scheduling_strategy="DEFAULT")(_job_function())


@cache
def _actor_class() -> Any:
    run = _job_function()

    class FeedlinePartitions:
        def serve(self, *arguments: Any) -> Any:
            return run(*arguments)

    # The actor reserves no CPU. Otherwise its replacement could wait for ever once the cluster has lost a node.
    return link.import_ray().remote(num_cpus=0, max_restarts=0)(FeedlinePartitions)


class Actors:
    """The Ray actors that keep partitions open, at most one for each CPU. Hold `link.calling` while using this."""

    def __init__(self) -> None:
        self._ray, self._count = link.import_ray(), 0
        self._actors: dict[int, Any] = {}
        self._first = int.from_bytes(os.urandom(2))  # Ranks that share a cluster begin on different nodes.

    def of(self, slot: int) -> Any:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        number = slot % self._count if self._count else slot
        if number not in self._actors:
            alive = [node for node in self._ray.nodes() if node["Alive"]]
            cpus = [node["NodeID"] for node in alive for _ in range(int(node["Resources"].get("CPU", 0)))]
            cpus = cpus or [node["NodeID"] for node in alive]
            self._count = self._count or len(cpus)
            number %= self._count
            place = NodeAffinitySchedulingStrategy(cpus[(self._first + number) % len(cpus)], soft=True)
            self._actors[number] = _actor_class().options(scheduling_strategy=place).remote()
        return self._actors[number]

    def drop(self, actor: Any = None) -> None:
        """Kills the given actor, or all of them."""
        for number, held in list(self._actors.items()):
            if actor is None or held is actor:
                self._ray.kill(self._actors.pop(number))
