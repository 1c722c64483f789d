"""The simulators that a task may name. A new one is a `World`, the functions below, and a line here."""

from __future__ import annotations

import pkgutil
from typing import Any, Literal, NamedTuple

SimulatorName = Literal["robosuite", "gymnasium"]


class Simulator(NamedTuple):
    """What the rest of the product knows of a simulator. Its code is named as `module:name` within `sim`.

    Attributes:
        keys: The keys of a task that only this simulator reads.
        sizes: The keys that `survey` is asked for if a task leaves one of them out.
        survey: A function of a task, whose named tuple holds the values that the environment gives some of its keys.
        check: A function that refuses a task whose episodes cannot be paired or judged.
        world: The class of the world whose every step is the simulator's own.
        software: A function that gives the versions behind a task, beyond those that every probe records.
        engine: The one engine that runs its tasks, if there is no choice.
        unmeasured: The limits, by their settings' names, that its worlds cannot measure.
    """

    keys: tuple[str, ...]
    sizes: tuple[str, ...]
    survey: str
    check: str
    world: str
    software: str = ""
    engine: str = ""
    unmeasured: tuple[str, ...] = ()


SIMULATORS = {
    "robosuite": Simulator(
        keys=("robots", "controller", "dynamics", "cameras", "optics", "base"),
        sizes=("action_size", "features"),
        survey="stock.survey:survey",
        check="stock.survey:check_own_task",
        world="stock.world:StockWorld",
    ),
    "gymnasium": Simulator(
        keys=("runtime", "reseed", "action_min", "action_max", "image_features"),
        sizes=("action_size", "features", "action_min", "action_max"),
        survey="gym.survey:survey",
        check="gym.survey:check_task",
        world="gym.world:GymnasiumWorld",
        software="gym.survey:software",
        engine="gymnasium",
        unmeasured=("max_force", "max_speed"),
    ),
}


def load_part(reference: str) -> Any:
    """Imports what a field of `Simulator` names."""
    return pkgutil.resolve_name(f"skill_marshal_core.sim.{reference}")


def foreign_keys(name: str) -> dict[str, str]:
    """The keys that a task of the simulator `name` may not have, each with the simulator that reads it."""
    return {key: other for other, simulator in SIMULATORS.items() if other != name for key in simulator.keys}


def refuse_foreign_keys(data: dict[str, Any]) -> None:
    """Raises a `ValueError` that names the keys of a task's mapping that belong to another simulator."""
    name = data.get("simulator", "robosuite")
    if not isinstance(name, str) or name not in SIMULATORS:
        return
    owners = foreign_keys(name)
    if found := [key for key in data if key in owners]:
        listed = ", ".join(f"'{key}'" for key in found)
        raise ValueError(f"only 'simulator: {owners[found[0]]}' reads {listed}, and this task's simulator is {name}")
