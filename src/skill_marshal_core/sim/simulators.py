"""Asks a task's own simulator, whichever that is. It is imported only then."""

from __future__ import annotations

from skill_marshal_core.sim.rollout import World
from skill_marshal_core.tasks.simulators import SIMULATORS, load_part
from skill_marshal_core.tasks.spec import Task


def reference_world(task: Task) -> World:
    """A world for one episode at a time, whose every reset and step is the simulator's own."""
    world: World = load_part(SIMULATORS[task.simulator].world)(task)
    return world


def check_task(task: Task) -> None:
    """Refuses a task whose sizes are not its environment's, or whose episodes cannot be paired or judged."""
    load_part(SIMULATORS[task.simulator].check)(task)


def task_software(task: Task) -> dict[str, str]:
    """The versions that `task` depends on, beyond those of `versions.software`. It may build the environment."""
    part = SIMULATORS[task.simulator].software
    return dict(load_part(part)(task)) if part else {}
