"""Builds a matched task's scene, from a trial against robosuite."""

from __future__ import annotations

from typing import Any

import mujoco
import numpy as np

from skill_marshal_core.schema import digest
from skill_marshal_core.sim.hosted.stage import Stages, editable_arrays
from skill_marshal_core.sim.matched.obstacles import obstacle_in_code, obstacle_in_episode, resets_by_itself
from skill_marshal_core.sim.matched.search import Samples, find_sources
from skill_marshal_core.sim.native.world import NativeWorld
from skill_marshal_core.sim.scene.arms import read_arms, read_gains
from skill_marshal_core.sim.scene.export import build_scene, final_xml, start_of
from skill_marshal_core.sim.scene.placement import Placement
from skill_marshal_core.sim.scene.scene import Scene, UnbatchableError
from skill_marshal_core.sim.stock.environment import make_environment, reset_environment
from skill_marshal_core.sim.stock.posing import observe_in
from skill_marshal_core.sim.warnings import route_warnings_to_log
from skill_marshal_core.tasks.rules.base import State
from skill_marshal_core.tasks.rules.matched import Matched
from skill_marshal_core.tasks.rules.sources import Source
from skill_marshal_core.tasks.spec import Task

_SEEDS = (0, 1, 34, 10_003)
_STEPS = 3
_SCATTERED = 8
_JOINT_TOLERANCE = 1e-5


def match_scene(task: Task) -> Scene:
    """The scene of `task`, with the sources of every feature of its environment that has any.

    For each of a few seeds, robosuite resets and takes some random steps, which a batch must follow. That shows what
    is observed late, slowly or with noise. Then all its joints are scattered, so that nothing matches by lying still.

    Raises:
        UnbatchableError: Something other than a feature stands in the way.
    """
    route_warnings_to_log()
    env, rng = make_environment(task), np.random.default_rng(0)
    _refuse(obstacle_in_code(env))
    gains = read_gains(env)
    scene, seen, own_reset = build_scene(env, Matched, task.rate).changed(gains=gains), [], resets_by_itself(env)
    for seed in _SEEDS:
        seen.append(_sample(env, reset_environment(env, seed), True))
        start = start_of(env, scene.tables.placement.fixtures)
        own_reset |= not np.allclose(scene.draw(np.array([seed])), start, rtol=0, atol=1e-12)
        world = _world_at(task, scene, start)
        world.reset(np.array([seed]))
        _check_model(env, scene)
        _check_start(env, world, scene)
        for action in rng.uniform(-1, 1, (_STEPS, task.action_size)):
            seen.append(_sample(env, _step_both(env, world, action)))
        seen += [_sample(env, _scatter(env, rng)) for _ in range(_SCATTERED)]
    if own_reset:
        _check_own_reset(task, env, scene)

    states, resets, observed = zip(*seen, strict=True)
    steady = [n for n, v in observed[0].items() if all(n in each and len(each[n]) == len(v) for each in observed)]
    features = {name: np.array([each[name] for each in observed]) for name in steady}
    samples = Samples(State(*map(np.array, zip(*states, strict=True))), np.array(resets), features)
    hands = [
        (robot.part_controllers[side].ref_name, robot.robot_model.eef_name[side])
        for robot in env.robots
        for side in robot.arms
    ]
    sources = find_sources(env.sim.model._model, hands, samples)
    return scene.changed(sources=sources, own_reset=own_reset)


def environment_digest(task: Task) -> str:
    """A hash of the model that robosuite builds for `task`, of its first observation, and of what keeps it hosted."""
    env = make_environment(task)
    observed = {name: np.ravel(value).tolist() for name, value in reset_environment(env, 0).items()}
    return digest(f"{final_xml(env)}{observed}{obstacle_in_code(env)}".encode() + env.sim.model.mesh_vert.tobytes())


def _refuse(obstacle: str | None) -> None:
    if obstacle:
        raise UnbatchableError(obstacle)


def _world_at(task: Task, scene: Scene, start: np.ndarray) -> NativeWorld:
    """A world for the physics alone, which always starts from `start`. Its one feature is the first joint."""
    placement = Placement(tuple(start), (), (), (), (), scene.tables.placement.fixtures)
    fixed = scene.changed(placement=placement, sources={"joint": (Source("qpos", (0,)),)})
    return NativeWorld(task.changed(features={"joint": 1}, goal=""), scene=fixed)


def _sample(env: Any, observation: dict[str, Any], reset: bool = False) -> tuple[State, bool, dict[str, np.ndarray]]:
    state = State(*(getattr(env.sim.data._data, name).copy() for name in State._fields))
    return state, reset, {name: np.array(value, float).ravel() for name, value in observation.items()}


def _check_start(env: Any, world: NativeWorld, scene: Scene) -> None:
    ours, theirs = world.datas[0], env.sim.data._data
    same = (np.allclose(getattr(ours, n), getattr(theirs, n), 0, 1e-9) for n in ("qpos", "qvel", "xpos", "xquat"))
    if not all(same) or read_arms(env, scene.model) != scene.tables.arms:
        raise UnbatchableError(f"{type(env).__name__}'s reset does more than place objects and joints at rest")


def _check_model(env: Any, scene: Scene) -> None:
    built = mujoco.MjModel.from_xml_string(final_xml(env))
    _refuse(obstacle_in_episode(env, editable_arrays(built), scene.tables.placement.fixtures))
    if env.sim.model._model.opt != built.opt:
        raise UnbatchableError(f"{type(env).__name__} edits its model's options, which a batch does not follow")


def _check_own_reset(task: Task, env: Any, scene: Scene) -> None:
    """Checks that an environment which is used again, as it is to draw starts, gives those of a new one."""
    stages, fixtures = Stages(task, keep=False), scene.tables.placement.fixtures
    for seed in _SEEDS:
        reset_environment(env, seed)
        (stage := stages.for_seed(seed)).reset(seed)
        if not np.allclose(start_of(stage.env, fixtures), start_of(env, fixtures), rtol=0, atol=1e-12):
            raise UnbatchableError(f"{type(env).__name__}'s reset depends on more than its seed")


def _step_both(env: Any, world: NativeWorld, action: np.ndarray) -> dict[str, Any]:
    """Takes one control step on both from robosuite's state, and returns robosuite's observation."""
    ours, theirs = world.datas[0], env.sim.data._data
    for name in ("qpos", "qvel", "qacc_warmstart"):
        getattr(ours, name)[:] = getattr(theirs, name)
    world.step(action[None], np.ones(1, bool))
    observation = dict(env.step(action)[0])
    if not (error := abs(ours.qpos - theirs.qpos).max()) <= _JOINT_TOLERANCE:
        raise UnbatchableError(f"in a trial, a batch's joints were {error:.1g} from stock's after one control step")
    return observation


def _scatter(env: Any, rng: np.random.Generator) -> dict[str, Any]:
    """Moves and turns every joint at random, whatever its limits, and returns the observation."""
    model, qpos = env.sim.model._model, env.sim.data._data.qpos.copy()
    move, qvel, qacc = rng.uniform(-1, 1, (3, model.nv))
    mujoco.mj_integratePos(model, qpos, move, 1.5)
    try:
        return observe_in(env, qpos, qvel, qacc, env.control_timestep)
    except Exception as error:
        # A user's sensor need not expect a state that no episode reaches.
        raise UnbatchableError(f"in a trial that moved every joint at random, it raised {error!r}") from error
