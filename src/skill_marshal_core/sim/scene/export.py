"""Has robosuite build a task's scene, and checks the plain data against it."""

from __future__ import annotations

import copy
import math
from typing import Any, NamedTuple

import mujoco
import numpy as np

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.sim.joints import shared_joints
from skill_marshal_core.sim.scene.arms import read_arms
from skill_marshal_core.sim.scene.placement import Drop, Placement
from skill_marshal_core.sim.scene.scene import Scene, Tables, UnbatchableError
from skill_marshal_core.sim.scene.xml import trim
from skill_marshal_core.sim.seeding import VARIANTS, model_rng
from skill_marshal_core.sim.stock.compat import load_robosuite
from skill_marshal_core.sim.stock.environment import generator_states, make_environment, reseed, reset_environment
from skill_marshal_core.tasks.rules import RULES
from skill_marshal_core.tasks.rules.base import Rules
from skill_marshal_core.tasks.rules.matched import Matched
from skill_marshal_core.tasks.spec import Task

_STATISTICS = ("meaninertia", "meanmass", "meansize", "extent", "center")
_PARKED_SECONDS = 10
_CHECKED_SEEDS = (1, 10_000)


class _Size(NamedTuple):
    """An object's radius, and how far its bottom and its top lie above its origin, in metres."""

    radius: float
    bottom: float
    top: float


def export_scene(task: Task) -> Scene:
    """Builds the scene of a task that the shipped rules cover, from its robosuite environment."""
    env = make_environment(task)
    scene = build_scene(env, RULES[task.environment], task.rate)
    for seed in _CHECKED_SEEDS:
        _check_start(env, scene, seed)
    return scene


def build_scene(env: Any, rules: type[Rules], rate: int) -> Scene:
    """The scene in which `rules` run `env`. Nothing is checked against robosuite yet.

    Raises:
        UnbatchableError: Its models or its arms do not fit one scene.
    """
    models, sizes = [], []
    for variant in range(VARIANTS):
        reseed(env, model_rng(variant))
        untouched = generator_states(env)
        env._load_model()
        xml = trim(final_xml(env), rules, [robot.robot_model.root_body for robot in env.robots])
        try:
            models.append(mujoco.MjModel.from_xml_string(xml))
        except ValueError as error:
            raise UnbatchableError(f"its model needs its visuals: {str(error).splitlines()[0]}") from None
        sampled = [obj for _, obj in _sampled(env, rules)]
        sizes.append([_Size(*map(float, (o.horizontal_radius, o.bottom_offset[2], o.top_offset[2]))) for o in sampled])
        if generator_states(env) == untouched and variant == 0:
            sizes *= VARIANTS
            break
    varying = _varying(models)
    placement = _placement(env, models[0], rules, sizes)
    return Scene(
        models[0], varying, Tables(read_arms(env, models[0]), placement, _parked_height(env, rules.parked, rate))
    )


def final_xml(env: Any) -> str:
    """The MJCF that robosuite compiles for the model that `env` built last."""
    xml: str = env.model.get_xml()
    for process in env._xml_processors:
        xml = process(xml)
    return xml


def start_of(env: Any, fixtures: tuple[int, ...]) -> np.ndarray:
    """The `qpos` of a matched task's `env`, followed by each fixture's `body_pos` and `body_quat`."""
    model = env.sim.model._model
    return np.concatenate(
        [env.sim.data.qpos, *(np.r_[model.body_pos[each], model.body_quat[each]] for each in fixtures)]
    )


def _varying(models: list[mujoco.MjModel]) -> dict[str, np.ndarray]:
    names = [name for name in dir(models[0]) if isinstance(getattr(models[0], name), np.ndarray)]
    columns = {name: [getattr(model, name) for model in models] for name in names if not name.startswith("_")}
    if any(len({each.shape for each in values}) > 1 for values in columns.values()):
        raise UnbatchableError("its model has other parts from one build to the next")
    columns |= {f"stat.{name}": [getattr(model.stat, name) for model in models] for name in _STATISTICS}
    return {
        name: np.array(values)
        for name, values in columns.items()
        if any(not np.array_equal(values[0], other, equal_nan=True) for other in values[1:])
    }


