"""Spreads seeds over a Ray cluster. An episode is a function of its seed, so where it runs changes nothing."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.sim.engine import Engine, share_out
from skill_marshal_core.sim.engines import Choice, Engines
from skill_marshal_core.sim.episodes import Episodes
from skill_marshal_core.sim.progress import Progress
from skill_marshal_core.sim.versions import software
from skill_marshal_core.tasks.driver import Driver
from skill_marshal_core.tasks.spec import Task

RETRIES = 3
"""How often a batch is run again after its worker, or its machine, is lost."""
_BATCH = {"stock": 2, "native": 64, "warp": 8192}

_LOG = logging.getLogger("skill_marshal.sim")


def open_engines(workers: int = 0, cluster: str = "") -> Engines:
    """The engines of this machine, or of the Ray cluster at the address `cluster`."""
    return ClusterEngines(cluster) if cluster else Engines(workers)


def _ray() -> Any:
    try:
        import ray
    except ImportError:
        raise MarshalError(Code.UNAVAILABLE, 'a cluster needs Ray; run pip install ".[cluster]" in a clone') from None
    return ray


class ClusterEngines(Engines):
    """A comparison runs on all of the cluster's GPUs or on all of its CPUs, never on a mix."""

    def __init__(self, address: str) -> None:
        super().__init__(workers=1)
        self._address = address
        self._connected = False

    def choose(self, name: str, task: Task, episodes: int) -> Choice:
        from skill_marshal_core.sim.scene.store import unsupported

        ray = _ray()
        if not ray.is_initialized():
            try:
                ray.init(self._address, log_to_driver=False, logging_level="ERROR")
            except (ConnectionError, ValueError) as error:
                raise MarshalError(Code.UNAVAILABLE, f"no Ray cluster answers at '{self._address}': {error}") from error
            self._connected = True
        if name not in ("auto", "warp") or unsupported(task):
            engine, reason = super().choose(name, task, episodes)
            return Choice(ClusterEngine(engine.name), reason)
        gpus, cpus = (int(ray.cluster_resources().get(kind, 0)) for kind in ("GPU", "CPU"))
        if name == "warp" and not gpus:
            raise MarshalError(Code.UNAVAILABLE, "the cluster has no GPU; valid choices: auto, stock, native")
        chosen, reason = "native", "the cluster has no GPU"
        if name == "warp":
            chosen, reason = "warp", "it was asked for"
        elif gpus:
            # A GPU's own worker knows whether it is usable, compiled, and beats one core at that core's share.
            ask = _remote(_choose_beside_gpu, on_gpu=True)
            answers = _get([ask.remote(task, episodes // max(cpus, 1)) for _ in range(gpus)])
            chosen, reason = min(answers, key=lambda answer: answer[0] == "warp")
        _LOG.info("running %s on the cluster's %s: %s", task.name, chosen, reason)
        return Choice(ClusterEngine(chosen), reason)

    def close(self) -> None:
        super().close()
        if self._connected:
            _ray().shutdown()
            self._connected = False


class ClusterEngine(Engine):
    """One Ray task for each batch of seeds."""

    def __init__(self, name: str) -> None:
        self.name = name

    def _run(self, driver: Driver, seeds: np.ndarray, progress: Progress, stop_early: bool) -> Episodes:
        ray, on_gpu = _ray(), self.name == "warp"
        slots = max(int(ray.cluster_resources().get("GPU" if on_gpu else "CPU", 0)), 1)
        work = _remote(_run_batch, on_gpu)
        shared = (self.name, software(self.name), ray.put(driver), stop_early)
        results = [work.remote(*shared, batch) for batch in share_out(seeds, slots, _BATCH[self.name])]
        waiting = results
        try:
            while waiting:
                ready, waiting = ray.wait(waiting, timeout=1.0)
                progress(sum(map(len, _get(ready))))
            return Episodes.join(_get(results))
        finally:
            for result in waiting:
                ray.cancel(result)

    def close(self) -> None:
        """The cluster keeps its own workers."""


def _remote(function: Callable[..., object], on_gpu: bool) -> Any:
    """`max_calls=0` keeps a worker, and so its warm engines, from one task to the next."""
    return _ray().remote(num_cpus=1, num_gpus=int(on_gpu), max_retries=RETRIES, max_calls=0)(function)


def _get(references: list[Any]) -> list[Any]:
    ray = _ray()
    try:
        results: list[Any] = ray.get(references)
    except ray.exceptions.RayError as error:
        raise MarshalError(Code.PROBE_FAILED, f"the cluster could not run a batch: {error}") from error
    for result in results:
        if isinstance(result, MarshalError):
            raise result
    return results


@functools.cache
def _worker_engines() -> Engines:
    return Engines(workers=1)


def _choose_beside_gpu(task: Task, episodes: int) -> tuple[str, str]:
    engine, reason = _worker_engines().choose("auto", task, episodes)
    return engine.name, reason


def _run_batch(
    name: str, expected: dict[str, str], driver: Driver, stop_early: bool, seeds: np.ndarray
) -> Episodes | MarshalError:
    """Runs on a worker. An error comes back as a value, so that it keeps its code."""
    if differing := [key for key, version in expected.items() if software(name).get(key) != version]:
        return MarshalError(Code.PROBE_FAILED, f"a cluster worker has another version of {', '.join(differing)}")
    try:
        engine, reason = _worker_engines().choose(name, driver.task, len(seeds))
        if engine.name != name:
            return MarshalError(Code.PROBE_FAILED, f"a cluster worker cannot run the task on {name}: {reason}")
        return engine.run(driver, seeds, None, stop_early)
    except MarshalError as error:
        return error
