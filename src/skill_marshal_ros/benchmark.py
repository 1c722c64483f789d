"""Times the running system: observation to command, and proposal to verdict.

scripts/isolated python -m skill_marshal_ros.benchmark
"""

from __future__ import annotations

import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from skill_marshal import msg

from skill_marshal_core.files import shipped_skill
from skill_marshal_ros import qos
from skill_marshal_ros.client import Client
from skill_marshal_ros.demo import COMPOSITION, SKILL
from skill_marshal_ros.local_system import LocalSystem

_QUIET_SECONDS = 15.0
_SWAP_SECONDS = 3.0


class _Latencies:
    """Measures the time from the robot's stamp on an observation until DDS sent the command that answers it."""

    def __init__(self, client: Client) -> None:
        self._observed: dict[tuple[int, int], int] = {}
        self._answered: dict[tuple[int, int], int] = {}
        client.node.create_subscription(msg.Observation, "observation", self._on_observation, qos.CONTROL)
        client.node.create_subscription(msg.Command, "command", self._on_command, qos.CONTROL)

    def _on_observation(self, message: Any) -> None:
        self._observed.setdefault((message.episode, message.step), message.stamp.sec * 10**9 + message.stamp.nanosec)

    def _on_command(self, message: Any, info: dict[str, int]) -> None:
        self._answered.setdefault((message.episode, message.step), info["source_timestamp"])

    def report(self, title: str, start: float, end: float) -> None:
        pairs = [(seen, self._answered[key]) for key, seen in list(self._observed.items()) if key in self._answered]
        delays = [(sent - seen) / 1e6 for seen, sent in pairs if start <= seen / 1e9 <= end]
        median, tail, worst = np.percentile(delays, [50, 99, 100])
        print(f"  {title}: {len(delays)} steps, median {median:.1f} ms, p99 {tail:.1f} ms, worst {worst:.1f} ms")


def measure(selector: str) -> None:
    """Times the demo's two decisions under `selector`, and the robot's commands meanwhile, and prints the results.

    The library is new, so that no probe is cached, and the robot runs flat out.
    """
    with tempfile.TemporaryDirectory() as folder, LocalSystem(Path(folder)) as system:
        system.start("governor", selector=selector)
        system.start("sim_robot", loop=COMPOSITION)
        for node in ("version_server", "scheduler"):
            system.start(node)
        client = system.client()
        latencies = _Latencies(client)
        client.wait_for(lambda: client.governor.stage == "idle" and bool(client.episodes), "warm system")
        print(selector)
        marks = [time.time()]
        time.sleep(_QUIET_SECONDS)
        for name in ("worse", "better"):
            marks.append(time.time())
            decision = client.verdict(client.propose(SKILL, shipped_skill(f"demo/{name}")))
            print(f"  {name}: {decision.verdict} after {time.time() - marks[-1]:.1f} s and {decision.pairs} pairs")
        decided = time.time()
        client.wait_for_generation(decision.generation)
        time.sleep(_SWAP_SECONDS)
        latencies.report("with no probe", marks[0], marks[1])
        latencies.report("during the probes", marks[1], decided)
        latencies.report("across the swap", decided - 1, time.time())


def main() -> None:
    for selector in ("hybrid", "full_reval", "certified"):
        measure(selector)


if __name__ == "__main__":
    main()