def _sampled(env: Any, rules: type[Rules]) -> list[tuple[Any, Any]]:
    """Each object with its sampler, in the order drawn. The shipped rules read none that cannot move."""
    top = getattr(env, "placement_initializer", None)
    uniform = load_robosuite().utils.placement_samplers.UniformRandomSampler
    samplers = [each for each in getattr(top, "samplers", {"": top}).values() if isinstance(each, uniform)]
    return [(sampler, obj) for sampler in samplers for obj in sampler.mujoco_objects if obj.joints or rules is Matched]


def _placement(env: Any, model: mujoco.MjModel, rules: type[Rules], sizes: list[list[_Size]]) -> Placement:
    """Reads the recipe of a reset from the samplers, and from what two resets move. `env` is left after the last."""
    starts = []
    for seed in (VARIANTS + 1, 0):
        reset_environment(env, seed)
        full = env.sim.model._model
        starts.append(env.sim.data.qpos[shared_joints(model, full)[0]])
    rest, arms = starts[-1].copy(), []
    for robot in env.robots:
        arms.append(tuple(int(model.joint(name).qposadr[0]) for name in robot.robot_model.arm_joints))
        rest[list(arms[-1])] = robot.init_qpos
    bodies = [model.body(number) for number in range(model.nbody)] if rules is Matched else []
    poses = {b.id: np.r_[full.body_pos[b.id], full.body_quat[b.id]] for b in bodies}
    fixtures = [b.id for b in bodies if (poses[b.id] != np.r_[b.pos, b.quat]).any()]

    drops = []
    for number, (sampler, obj) in enumerate(_sampled(env, rules)):
        body, target = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_BODY, obj.root_body), None
        if body in fixtures:
            target = model.nq + 7 * fixtures.index(body)
        elif body >= 0 and model.body_dofnum[body] == 6:
            first = int(model.jnt_qposadr[model.body_jntadr[body]])
            target = first if np.ptp(starts, axis=0)[first : first + 7].any() else None
        drops.append(_drop(sampler, target, [variant[number] for variant in sizes]))
    noises = [robot.initialization_noise for robot in env.robots]
    return Placement(
        rest=tuple(np.concatenate([rest, *(poses[body] for body in fixtures)]).tolist()),
        arms=tuple(arms),
        joint_noise=tuple(float(noise["magnitude"]) for noise in noises),
        drops=tuple(drops),
        gaussian=tuple(noise["type"] == "gaussian" for noise in noises),
        fixtures=tuple(fixtures),
    )


def _drop(sampler: Any, target: int | None, sizes: list[_Size]) -> Drop:
    x, y, z = map(float, sampler.reference_pos)
    angle: Any = (0.0, 2 * math.pi) if sampler.rotation is None else sampler.rotation
    return Drop(
        qpos=target,
        origin=(x, y),
        x_range=(float(sampler.x_range[0]), float(sampler.x_range[1])),
        y_range=(float(sampler.y_range[0]), float(sampler.y_range[1])),
        height=tuple(sampler.z_offset + z - size.bottom for size in sizes),
        radius=tuple(size.radius for size in sizes),
        extent=tuple((size.bottom, size.top) for size in sizes),
        angle=(float(min(angle)), float(max(angle))) if np.iterable(angle) else float(angle),
        axis="xyz".index(sampler.rotation_axis),
        apart=bool(sampler.ensure_valid_placement),
        inside=bool(sampler.ensure_object_boundary_in_range),
    )


def _parked_height(env: Any, parked: tuple[str, ...], rate: int) -> tuple[float, ...]:
    """The height of the highest parked object after each control step.

    Parked objects fall from the same place in every episode, far from the robot.
    """
    if not parked:
        return ()
    model, data = env.sim.model._model, copy.copy(env.sim.data._data)
    bodies = [model.body(f"{name}_main").id for name in parked]
    heights = []
    for _ in range(_PARKED_SECONDS * rate):
        heights.append(float(data.xpos[bodies, 2].max()))
        mujoco.mj_step(model, data, int(env.control_timestep / env.model_timestep))
    return tuple(heights)


def _check_start(env: Any, scene: Scene, seed: int) -> None:
    reset_environment(env, seed)
    data = mujoco.MjData(scene.model)
    data.qpos[:] = scene.start_states(np.array([seed]))[0]
    for joint in map(data.joint, range(scene.model.njnt)):
        if not np.allclose(joint.qpos, env.sim.data._data.joint(joint.name).qpos, rtol=0, atol=1e-12):
            raise MarshalError(
                Code.PROBE_FAILED,
                f"this robosuite starts '{joint.name}' where the fast engines would not; use the stock engine",
            )
