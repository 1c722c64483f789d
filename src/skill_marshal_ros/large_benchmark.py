"""Proposes a large skill over ROS while a robot works in real time, rolls it back, and times every command.

scripts/isolated python -m skill_marshal_ros.large_benchmark --kind onnx --megabytes 200
"""

from __future__ import annotations

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from skill_marshal import msg

from skill_marshal_core.ecm.format import Ecm, encode_ecm, load_ecm
from skill_marshal_core.ecm.graph import onnx_libraries
from skill_marshal_core.ecm.save_ecm import encode
from skill_marshal_core.files import shipped_skill
from skill_marshal_ros import qos
from skill_marshal_ros.client import Client
from skill_marshal_ros.demo import COMPOSITION, SKILL
from skill_marshal_ros.local_system import LocalSystem
from skill_marshal_ros.loopback import udp_on_loopback

_DEADLINE_MS = 25
"""Half of the task's control period, which is what a bridge allows by default."""
_QUIET_SECONDS, _PATIENCE = 10, 1800


def _plain(ecm: Ecm, size: int) -> bytes:
    """A network that acts as `ecm` does, with enough idle units in its two hidden layers to fill `size` bytes."""
    width, tensors = int((size / 4) ** 0.5), {"input_mean": ecm.input_mean, "input_std": ecm.input_std}
    shapes = [(width, ecm.input_size), (width, width), (ecm.action_size, width)]
    for number, ((weight, bias), shape) in enumerate(zip(ecm.layers, shapes, strict=True)):
        wide = np.random.default_rng(number).random(shape, np.float32)
        wide[:, : weight.shape[1]] = np.pad(weight, ((0, shape[0] - len(bias)), (0, 0)))
        tensors |= {f"layers.{number}.weight": wide, f"layers.{number}.bias": np.pad(bias, (0, shape[0] - len(bias)))}
    return encode_ecm(ecm.contract, tensors)


