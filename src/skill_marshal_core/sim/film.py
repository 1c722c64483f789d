"""Runs one episode again, and keeps pictures of it: a film from outside, and the images that its skills read."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, runtime_checkable

import mujoco
import numpy as np

from skill_marshal_core.errors import Code, MarshalError, unknown
from skill_marshal_core.sim.cameras.painter import paint
from skill_marshal_core.sim.cameras.view import Assets, View
from skill_marshal_core.sim.choice import decide
from skill_marshal_core.sim.engine import program_of
from skill_marshal_core.sim.episodes import Episodes
from skill_marshal_core.sim.hosted.world import HostedWorld
from skill_marshal_core.sim.joints import shared_joints
from skill_marshal_core.sim.native.world import NativeWorld
from skill_marshal_core.sim.rollout import Frame, Moment, rollout
from skill_marshal_core.sim.scene.store import load_scene
from skill_marshal_core.sim.simulators import reference_world
from skill_marshal_core.sim.stock.environment import build_environment, reset_environment
from skill_marshal_core.tasks.driver import Driver
from skill_marshal_core.tasks.spec import Task

_NEAREST = 0.35
"""The metres from the camera to a hand that does not move."""


class Shot(NamedTuple):
    """The picture of one control step. `pixels` are (height, width, 3)."""

    step: int
    phase: int
    pixels: np.ndarray


class Recording(NamedTuple):
    """The pictures of one episode.

    Attributes:
        shots: The film.
        read: For each image feature, the upright images that a skill read before one of its actions.
    """

    shots: list[Shot]
    read: dict[str, list[Shot]]
    episode: Episodes

    @property
    def success(self) -> bool:
        return bool(self.episode.success[0])


@runtime_checkable
class DrawingWorld(Protocol):
    """What a world adds to be filmed, unless it is robosuite's."""

    def picture(self, height: int) -> np.ndarray:
        """Its first episode as it stands, seen from outside: (height, width, 3), uint8."""


def film(driver: Driver, seed: int, engine: str, height: int, stride: int) -> tuple[list[Shot], bool]:
    """Renders every `stride`-th step and the last, and says whether the episode succeeded. `warp` runs on `native`."""
    filmed = record(driver, seed, engine, height, stride)
    return filmed.shots, filmed.success


def record(driver: Driver, seed: int, engine: str, height: int = 0, stride: int = 1, camera: str = "") -> Recording:
    """Runs the episode of `seed` as `engine` does. With a `height`, it films every `stride`-th step and the last.

    `camera` is one of the scene's. By default the film shows where the hands work, from close by.
    """
    if program := program_of(driver):
        program.verify()
    task = driver.task
    kind = decide(engine, task).world
    kinds: dict[str, Callable[[Task], Any]] = {"batched": NativeWorld, "hosted": HostedWorld, "stock": reference_world}
    world = kinds[kind](task)
    drawing = isinstance(world, DrawingWorld)
    tape = _Tape(world, lambda: None if not height else world.picture(height) if drawing else _qpos(world))
    with contextlib.closing(world) if hasattr(world, "close") else contextlib.nullcontext():
        episode = rollout(tape, driver, np.array([seed]), watch=tape.watch)
    steps = sorted({*range(0, len(tape.kept), stride), len(tape.kept) - 1}) if height else []
    pictures = [tape.kept[step] for step in steps]
    if pictures and not drawing:
        pictures = _pictures_of(task, seed, pictures, kind == "batched", height, camera)
    shots = [Shot(step, tape.phases[step], picture) for step, picture in zip(steps, pictures, strict=True)]
    return Recording(shots, tape.read, episode)


class _Tape:
    """Stands for a world of one episode, and keeps something of each step.

    Attributes:
        kept: What `keep` gave after the reset and after each step.
        phases: The phase that led to each of those.
    """

    def __init__(self, world: Any, keep: Callable[[], np.ndarray | None]) -> None:
        self._world, self._keep = world, keep
        self.poll: int = world.poll
        self.kept: list[Any] = []
        self.phases = [0]
        self.read: dict[str, list[Shot]] = {}
        self._asked: dict[str, np.ndarray] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._world, name)

    def reset(self, seeds: np.ndarray) -> Frame:
        frame: Frame = self._world.reset(seeds)
        self.kept.append(self._keep())
        return frame

    def step(self, actions: np.ndarray, active: np.ndarray) -> Frame:
        frame: Frame = self._world.step(actions, active)
        self.kept.append(self._keep())
        return frame

    def images(self, name: str, rows: np.ndarray) -> np.ndarray:
        images: np.ndarray = self._world.images(name, rows)
        self._asked[name] = images[0]
        return images

    def watch(self, moment: Moment) -> None:
        self.phases.append(int(moment.turn.phase[0]))
        for name, pixels in self._asked.items():
            self.read.setdefault(name, []).append(Shot(moment.step, self.phases[-1], pixels))
        self._asked = {}


def _qpos(world: Any) -> np.ndarray:
    return np.array((world.datas[0] if isinstance(world, NativeWorld) else world.env.sim.data).qpos)


def _pictures_of(
    task: Task, seed: int, poses: list[np.ndarray], batched: bool, height: int, camera: str
) -> list[np.ndarray]:
    """Draws robosuite's full model, with its joints at each of `poses`."""
    env = build_environment(task)
    reset_environment(env, seed)
    model, data = env.sim.model._model, env.sim.data._data
    columns = shared_joints(load_scene(task).model, model)[0] if batched else np.arange(model.nq)
    model.light_castshadow[:], model.mat_reflectance[:] = 0, 0
    options = mujoco.MjvOption()
    options.geomgroup[0], options.sitegroup[:] = 0, 0
    if camera and camera not in (known := env.sim.model.camera_names):
        raise MarshalError(Code.BAD_PARAMETER, unknown("camera", camera, known))
    view, pictures = View(Assets(model), camera, (height, height * 4 // 3), options), []
    sites, hands = [site for robot in env.robots for site in robot.eef_site_id.values()], []
    for qpos in poses:
        data.qpos[columns] = qpos
        mujoco.mj_kinematics(model, data)
        hands.append(data.site_xpos[sites].copy())
    if not camera:
        # The first steps are left out, in which a hand comes from afar.
        path = np.concatenate(hands[len(hands) // 5 :])
        view.aim(
            (path.min(axis=0) + path.max(axis=0)) / 2, _NEAREST + 1.3 * float(np.linalg.norm(np.ptp(path, axis=0)))
        )
    for qpos in poses:
        data.qpos[columns] = qpos
        mujoco.mj_forward(model, data)
        view.take(data)
        pictures.append(paint(view))
    return pictures
