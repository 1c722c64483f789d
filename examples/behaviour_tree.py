"""Picks a cube with a py_trees tree of one's own, whose leaves are governed skills.

With `ros2 launch skill_marshal bringup.launch.py loop:=none` running, and `pip install py_trees`:

    python examples/behaviour_tree.py
"""

import argparse
import sys
import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import py_trees
from py_trees.common import Status

from skill_marshal_core import MarshalError
from skill_marshal_ros.client import Client

OPENING = "robot0_gripper_qpos[0] - robot0_gripper_qpos[1]"


class Skill(py_trees.behaviour.Behaviour):
    """Runs the live version of one skill of `pick`. It succeeds once its end condition holds."""

    def __init__(self, client: Client, skill: str, **options: Any) -> None:
        super().__init__(skill)
        self._client, self._options, self._thread = client, options, ThreadPoolExecutor(1)
        self._goal: Future[Any]

    def initialise(self) -> None:
        self._goal = self._thread.submit(self._client.execute, "pick", skill=self.name, **self._options)

    def update(self) -> Status:
        if not self._goal.done():
            return Status.RUNNING
        # An aborted goal raises here, so that the tree does not go on after a fault.
        result = self._goal.result()
        print(f"{self.name}: {result.outcome} after {result.steps} steps {result.message}".rstrip())
        return Status.SUCCESS if result.success else Status.FAILURE


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--namespace", default="")
    with Client(parser.parse_args().namespace) as client:
        leaves = [
            Skill(client, "pick/reach", restart=True),
            Skill(client, "pick/grasp", until=f"{OPENING} < 0.05", max_steps=20),
            Skill(client, "pick/lift", until="cube_pos[2] > 0.86", max_steps=30),
        ]
        tree = py_trees.decorators.Retry("twice", py_trees.composites.Sequence("pick", True, leaves), 2)
        while tree.status in (Status.INVALID, Status.RUNNING):
            tree.tick_once()
            time.sleep(0.02)
    return 0 if tree.status == Status.SUCCESS else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except MarshalError as error:
        sys.exit(f"{error.code.name}: {error}")
