"""Environments, a robot and a controller, registered as a user would register them."""

import math

import numpy as np
from robosuite.controllers.composite.composite_controller import CompositeController, register_composite_controller
from robosuite.environments.manipulation.door import Door
from robosuite.environments.manipulation.lift import Lift
from robosuite.models.robots import UR5e
from robosuite.robots import register_robot_class
from robosuite.utils.observables import Observable, sensor
from robosuite.utils.placement_samplers import UniformRandomSampler


@register_robot_class("FixedBaseRobot")
class OwnArm(UR5e):
    @property
    def default_gripper(self):
        return {"right": "RethinkGripper"}


@register_composite_controller
class Gentle(CompositeController):
    name = "GENTLE"

    def set_goal(self, all_action):
        super().set_goal(all_action / 2)


class Shove(Lift):
    """Has the habits that a shortcut would get wrong.

    Its randomness is not from `self.rng`, one of its sensors is slow and late, it has a `step` of its own,
    and it counts on a rebuild to clear what an episode did to it and to its model.
    """

    def __init__(self, robots, **options):
        sampler = UniformRandomSampler("cube", x_range=(-0.1, 0.1), y_range=(-0.1, 0.1), reference_pos=(0, 0, 0.81))
        super().__init__(robots, placement_initializer=sampler, **options)

    def _load_model(self):
        super()._load_model()
        self.heights = []

    def _reset_internal(self):
        super()._reset_internal()
        self.goal = np.random.uniform(-0.2, 0.2, 2)
        self.sim.model.body_pos[self.sim.model.body_name2id("robot0_base"), 2] += 0.01

    def _setup_observables(self):
        goal = sensor("object")(lambda cache: self.goal)
        hand = sensor("object")(lambda cache: self.sim.data.site_xpos[self.robots[0].eef_site_id["right"]].copy())
        return {
            **super()._setup_observables(),
            "goal": Observable("goal", goal, sampling_rate=self.control_freq),
            "late_hand": Observable("late_hand", hand, sampling_rate=13, delayer=lambda: 0.01),
        }

    def step(self, action):
        self.heights.append(action[2])
        observation, reward, done, info = super().step(action)
        return observation, reward + sum(self.heights), done, info

    def _check_success(self):
        return len(self.heights) >= 6


class Windy(Door):
    def _pre_action(self, action, policy_step=False):
        super()._pre_action(action, policy_step)
        self.sim.data.qfrc_applied[0] = np.sin(100 * self.sim.data.time)


class Strained(Door):
    """Reads the torques of the last substep from the Python controller, which the kernel does not update."""

    def reward(self, action=None):
        return float(np.abs(self.robots[0].part_controllers["right"].torques).sum())


class Unseeded(Door):
    def _reset_internal(self):
        super()._reset_internal()
        self.sim.data.qpos[0] += np.random.default_rng().normal()


class Gauged(Door):
    """Has a feature of each kind that a source can give, and some that only look as if one could."""

    def _setup_observables(self):
        def data():
            return self.sim.data._data

        def in_hand(cache):
            hand = data().site("gripper0_right_grip_site")
            return hand.xmat.reshape(3, 3).T @ (self._handle_xpos - hand.xpos)

        plain = {
            "latch_wxyz": lambda cache: data().body("Door_latch").xquat.copy(),
            "panel_pos": lambda cache: data().geom("Door_panel").xpos.copy(),
            "handle_in_hand": in_hand,
            "height_and_speed": lambda cache: np.array([self._handle_xpos[2], data().qvel[-2]]),
            "shut_hinge": lambda cache: np.array([min(data().qpos[self.hinge_qpos_addr], 0.2)]),
            "flags": lambda cache: np.zeros(3),
            "always": lambda cache: np.ones(1),
        }
        own = {n: Observable(n, sensor("own")(read), sampling_rate=self.control_freq) for n, read in plain.items()}
        late = Observable("late", sensor("own")(in_hand), sampling_rate=13)
        return {**super()._setup_observables(), **own, "late": late}


class Ajar(Door):
    """Starts with the door a little open, but only now and then."""

    def _reset_internal(self):
        super()._reset_internal()
        self.sim.data.qpos[self.handle_qpos_addr] = 0.1 * (self.rng.random() < 0.2)


class Slippery(Door):
    def _reset_internal(self):
        super()._reset_internal()
        self.sim.model.geom_friction[:, 0] = self.rng.uniform(0.5, 1)


class Painted(Door):
    """Gives each episode its own table colour and light, and shakes a camera."""

    def _reset_internal(self):
        super()._reset_internal()
        model = self.sim.model._model
        model.geom("table_visual").rgba[:3] = self.rng.uniform(0, 1, 3)
        model.light_diffuse[:] = self.rng.uniform(0.3, 1)
        model.camera("agentview").pos[:] += self.rng.uniform(-0.05, 0.05, 3)


class Blushing(Door):
    """Colours the table by its reward, which robosuite works out after it has rendered."""

    def reward(self, action=None):
        self.sim.model._model.geom("table_visual").rgba[1] *= 0.5
        return super().reward(action)


class Fussy(Door):
    """Has a sensor that refuses a hinge far outside its range."""

    def _setup_observables(self):
        root = sensor("own")(lambda cache: math.sqrt(self.sim.data.qpos[self.hinge_qpos_addr] + 0.1))
        return {**super()._setup_observables(), "root": Observable("root", root, sampling_rate=self.control_freq)}
