"""The nodes as child processes on this machine alone, for the demo, the tests and the benchmarks."""

from __future__ import annotations

import json
import os
import secrets
import signal
import subprocess
import sys
from pathlib import Path

from skill_marshal_ros.client import Client

_GRACE_SECONDS = 20


class LocalSystem:
    """Starts and stops the nodes as child processes, on a DDS domain and namespace of their own.

    It keeps the library, the robot's cache and the logs in `folder`.

    Attributes:
        python: The interpreter that runs the nodes.
        environment: Variables to set for them.
    """

    def __init__(self, folder: Path) -> None:
        os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
        self.folder, self.library = folder, folder / "library"
        self.namespace, self.domain_id = f"/local_{secrets.token_hex(4)}", 20 + secrets.randbelow(80)
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self.python = sys.executable
        self.environment: dict[str, str] = {}
        self._clients: list[Client] = []

    def start(self, node: str, **parameters: object) -> None:
        """Starts a node, such as `governor`, with these ROS parameters. It does not wait for the node to be ready.

        One such as `left/scheduler` is that of the robot `left`, which has a namespace beneath the system's.
        """
        robot, _, module = node.rpartition("/")
        if module == "scheduler":
            member = {"robot_id": robot, "fleet": self.namespace} if robot else {}
            parameters = {"cache": str(self.folder / robot / "robot"), **member, **parameters}
        (self.folder / robot).mkdir(exist_ok=True)
        settings = [part for name, value in parameters.items() for part in ("-p", f"{name}:={json.dumps(value)}")]
        environment = {
            **os.environ,
            "ROS_DOMAIN_ID": str(self.domain_id),
            "ROS_LOG_DIR": str(self.folder / "ros"),
            "SKILL_MARSHAL_LIBRARY": str(self.library),
            **self.environment,
        }
        command = [self.python, "-m", f"skill_marshal_ros.{module}", "--ros-args", "-r", f"__ns:={self._within(robot)}"]
        with (self.folder / f"{node}.log").open("ab") as log:
            self.processes[node] = subprocess.Popen([*command, *settings], stdout=log, stderr=log, env=environment)

    def stop(self, node: str, how: signal.Signals = signal.SIGINT) -> int:
        """Signals a node, kills it if it does not exit in time, and returns its exit status."""
        process = self.processes.pop(node)
        process.send_signal(how)
        try:
            return process.wait(_GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            return process.wait()

    def log(self, node: str) -> str:
        """Everything that a node has printed so far."""
        return (self.folder / f"{node}.log").read_text(errors="replace")

    def client(self, timeout: float = 180.0, robot: str = "") -> Client:
        """Makes a client for these nodes, or for one of several robots. It is closed with the system."""
        self._clients.append(Client(self._within(robot), timeout, self.domain_id, fleet=self.namespace))
        return self._clients[-1]

    def _within(self, robot: str) -> str:
        return f"{self.namespace}/{robot}".rstrip("/")

    def __enter__(self) -> LocalSystem:
        return self

    def __exit__(self, *_: object) -> None:
        for node in list(self.processes):
            self.stop(node)
        for client in self._clients:
            client.close()
