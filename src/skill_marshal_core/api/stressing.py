"""Sweeps each way in which a task can be made harder, and finds how often the release and a candidate succeed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.stats

from skill_marshal_core.composition.machine import Program
from skill_marshal_core.composition.scenarios import task_under
from skill_marshal_core.errors import BadArgumentError, Code, MarshalError, unknown
from skill_marshal_core.evaluation.evidence import failures_of
from skill_marshal_core.evaluation.probes import Prober
from skill_marshal_core.library.records import Record
from skill_marshal_core.tasks.spec import Task


class Knob(NamedTuple):
    """One value of a task: the top-level `key` that holds it, if any, and the `values` that are tried by default."""

    key: str
    values: tuple[float, ...]


KNOBS = {
    "observation_sigma": Knob("noise", (0, 0.002, 0.005, 0.01, 0.02)),
    "action_drop": Knob("noise", (0, 0.1, 0.25, 0.5)),
    "action_delay": Knob("", (0, 1, 2, 4)),
    "joint_damping": Knob("dynamics", (1, 10, 30, 100)),
    "joint_friction": Knob("dynamics", (1, 3, 10, 30)),
    "object_mass": Knob("dynamics", (0.3, 1, 3, 10)),
    "object_friction": Knob("dynamics", (0.03, 0.1, 0.3, 1)),
    "light": Knob("optics", (0.4, 0.7, 1, 1.4, 2)),
    "camera_offset": Knob("optics", (0, 0.005, 0.01, 0.03)),
    "camera_turn": Knob("optics", (0, 2, 5, 15)),
}
"""For a camera's pose, a value is the most that each seed draws, either way and for each axis."""


class Score(Record):
    """One arm's successes, their rate with its exact 95% interval, and its commonest failure."""

    successes: int
    rate: float
    interval: tuple[float, float]
    commonest_failure: str


class Point(Record):
    """The arms under one `scenario`. `error` says why some have no score, as when the simulation is unstable."""

    label: str
    scenario: dict[str, Any]
    arms: dict[str, Score]
    error: str = ""


class Stress(Record):
    """The points of each knob, and under `scenarios` those of the composition's own."""

    composition: str
    episodes: int
    sweeps: dict[str, list[Point]]

    def lines(self) -> list[str]:
        """One for each point."""
        return [
            f"{name} {point.label}: "
            + "; ".join(
                [
                    *(f"{arm} {each.successes} of {self.episodes}" for arm, each in point.arms.items()),
                    *[point.error] * bool(point.error),
                ]
            )
            for name, points in self.sweeps.items()
            for point in points
        ]


def plan_sweeps(program: Program, asked: Mapping[str, Sequence[float]]) -> dict[str, dict[str, dict[str, Any]]]:
    """The scenario of each point, by sweep and by label. With none `asked`, it has every knob that the task has.

    Raises:
        MarshalError: A knob is unknown, or a value does not fit it.
    """
    task = program.task
    has = {"dynamics": bool(task.robots), "optics": bool(task.cameras and program.images_read)}
    offered = {name: knob for name, knob in KNOBS.items() if has.get(knob.key, True)}
    sweeps = {"scenarios": {"nominal": {}, **program.composition.scenarios}} if program.composition.scenarios else {}
    for name in asked.keys() - {*offered, *sweeps}:
        raise BadArgumentError(unknown("sweep", name, [*offered, *sweeps]))
    for name, knob in offered.items():
        sweeps[name] = {f"{value:g}": _scenario(task, name, value) for value in asked.get(name) or knob.values}
    return {name: points for name, points in sweeps.items() if name in asked or not asked}


def _scenario(task: Task, name: str, value: float) -> dict[str, Any]:
    key, setting = KNOBS[name].key, [[-value, value]] * 3 if name.startswith("camera_") else value
    own = task.model_dump(mode="json").get(key, {})
    if name.startswith("object_") and value == 1:  # So that it shares the nominal scene.
        setting = None  # type: ignore[assignment]
    scenario = {key: {**own, name: setting}} if key else {name: setting}
    try:
        task_under(task, scenario)
    except ValueError as error:
        raise BadArgumentError(f"--sweep {name}: {error}") from None
    return scenario


def run_sweeps(
    programs: Mapping[str, Program], sweeps: Mapping[str, Mapping[str, Any]], seeds: np.ndarray, prober: Prober
) -> Stress:
    """Runs the arms in `programs`, which are named, at each point of `plan_sweeps`."""
    prober.begin("episodes", len(programs) * len(seeds) * sum(map(len, sweeps.values())))
    found = {
        name: [_point(programs, label, scenario, seeds, prober) for label, scenario in points.items()]
        for name, points in sweeps.items()
    }
    if not any(point.arms for points in found.values() for point in points):
        raise MarshalError(Code.PROBE_FAILED, next(iter(found.values()))[0].error)
    return Stress(composition=next(iter(programs.values())).composition.name, episodes=len(seeds), sweeps=found)


def _point(
    programs: Mapping[str, Program], label: str, scenario: dict[str, Any], seeds: np.ndarray, prober: Prober
) -> Point:
    arms, error, stressed = {}, "", {arm: program.under(scenario) for arm, program in programs.items()}
    engine = prober.engine_for(next(iter(stressed.values())), len(seeds))
    for arm, program in stressed.items():
        try:
            episodes = prober.run(engine, program, seeds)
        except MarshalError as fault:
            if fault.code != Code.PROBE_FAILED:
                raise
            error = f"{arm}: {fault}"
            continue
        failures, test = (
            failures_of(program.composition, episodes),
            scipy.stats.binomtest(episodes.successes, len(seeds)),
        )
        arms[arm] = Score(
            successes=episodes.successes,
            rate=test.statistic,
            interval=tuple(test.proportion_ci()),
            commonest_failure=f"{failures[0].phase}: {failures[0].cause}" if failures else "",
        )
    return Point(label=label, scenario=scenario, arms=arms, error=error)
