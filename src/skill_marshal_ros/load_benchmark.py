"""Measures what a long history costs the governor node, and what a large upload costs a rollback.

scripts/isolated python -m skill_marshal_ros.load_benchmark
"""

from __future__ import annotations

import os
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from skill_marshal import srv

from skill_marshal_core.api.connection import LocalLink, submit
from skill_marshal_core.composition.spec import build_composition
from skill_marshal_core.ecm.contract import Contract
from skill_marshal_core.ecm.format import encode_ecm
from skill_marshal_core.governance.changes import Adopt, FirstVersion
from skill_marshal_core.governance.intake import Candidate, Offer
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.records import EpisodeRecord, Release
from skill_marshal_ros.client import Client
from skill_marshal_ros.local_system import LocalSystem
from skill_marshal_ros.messages import episode_message

COMPOSITIONS, SIZES, RECORDED = 30, (0, 89_000, 890_000), 1200
_IDLE_SECONDS = 15
_WIDE = 7800
"""Two hidden layers of this width make a file of 244 MB."""


def constant_ecm(version: int, width: int = 1) -> bytes:
    contract = Contract(format=1, task="pick", features=("cube_pos",), activation="relu", output="linear")
    tensors: dict[str, np.ndarray] = {}
    for number, shape in enumerate([(width, 3), (width, width), (7, width)]):
        tensors |= {f"layers.{number}.weight": np.zeros(shape), f"layers.{number}.bias": np.full(shape[0], version)}
    return encode_ecm(contract, tensors)


def _episode(release: Release, number: int) -> EpisodeRecord:
    """Every episode succeeds, so with no tolerance the monitor can never tell, and reads all that it may."""
    where = {"generation": release.generation, "release_id": release.decision_id}
    return EpisodeRecord.model_validate({**where, "composition": f"c{number % COMPOSITIONS}", "outcome": "success"})


def _update(client: Client, version: int) -> None:
    fields = {"skill": "reach", "data": constant_ecm(version)}
    client.verdict(client.call(srv.ProposeUpdate, "governor/propose_update", **fields).proposal_id)


def _fill(folder: Path, episodes: int) -> Release:
    """Makes a library in which one update changed every composition, with half the episodes on each side of it."""
    phases = [{"name": "reach", "skill": "reach"}]
    deployed = [build_composition({"name": f"c{n}", "task": "pick", "phases": phases}, "") for n in range(COMPOSITIONS)]
    submit(
        folder,
        Adopt(skills=(FirstVersion(skill="reach", content=constant_ecm(0), label="0"),), compositions=tuple(deployed)),
    )
    link = LocalLink(folder)
    link.propose(Offer([Candidate("reach", content=constant_ecm(1))], selector="naive"))
    while link.overview().status.queue:
        time.sleep(0.1)
    link.close()
    with Library(folder, writable=True) as library, library.ledger.transaction():
        for release in library.ledger.releases():
            for number in range(episodes // 2):
                library.ledger.add_episode(_episode(release, number))
        return library.active()


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _start(system: LocalSystem) -> Client:
    system.start("governor", selector="naive", tau=0)
    client = system.client()
    client.wait_for(lambda: client.governor.stage == "idle", "idle governor")
    return client


def measure_history(system: LocalSystem, episodes: int) -> str:
    release = _fill(system.library, episodes)
    client, pid = _start(system), system.processes["governor"].pid
    before = cpu_seconds(pid)
    time.sleep(_IDLE_SECONDS)
    idle, times = (cpu_seconds(pid) - before) / _IDLE_SECONDS, []
    for number in range(RECORDED):
        started = time.perf_counter()
        client.call(srv.RecordEpisode, "governor/record_episode", episode=episode_message(_episode(release, number)))
        times.append(1000 * (time.perf_counter() - started))
    recording = f"{np.median(times):.0f} ms to record one, at worst {max(times):.0f}"
    return f"{episodes:,} episodes: {idle:.1%} of a core when idle; {recording}"


def measure_rollback(system: LocalSystem) -> str:
    """Rolls back again and again while a large skill is proposed, over ROS and then over the library's socket."""
    _fill(system.library, 0)
    system.start("version_server")
    client, rounds = _start(system), 40
    for version in range(2, 2 + 3 * rounds):
        _update(client, version)
    large = system.folder / "large.safetensors"
    large.write_bytes(constant_ecm(0, _WIDE))
    command = [
        system.python,
        "-m",
        "skill_marshal_core",
        "propose",
        str(large),
        "--skill",
        "reach",
        "--dry-run",
        "--wait",
    ]
    environment, lines = {**os.environ, "ROS_DOMAIN_ID": str(system.domain_id)}, []
    loads = {
        "idle": lambda: time.sleep(3),
        "a proposal over ROS": lambda: subprocess.run(
            [*command, "--ros", system.namespace], env=environment, check=True
        ),
        "one over the socket": lambda: subprocess.run([*command, "--library", str(system.library)], check=True),
    }
    with ThreadPoolExecutor() as pool:
        for name, load in loads.items():
            running, times = pool.submit(load), list[float]()
            while not running.done() and len(times) < rounds:
                started = time.perf_counter()
                client.rollback()
                times.append(time.perf_counter() - started)
                time.sleep(0.4)
            running.result()
            lines.append(f"{name}: {len(times)} rollbacks, median {np.median(times):.2f} s, worst {max(times):.2f} s")
    return "\n".join([f"with a skill of {large.stat().st_size / 1e6:.0f} MB", *lines])


def main() -> None:
    for episodes in (*SIZES, None):
        with tempfile.TemporaryDirectory() as folder, LocalSystem(Path(folder)) as system:
            print(measure_rollback(system) if episodes is None else measure_history(system, episodes), flush=True)


if __name__ == "__main__":
    main()
