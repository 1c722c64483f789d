"""`make demo-fleet`: three robots whose arms are stiffer than the simulator's try two updates that it has accepted."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Any

import safetensors.numpy

from skill_marshal_core.api.connection import LocalLink
from skill_marshal_core.api.status import Status
from skill_marshal_core.ecm.format import encode_ecm, load_ecm
from skill_marshal_core.files import shipped_skill
from skill_marshal_ros.client import Client
from skill_marshal_ros.demo import COMPOSITION, CONSOLE, perform, propose, show_verdict
from skill_marshal_ros.local_system import LocalSystem

ROBOTS = ("left", "middle", "right")
DAMPING = 40
_GENTLER = 0.9
_TRIAL_SECONDS = 3600


def _write_gentle(folder: Path) -> Path:
    """`better` with smaller actions, which the simulator's arms hardly notice."""
    source, path = shipped_skill("demo/better"), folder / "gentle.safetensors"
    tensors = safetensors.numpy.load_file(source)
    tensors |= {name: _GENTLER * tensors[name] for name in ("layers.2.weight", "layers.2.bias")}
    path.write_bytes(encode_ecm(load_ecm(source).contract.model_copy(update={"label": "gentle"}), tensors))
    return path


def _status(client: Client) -> Status | None:
    return Status.model_validate_json(text) if (text := client.governor.details_json) else None


def _wait_for_fleet(client: Client, generation: int) -> None:
    def generations() -> list[int]:
        return [each.generation for each in status.robots] if (status := _status(client)) else []

    client.wait_for(lambda: generations() == [generation] * len(ROBOTS), f"fleet at generation {generation}")
    CONSOLE.print(f"{', '.join(ROBOTS)}: all run generation {generation}.\n")


def _try(client: Client, path: Path) -> str:
    """Proposes a file, follows its trial, and returns the verdict of that."""
    accepted, started = propose(client, path), time.monotonic()
    if accepted.verdict != "accept":
        return ""

    def verdict() -> object:
        for trial in status.trials if (status := _status(client)) else ():
            spinner.update(str(trial.tests[0]))
        about = [each for each in client.decisions.values() if each.proposal_id == accepted.proposal_id]
        return next((each for each in about if each.kind in ("trial_verdict", "trial_suspension")), None)

    CONSOLE.print("Each robot now runs pairs of episodes, one on each release, in an order that a coin picks.")
    with CONSOLE.status("") as spinner:
        decision: Any = client.wait_for(verdict, "end of the trial", _TRIAL_SECONDS)
    show_verdict(decision, started)
    return str(decision.verdict)


def _play(system: LocalSystem) -> bool:
    CONSOLE.print(f"Starting one governor, and three simulated robots with {DAMPING} times the joint damping.\n")
    system.start("governor", rollout="trial", precompute=0, niceness=0)
    system.start("version_server")
    for robot in ROBOTS:
        system.start(f"{robot}/scheduler")
        system.start(f"{robot}/sim_robot", loop=COMPOSITION, joint_damping=DAMPING)
    client = system.client()
    _wait_for_fleet(client, 1)
    for path, due in ((shipped_skill("demo/better"), "accept"), (_write_gentle(system.folder), "reject")):
        if _try(client, path) != due:
            return False
        _wait_for_fleet(client, 2)
    for trial in LocalLink(system.library).history(2).trials:
        (test,) = trial.tests
        differences = f"{test.simulated:+.0%} in simulation, and {test.difference:+.0%} on the robots"
        CONSOLE.print(f"{trial.changes[0]} changed the success rate by {differences}: {trial.outlook}.")
    return all(process.poll() is None for process in system.processes.values())


if __name__ == "__main__":
    perform(_play)
