"""Runs one episode again, and keeps pictures of it: a film from outside, and the images that its skills read."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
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


def record(driver: Driver, seed: int, engine: str, height: int = 0, stride: int = 1) -> Recording:
    """Runs the episode of `seed` as `engine` does. With a `height`, it films every `stride`-th step and the last."""
    return record_together([driver], seed, engine, height, stride, "")[0]


def record_together(
    drivers: Sequence[Driver], seed: int, engine: str, height: int, stride: int, camera: str
) -> list[Recording]:
    """As `record`, for several drivers of one task. Their films have one point of view, so that they compare.

    `camera` is one of the scene's. With none, the films show where the hands work, from close by.
    """
    task = drivers[0].task
    kind = decide(engine, task).world
    recordings, drawn = zip(*(_play(driver, seed, kind, height, stride) for driver in drivers), strict=True)
    if not height or all(drawn):
        return list(recordings)
    films = _pictures_of(task, seed, [each.shots for each in recordings], kind == "batched", height, camera)
    return [each._replace(shots=shots) for each, shots in zip(recordings, films, strict=True)]


def _play(driver: Driver, seed: int, kind: str, height: int, stride: int) -> tuple[Recording, bool]:
    """Runs one episode, and says whether its world drew the shots. If not, they hold its joints in place of pixels."""
    if program := program_of(driver):
        program.verify()
    kinds: dict[str, Callable[[Task], Any]] = {"batched": NativeWorld, "hosted": HostedWorld, "stock": reference_world}
    world = kinds[kind](driver.task)
    drawing = isinstance(world, DrawingWorld)
    tape = _Tape(world, lambda: None if not height else world.picture(height) if drawing else _qpos(world))
    with contextlib.closing(world) if hasattr(world, "close") else contextlib.nullcontext():
        episode = rollout(tape, driver, np.array([seed]), watch=tape.watch)
    steps = sorted({*range(0, len(tape.kept), stride), len(tape.kept) - 1}) if height else []
    return Recording([Shot(step, tape.phases[step], tape.kept[step]) for step in steps], tape.read, episode), drawing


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
    task: Task, seed: int, films: list[list[Shot]], batched: bool, height: int, camera: str
) -> list[list[Shot]]:
    """Draws robosuite's full model, with its joints as each shot of `films` has them."""
    env = build_environment(task)
    reset_environment(env, seed)
    model, data = env.sim.model._model, env.sim.data._data
    columns = shared_joints(load_scene(task).model, model)[0] if batched else np.arange(model.nq)
    model.light_castshadow[:], model.mat_reflectance[:] = 0, 0
    options = mujoco.MjvOption()
    options.geomgroup[0], options.sitegroup[:] = 0, 0
    if camera and camera not in (known := env.sim.model.camera_names):
        raise MarshalError(Code.BAD_PARAMETER, unknown("camera", camera, known))
    view = View(Assets(model), camera, (height, height * 4 // 3), options)
    sites = [site for robot in env.robots for site in robot.eef_site_id.values()]

    def hands(shot: Shot) -> np.ndarray:
        data.qpos[columns] = shot.pixels
        mujoco.mj_kinematics(model, data)
        return np.array(data.site_xpos[sites])

    def draw(shot: Shot) -> Shot:
        data.qpos[columns] = shot.pixels
        mujoco.mj_forward(model, data)
        view.take(data)
        return shot._replace(pixels=paint(view))

    if not camera:
        # The first steps are left out, in which a hand comes from afar.
        path = np.concatenate([hands(shot) for shots in films for shot in shots[len(shots) // 5 :]])
        view.aim(
            (path.min(axis=0) + path.max(axis=0)) / 2, _NEAREST + 1.3 * float(np.linalg.norm(np.ptp(path, axis=0)))
        )
    return [[draw(shot) for shot in shots] for shots in films]
