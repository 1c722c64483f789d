"""Turns a fast engine's raw state into frames."""

from __future__ import annotations

import functools

import mujoco

from skill_marshal_core.arrays import Array, namespace
from skill_marshal_core.sim.rollout import Frame
from skill_marshal_core.sim.scene.scene import Scene
from skill_marshal_core.sim.scene.xml import touch_sensor
from skill_marshal_core.tasks.geometry import from_mujoco, norm
from skill_marshal_core.tasks.predicates import compile_predicate
from skill_marshal_core.tasks.rules import RULES
from skill_marshal_core.tasks.rules.base import Index, Rules, State
from skill_marshal_core.tasks.rules.matched import Matched
from skill_marshal_core.tasks.rules.sources import Sources
from skill_marshal_core.tasks.spec import Task


def index_of(model: mujoco.MjModel, rules: type[Rules], parked_height: tuple[float, ...], sources: Sources) -> Index:
    """Where the things that `rules` read lie in a state of `model`."""
    sites = [model.site(number) for number in range(model.nsite)]
    joints = [model.joint(number) for number in range(model.njnt)]
    return Index(
        bodies={model.body(number).name: number for number in range(model.nbody)},
        sites={site.name: site.id for site in sites},
        joints={j.name: int(j.qposadr[0]) for j in joints if int(j.type[0]) != int(mujoco.mjtJoint.mjJNT_FREE)},
        site_frames={site.name: (int(site.bodyid[0]), tuple(from_mujoco(site.quat).tolist())) for site in sites},
        touches={pair: int(model.sensor(touch_sensor(*pair)).adr[0]) for pair in rules.touches()},
        parked_height=parked_height,
        sources=sources,
    )


class FrameReader:
    """Turns one batch's states into frames. Call `first` after a reset, and `next` after each control step.

    Attributes:
        hands: Each hand's position (n, 3) in the state that was read last.
    """

    def __init__(self, task: Task, scene: Scene) -> None:
        rules, tables = Matched if scene.matched else RULES[task.environment], scene.tables
        self.rules = rules(index_of(scene.model, rules, tables.parked_height, tables.sources), task.layout)
        self._goal = compile_predicate(task.goal, task.layout) if task.goal else None
        self._force_sensors = [slice(arm.force_sensor, arm.force_sensor + 3) for arm in scene.tables.arms]
        self._hand_sites = [arm.site for arm in scene.tables.arms]
        self.hands: list[Array] = []

    def first(self, state: State) -> Frame:
        self.rules.start()
        frame = self.next(state)
        return frame._replace(reward=namespace(frame.reward).zeros_like(frame.reward))

    def next(self, state: State) -> Frame:
        """The frame of `state`. Its force is that of the last substep alone, which an engine replaces by the peak."""
        # Adding zero copies, which matters because an engine writes each state over the last.
        self.hands = [state.site_xpos[:, site] + 0.0 for site in self._hand_sites]
        forces = (norm(state.sensordata[:, sensor]) for sensor in self._force_sensors)
        features, reward, success = self.rules.read(state)
        force = functools.reduce(namespace(state.qpos).maximum, forces)
        return Frame(features, reward, self._goal(features) if self._goal else success, force)