def _graph(ecm: Ecm, size: int) -> bytes:
    """A graph that acts as `ecm` does, and adds a row of zeros from a table of `size` bytes."""
    onnx, steps = onnx_libraries()[0], ["x0 = Identity(obs)"]
    table = np.random.default_rng(0).random((size // 4 // ecm.action_size, ecm.action_size), np.float32)
    table[0], weights = 0, {"table": table}
    for number, (weight, bias) in enumerate(ecm.layers):
        weights |= {f"w{number}": weight, f"b{number}": bias}
        steps += [f"y{number} = Gemm<transB = 1>(x{number}, w{number}, b{number})"]
        steps += [f"x{number + 1} = {str(ecm.contract.activation).title()}(y{number})"]
    steps[-1:] = [
        "first = ArgMax(obs)",
        "row = ReduceMax<axes = [1], keepdims = 0>(first)",
        "idle = Gather(table, row)",
    ]
    ports = f"(float[1,{ecm.input_size}] obs) => (float[1,{ecm.action_size}] action)"
    body = "\n".join([*steps, f"action = Add(y{len(ecm.layers) - 1}, idle)"])
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> large {ports} {{{body}}}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    wiring = {
        "observations": [{"name": "obs", "shape": [1, ecm.input_size]}],
        "action": {"name": "action", "shape": [1, ecm.action_size]},
        "action_size": ecm.action_size,
    }
    header = {**ecm.contract.model_dump(exclude={"activation"}, exclude_none=True), "format": 2, "onnx": wiring}
    graph = np.frombuffer(model.SerializeToString(), np.uint8)
    return encode(header, {"onnx": graph, "input_mean": ecm.input_mean, "input_std": ecm.input_std})


class _Answers:
    """Times each step, from when DDS sent the observation until it delivered the command."""

    def __init__(self, client: Client) -> None:
        self._observed: dict[tuple[int, int], int] = {}
        self._answered: dict[tuple[int, int], int] = {}
        self._since = time.time()
        client.node.create_subscription(msg.Observation, "observation", self._on_observation, qos.SENSOR)
        client.node.create_subscription(msg.Command, "command", self._on_command, qos.REQUESTS)

    def _on_observation(self, message: Any, info: dict[str, int]) -> None:
        self._observed.setdefault((message.episode, message.step), info["source_timestamp"])

    def _on_command(self, message: Any, info: dict[str, int]) -> None:
        self._answered.setdefault((message.episode, message.step), info["received_timestamp"])

    def report(self, title: str) -> None:
        """Prints the steps that were answered since the last report."""
        start, self._since = self._since, time.time()
        answered = [(key, at) for key, at in list(self._answered.items()) if start <= at / 1e9 < self._since]
        times = np.array([(at - self._observed[key]) / 1e6 for key, at in answered if key in self._observed])
        line = f"{title}: {self._since - start:.1f} s, {len(times)} steps"
        if len(times):
            line += f", median {np.median(times):.1f} ms, worst {times.max():.1f} ms"
        print(f"{line}, {(times > _DEADLINE_MS).sum()} past the deadline of {_DEADLINE_MS} ms", flush=True)


def _await_episode(client: Client, generation: int) -> None:
    def has_run() -> bool:
        return any(each.generation == generation for each in client.episodes.values())

    client.wait_for(has_run, f"episode of generation {generation}", _PATIENCE)


def _processes(system: LocalSystem) -> int:
    """How many children the scheduler has."""
    threads = Path(f"/proc/{system.processes['scheduler'].pid}/task").glob("*/children")
    return sum(len(each.read_text().split()) for each in threads)


def measure(system: LocalSystem, skill: Path, udp: bool) -> None:
    if udp:
        os.environ.update(udp_on_loopback(skill.parent, peers=8))
    system.start("governor", selector="naive", precompute=0)
    system.start("version_server")
    if udp:
        os.environ.update(udp_on_loopback(skill.parent, peers=8, shared_memory=True))
    system.start("sim_robot", loop=COMPOSITION, real_time=True)
    system.start("scheduler")
    client = system.client(_PATIENCE)
    client.wait_for(lambda: client.governor.stage == "idle" and bool(client.episodes), "warm system")
    answers = _Answers(client)
    time.sleep(_QUIET_SECONDS)
    answers.report("with no proposal")
    command = [system.python, "-m", "skill_marshal_core", "propose", str(skill), "--skill", SKILL, "--wait"]
    environment = {**os.environ, "ROS_DOMAIN_ID": str(system.domain_id)}
    subprocess.run([*command, "--ros", system.namespace], env=environment, check=True)
    answers.report("proposing it")
    client.wait_for_generation(2)
    answers.report("fetching, loading and timing it")
    _await_episode(client, 2)
    answers.report("until its first episode has ended")
    hosts = _processes(system)
    client.wait_for_generation(client.rollback())
    answers.report("rolling back")
    _await_episode(client, 3)
    answers.report("freeing it")
    outcomes = [each.outcome for each in client.episodes.values()]
    print(f"{len(outcomes)} episodes, {outcomes.count('aborted')} aborted")
    print(f"the scheduler's child processes: {hosts} with the skill, and {_processes(system)} after it")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kind", choices=("onnx", "plain"), default="onnx")
    parser.add_argument("--megabytes", type=int, default=200)
    parser.add_argument("--udp", action="store_true", help="reach the governor's side by UDP, which can be throttled")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, LocalSystem(Path(folder)) as system:
        enlarge, skill = _graph if given.kind == "onnx" else _plain, Path(folder, "large.safetensors")
        size = skill.write_bytes(enlarge(load_ecm(shipped_skill("demo/better")), given.megabytes * 10**6))
        print(f"a skill of {size / 1e6:.0f} MB, {given.kind}", flush=True)
        measure(system, skill, given.udp)


if __name__ == "__main__":
    main()
