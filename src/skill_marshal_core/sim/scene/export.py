"""Has robosuite build a task's scene, and checks the plain data against it."""

from __future__ import annotations

import copy
from typing import Any

import mujoco
import numpy as np

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.sim.scene.control import JOINTS
from skill_marshal_core.sim.scene.placement import Drop, Placement
from skill_marshal_core.sim.scene.scene import Arm, Scene, Tables
from skill_marshal_core.sim.scene.xml import force_sensor, trim
from skill_marshal_core.sim.seeding import VARIANTS, model_rng
from skill_marshal_core.sim.stock.environment import make_environment, reseed, reset_environment
from skill_marshal_core.tasks.rules import RULES
from skill_marshal_core.tasks.spec import Task

_STATISTICS = ("meaninertia", "meanmass", "meansize", "extent", "center")
_PARKED_SECONDS = 10
_CHECKED_SEEDS = (1, 10_000)


def export_scene(task: Task) -> Scene:
    """Builds the scene of a task that has batched rules, from its robosuite environment."""
    env, rules = make_environment(task), RULES[task.environment]
    models, objects = [], []
    for variant in range(VARIANTS):
        reseed(env, model_rng(variant))
        env._load_model()
        xml = env.model.get_xml()
        for process in env._xml_processors:
            xml = process(xml)
        models.append(mujoco.MjModel.from_xml_string(trim(xml, rules)))
        objects.append([(float(obj.horizontal_radius), float(obj.bottom_offset[2])) for _, obj in _sampled(env)])
    model = models[0]
    reset_environment(env, 0)
    arms = tuple(_arm(model, robot) for robot in env.robots)
    tables = Tables(arms, _placement(env, model, arms, objects), _parked_height(env, rules.parked, task.rate))
    scene = Scene(model, _varying(models), tables)
    for seed in _CHECKED_SEEDS:
        _check_start(env, scene, seed)
    return scene


def _varying(models: list[mujoco.MjModel]) -> dict[str, np.ndarray]:
    names = [name for name in dir(models[0]) if isinstance(getattr(models[0], name), np.ndarray)]
    columns = {name: [getattr(model, name) for model in models] for name in names if not name.startswith("_")}
    columns |= {f"stat.{name}": [getattr(model.stat, name) for model in models] for name in _STATISTICS}
    return {
        name: np.array(values)
        for name, values in columns.items()
        if any(not np.array_equal(values[0], other, equal_nan=True) for other in values[1:])
    }


def _arm(model: mujoco.MjModel, robot: Any) -> Arm:
    controller = robot.part_controllers["right"]
    return Arm(
        first_joint=int(model.joint(robot.robot_joints[0]).dofadr[0]),
        first_motor=model.actuator(robot.robot_model.actuators[0]).id,
        site=model.site(controller.ref_name).id,
        base=tuple(np.ravel(controller.origin_ori).tolist()),
        finger_motors=tuple(model.actuator(name).id for name in robot.gripper["right"].actuators),
        force_sensor=int(model.sensor(force_sensor(robot.idn)).adr[0]),
    )


def _sampled(env: Any) -> list[tuple[Any, Any]]:
    """Each movable object with its sampler, in the order drawn."""
    top = getattr(env, "placement_initializer", None)
    samplers = [] if top is None else list(getattr(top, "samplers", {"": top}).values())
    return [(sampler, obj) for sampler in samplers for obj in sampler.mujoco_objects if obj.joints]


def _placement(
    env: Any, model: mujoco.MjModel, arms: tuple[Arm, ...], objects: list[list[tuple[float, float]]]
) -> Placement:
    rest = model.qpos0.copy()
    for robot, arm in zip(env.robots, arms, strict=True):
        rest[arm.first_joint : arm.first_joint + JOINTS] = robot.init_qpos
        for number, joint in enumerate(robot.gripper["right"].joints):
            rest[model.joint(joint).qposadr] = robot.gripper["right"].init_qpos[number]
    drops = []
    for number, (sampler, obj) in enumerate(_sampled(env)):
        joint = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_JOINT, obj.joints[0])
        inset = obj.horizontal_radius if sampler.ensure_object_boundary_in_range else 0.0
        x, y, z = map(float, sampler.reference_pos)
        drops.append(
            Drop(
                qpos=int(model.jnt_qposadr[joint]) if joint >= 0 else None,
                origin=(x, y),
                x_range=(sampler.x_range[0] + inset, sampler.x_range[1] - inset),
                y_range=(sampler.y_range[0] + inset, sampler.y_range[1] - inset),
                height=tuple(sampler.z_offset + z - variant[number][1] for variant in objects),
                radius=tuple(variant[number][0] for variant in objects),
            )
        )
    noise = float(env.robots[0].initialization_noise["magnitude"])
    return Placement(tuple(rest.tolist()), tuple(arm.first_joint for arm in arms), noise, tuple(drops))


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
