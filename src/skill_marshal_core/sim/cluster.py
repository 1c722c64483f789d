"""Spreads seeds over a Ray cluster. An episode is a function of its seed, so where it runs changes nothing."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from skill_marshal_core.composition.machine import Program
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.sim.cameras.graphics import renderer_of
from skill_marshal_core.sim.choice import GpuOffer
from skill_marshal_core.sim.engine import Engine, program_of, share_out
from skill_marshal_core.sim.engines import Choice, Engines
from skill_marshal_core.sim.episodes import Episodes
from skill_marshal_core.sim.progress import Progress
from skill_marshal_core.sim.simulators import task_software
from skill_marshal_core.sim.software import own_software
from skill_marshal_core.sim.versions import software
from skill_marshal_core.tasks.driver import Driver
from skill_marshal_core.tasks.spec import Task

RETRIES = 3
"""How often a batch is run again after its worker, or its machine, is lost."""
_BATCH = {"stock": 2, "native": 64, "warp": 8192, "gymnasium": 32}
_NO_GPU = "the cluster has no GPU"


def open_engines(workers: int = 0, cluster: str = "") -> Engines:
    """The engines of this machine, or of the Ray cluster at the address `cluster`."""
    return ClusterEngines(cluster) if cluster else Engines(workers)


def _ray() -> Any:
    try:
        import ray
    except ImportError:
        raise MarshalError(Code.UNAVAILABLE, 'a cluster needs Ray; run pip install ".[cluster]" in a clone') from None
    return ray


def _count(resource: str) -> int:
    return int(_ray().cluster_resources().get(resource, 0))


class ClusterEngines(Engines):
    """The engines of a Ray cluster.

    A comparison runs on all of the cluster's GPUs or on all of its CPUs, never on a mix.
    """

    _whose = "the cluster's "

    def __init__(self, address: str) -> None:
        super().__init__(workers=1)
        self._address = address
        self._connected = False

    def choose(self, name: str, task: Task | Program, episodes: int) -> Choice:
        ray = _ray()
        if not ray.is_initialized():
            try:
                ray.init(self._address, log_to_driver=False, logging_level="ERROR")
            except (ConnectionError, ValueError) as error:
                raise MarshalError(Code.UNAVAILABLE, f"no Ray cluster answers at '{self._address}': {error}") from error
            except RuntimeError as error:
                # Ray checks the versions once it is half connected.
                ray.shutdown()
                cause = " ".join(str(error).split())
                advice = "every machine needs the same versions of Ray and Python"
                raise MarshalError(
                    Code.UNAVAILABLE, f"the Ray cluster at '{self._address}' cannot be used ({cause}); {advice}"
                ) from error
            self._connected = True
        return super().choose(name, task, episodes)

    def gpu_offer(self, task: Task | Program, episodes: int) -> GpuOffer:
        """Asks each GPU's own worker, which knows whether it is usable, qualified, and beats one core at its share."""
        if not (gpus := _count("GPU")):
            return GpuOffer(False, _NO_GPU)
        ask, share = _remote(_offer_beside_gpu, on_gpu=True), episodes // max(_count("CPU"), 1)
        offers: list[GpuOffer] = _get([ask.remote(task, share) for _ in range(gpus)])
        return min(offers, key=lambda offer: offer.worthwhile)

    def _engine(self, name: str) -> Engine:
        if name == "warp" and not _count("GPU"):
            raise MarshalError(Code.UNAVAILABLE, f"{_NO_GPU}; valid choices: auto, stock, native")
        return ClusterEngine(name)

    def close(self) -> None:
        super().close()
        if self._connected:
            _ray().shutdown()
            self._connected = False


class ClusterEngine(Engine):
    """Runs episodes on a Ray cluster, as one Ray task for each batch of seeds."""

    def __init__(self, name: str) -> None:
        self.name = name

    def _run(self, driver: Driver, seeds: np.ndarray, progress: Progress, stop_early: bool) -> Episodes:
        ray, on_gpu = _ray(), self.name == "warp"
        slots = max(_count("GPU" if on_gpu else "CPU"), 1)
        work = _remote(_run_batch, on_gpu)
        shared = (self.name, _versions(self.name, driver), ray.put(driver), stop_early)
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
        """Does nothing, since the cluster keeps its own workers."""


def _remote(function: Callable[..., object], on_gpu: bool) -> Any:
    """Makes `function` a Ray task. `max_calls=0` keeps a worker, and so its warm engines, from one task to the next."""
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


def _offer_beside_gpu(task: Task | Program, episodes: int) -> GpuOffer:
    return _worker_engines().gpu_offer(task, episodes)


def _versions(engine: str, driver: Driver) -> dict[str, str]:
    if program := program_of(driver):
        return software(engine) | own_software(program)
    return software(engine) | task_software(driver.task) | renderer_of(driver.task)


def _run_batch(
    name: str, expected: dict[str, str], driver: Driver, stop_early: bool, seeds: np.ndarray
) -> Episodes | MarshalError:
    """Runs one batch of episodes on a worker. An error comes back as a value, so that it keeps its code.

    The worker verifies the skills itself, since its runtime, and a server at its own loopback, are not the caller's.
    """
    try:
        own = _versions(name, driver)
        if differing := [key for key, version in expected.items() if own.get(key) != version]:
            return MarshalError(Code.PROBE_FAILED, f"a cluster worker has another version of {', '.join(differing)}")
        engine, reason = _worker_engines().choose(name, driver.task, len(seeds))
        if engine.name != name:
            return MarshalError(Code.PROBE_FAILED, f"a cluster worker cannot run the task on {name}: {reason}")
        verify = program.verify if (program := program_of(driver)) else lambda: None
        verify()
        episodes = engine.run(driver, seeds, None, stop_early)
        verify()
        return episodes
    except MarshalError as error:
        return error
