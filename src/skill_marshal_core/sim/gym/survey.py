"""Tries a Gymnasium environment out, once in each process: what it offers, and whether its episodes can be judged."""

from __future__ import annotations

import contextlib
import json
import logging
import os
from typing import Any, NamedTuple

import numpy as np

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.runtimes import setting
from skill_marshal_core.sim import modules
from skill_marshal_core.sim.gym.hosts import EnvironmentFaultError, Host, open_host
from skill_marshal_core.sim.gym.instances import ENDED, SUCCESS
from skill_marshal_core.sim.gym.sizes import Sizes, check_sizes, sizes_of
from skill_marshal_core.tasks.spec import Task

_SEEDS = (1, 20_261, 777_777_777, 2**32 - 1)
_STEPS = 4
"""The steps after each reset that must repeat too."""
_LONGEST_SEARCH = 1000
"""The steps in which `info` must mention success, in an environment that has no time limit."""

_LOG = logging.getLogger("skill_marshal.sim")

Trace = list[dict[str, bytes]]
"""What one episode showed after its reset and after each step."""


class Findings(NamedTuple):
    """What `Instances.describe` and `Instances.software` gave."""

    described: dict[str, Any]
    software: dict[str, str]


_found: dict[str, Findings] = {}


def survey(task: Task) -> Sizes:
    """Finds what `task` offers, whatever sizes it lists. It refuses what `examine` does."""
    return sizes_of(examine(task).described)


def check_task(task: Task) -> None:
    """Refuses a task that `examine` refuses, or whose sizes are not its environment's."""
    check_sizes(task, examine(task).described)


def software(task: Task) -> dict[str, str]:
    """The versions of Gymnasium and of the environment's packages. A runtime's carry its name."""
    return examine(task).software


def examine(task: Task) -> Findings:
    """Makes the environment and runs a few short episodes, unless this process has done so already.

    Raises:
        MarshalError: It cannot be made, an episode is no function of its seed, or nothing says what success is.
    """
    terms = task.model_dump(include={"environment", "options", "modules", "runtime", "reseed"})
    key = json.dumps([terms, bool(task.goal), os.environ.get(modules.VARIABLE), os.environ.get(setting.VARIABLE)])
    if key not in _found:
        with contextlib.closing(open_host(task, None)) as host:
            try:
                _found[key] = _Trial(task, host).run()
            except EnvironmentFaultError as fault:
                cause = f"{task.environment} failed in a trial episode: {fault}"
                raise MarshalError(Code.BAD_CONFIG, f"task '{task.name}': {cause}") from fault
    return _found[key]


class _Trial:
    def __init__(self, task: Task, host: Host) -> None:
        self._task, self._host, self._described = task, host, host.call("describe")
        low, high = (np.array(self._described[end]) for end in ("low", "high"))
        low, high = np.where(low < -1e38, np.minimum(high, 1) - 2, low), np.where(high > 1e38, low.clip(-1) + 2, high)
        self._actions = low + (high - low) * np.random.default_rng(0).uniform(0.25, 0.75, (_STEPS, len(low)))
        self._tells_success = False

    def run(self) -> Findings:
        self._check_repeats()
        if not self._task.goal:
            self._check_tells_success()
        versions = self._host.call("software", list(self._task.modules))
        versions |= {f"module {name}": digest for name, digest in self._host.digests.items()}
        where = f" in {self._task.runtime}" if self._task.runtime else ""
        return Findings(self._host.call("describe"), {name + where: version for name, version in versions.items()})

    def _check_repeats(self) -> None:
        """Runs the seeds in turn, again in another order, and then beside a second copy of the environment."""
        first = {seed: self._play([seed])[0] for seed in _SEEDS}
        for seed in reversed(_SEEDS):
            self._compare(first[seed], self._play([seed])[0], "when it is reset with the same seed again")
        for seed, trace in zip(_SEEDS, self._play(list(_SEEDS[:2])), strict=False):
            self._compare(first[seed], trace, "with the same seed once there is a second copy of the environment")
        if all(trace == first[_SEEDS[0]] for trace in first.values()):
            cause = f"{self._task.environment} began alike with each of {len(_SEEDS)} seeds"
            _LOG.warning("task '%s': %s, so a verdict may rest on one situation alone", self._task.name, cause)

    def _play(self, seeds: list[int]) -> list[Trace]:
        rows = list(range(len(seeds)))
        features = self._host.call("reset", seeds)
        traces = [[self._seen(features, row)] for row in rows]
        for action in self._actions:
            features, results = self._host.call("step", np.tile(action, (len(seeds), 1)), rows)
            self._tells_success |= bool((results[rows, SUCCESS] >= 0).any())
            for row in rows:
                ending = {"success, terminated or truncated": results[row, [SUCCESS, ENDED]].tobytes()}
                traces[row].append(self._seen(features, row) | ending)
            rows = [row for row in rows if not results[row, ENDED]]
        return traces

    def _seen(self, features: np.ndarray, row: int) -> dict[str, bytes]:
        sizes = self._described["features"]
        seen = dict(zip(sizes, np.split(features[row], np.cumsum(list(sizes.values()), dtype=int)), strict=False))
        seen |= {name: self._host.call("images", name, [row]) for name in self._described["images"]}
        return {name: values.tobytes() for name, values in seen.items()}

    def _compare(self, first: Trace, again: Trace, when: str) -> None:
        for step, (one, other) in enumerate(zip(first, again, strict=False)):
            if differing := [name for name in one if one[name] != other[name]]:
                what = f"step {step}" if step else "a start"
                cause = f"{self._task.environment} does not repeat {what}: '{differing[0]}' differs {when}"
                raise self._refusal(f"{cause}, so episodes cannot be paired; {self._remedy()}")

    def _remedy(self) -> str:
        own = "make its reset call super().reset(seed=seed), draw only from self.np_random, and clear all its state"
        made = "if its constructor takes a seed, as Meta-World's does, fix that with 'options: {seed: 0}'"
        if self._task.reseed:
            return f"{made}; or else, in a wrapper if need be, {own}"
        return f"{own}; or add 'reseed: true' to the task, which seeds its generators before each reset, and {made}"

    def _check_tells_success(self) -> None:
        """Some environments mention success only in an episode's last step."""
        self._host.call("reset", [_SEEDS[0]])
        for step in range(self._described["time_limit"] or _LONGEST_SEARCH):
            if self._tells_success:
                return
            _, (result,) = self._host.call("step", self._actions[[step % _STEPS]], [0])
            self._tells_success = bool(result[SUCCESS] >= 0)
            if result[ENDED]:
                break
        if not self._tells_success:
            cause = f"the info of {self._task.environment} has neither 'is_success' nor 'success'"
            features = ", ".join(self._described["features"]) or "none"
            raise self._refusal(f"{cause}; give the task a 'goal', which is a predicate on its features ({features})")

    def _refusal(self, cause: str) -> MarshalError:
        return MarshalError(Code.BAD_CONFIG, f"task '{self._task.name}': {cause}")
