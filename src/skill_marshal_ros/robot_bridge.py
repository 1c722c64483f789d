"""The `robot_bridge` node, which connects the scheduler to a real robot's standard topics."""

from __future__ import annotations

import array
import gc
import json
from collections.abc import Callable
from typing import Any

import numpy as np
from rclpy.exceptions import NameValidationException
from rclpy.node import Node
from skill_marshal import msg, srv
from std_srvs.srv import Trigger

from skill_marshal_core.bridge.arms import Motion
from skill_marshal_core.bridge.bridge import Bridge
from skill_marshal_core.bridge.profile import load_profile
from skill_marshal_core.bridge.sensors import Fault, Sensors
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_ros import qos
from skill_marshal_ros.diagnostics import Diagnostics, Health
from skill_marshal_ros.drivers import FORBIDDEN
from skill_marshal_ros.hardware import ArmLink, Sources
from skill_marshal_ros.observations import ObservationSender
from skill_marshal_ros.parameters import BridgeParameters, check_given, declare
from skill_marshal_ros.robot_link import ACHIEVED, is_fault, is_hand_over, resumes, task_of
from skill_marshal_ros.runtime import every, run_node, serve

_GOALS = {None: msg.Observation.UNKNOWN} | {achieved: goal for goal, achieved in ACHIEVED.items()}


class RobotBridge(Node):
    """Stands between the scheduler and a real robot. It commands nothing until it is armed and an episode starts.

    Publishes:
        observation (Observation), observation/<feature> (Image), each arm's PoseStamped or TwistStamped, /diagnostics
    Subscribes:
        command (Command), the profile's joint, pose, tf and camera topics, each controller's transition_event
    Services:
        reset, ~/arm, ~/disarm, ~/clear (Trigger)
    Calls:
        each gripper's GripperCommand or ParallelGripperCommand action, or the Franka Hand's grasp and move
    Parameters:
        `profile`
    """

    def __init__(self) -> None:
        super().__init__("robot_bridge")
        check_given(self, BridgeParameters)
        reference = declare(self, BridgeParameters).profile
        profile = load_profile(reference)
        sensors = Sensors(profile)
        self._bridge = bridge = Bridge(profile, sensors, self)
        self._observations = ObservationSender(self)
        try:
            self._observations.offer(sensors.cameras)
            self._sources = Sources(self, profile, sensors)
            self._arms = [ArmLink(self, arm, bridge.trip) for arm in profile.arms]
        except (NameValidationException, *FORBIDDEN) as error:
            raise MarshalError(Code.BAD_CONFIG, f"{reference}: {error}") from None
        self._unanswered = False
        self._images: dict[str, np.ndarray] = {}
        self._episodes, self._shown = 0, (bridge.state, 0)
        self.create_subscription(msg.Command, "command", self._on_command, qos.CONTROL)
        serve(self, srv.ResetRobot, "reset", self._reset, ("resume",))
        for act in (bridge.arm, bridge.disarm, bridge.clear):
            self._offer(act)
        self._diagnostics = Diagnostics(self, self._health)
        # Control follows ROS time, so that it can follow a simulator's. The watchdog does not.
        self._control = self.create_timer(bridge.period, bridge.tick)
        every(self, bridge.watch_period, self._watch)

    def destroy_node(self) -> None:
        self._bridge.trip("the bridge is shutting down")
        super().destroy_node()

    def check_connected(self) -> None:
        for arm in self._arms:
            arm.check_connected()

    def move(self, arm: int, motion: Motion) -> None:
        self._unanswered = False
        self._arms[arm].move(motion)

    def hold(self, arm: int, motion: Motion) -> None:
        self._unanswered = False
        self._arms[arm].hold(motion)

    def grip(self, arm: int, position: float) -> None:
        self._arms[arm].grip(position)

    def attach(self, images: dict[str, np.ndarray]) -> None:
        self._images = images

    def observe(self, episode: int, step: int, features: dict[str, np.ndarray], achieved: bool | None) -> None:
        sizes = array.array("I", map(len, features.values()))
        values = array.array("d", np.concatenate(list(features.values())))
        fields = {"names": list(features), "sizes": sizes, "values": values, "goal": _GOALS[achieved]}
        if self._bridge.handed_over and all(arm.is_silent for arm in self._arms):
            fields["details_json"] = json.dumps({"handed_over": True})
        self._observations.send(self._images, episode=episode, step=step, **fields)
        self._unanswered, self._images = True, {}

    def report(self, episode: int, step: int, fault: str) -> None:
        self._observations.send({}, episode=episode, step=step, fault=fault)

    def _offer(self, act: Callable[[], None]) -> None:
        def callback(_: Any, response: Any) -> Any:
            try:
                act()
                response.success, response.message = True, self._bridge.state
            except MarshalError as error:
                response.message = error.message
            return response

        self.create_service(Trigger, f"~/{act.__name__}", callback)

    def _reset(self, request: Any, response: Any) -> None:
        self._bridge.start(request.episode, task_of(request), resumes(request))
        self._control.reset()
        self._episodes += 1
        period, deadline = self._bridge.period, self._bridge.deadline
        response.details_json = json.dumps({"observation_timeout": period + deadline, "deadline": deadline})

    def _on_command(self, command: Any) -> None:
        if command.hold:
            self._bridge.end(command.episode, command.cause or "the scheduler asked for a hold", is_fault(command))
            self._announce()
        elif is_hand_over(command):
            self._bridge.hand_over(command.episode, command.step)
        else:
            self._bridge.command(command.episode, command.step, command.action)

    def _watch(self) -> None:
        for arm in self._arms:
            arm.repeat()
        self._bridge.watch()
        # The scheduler listens at best effort, and answers a repeat with the same command.
        if self._unanswered:
            self._observations.repeat()
        self._announce()

    def _announce(self) -> None:
        if self._shown != (shown := (self._bridge.state, self._episodes)):
            self._shown = shown
            self._diagnostics.publish()

    def _health(self) -> Health:
        bridge, doubt = self._bridge, ""
        values: dict[str, object] = {"state": bridge.state, "episodes": self._episodes, "last_hold": bridge.last_hold}
        values["limited_commands"] = bridge.limited
        values |= bridge.coverage() | self._sources.camera_values()
        try:
            if bridge.state != "running":
                # So that a person can see what a skill would, before anything moves.
                self._observations.show(bridge.view())
            features, strays = bridge.survey()
            values |= {name: each.round(4).tolist() for name, each in features.items()}
            doubt = "; ".join(strays)
            if bridge.state != "running":
                bridge.check_armable()
        except Fault as fault:
            doubt = doubt or fault.message
        lasting = self._sources.doubts() + [each for arm in self._arms for each in arm.doubts()]
        doubt = "; ".join(filter(None, [doubt, *lasting]))
        if bridge.fault:
            return Health("error", f"holding until cleared: {bridge.fault}", values)
        return Health("warn", f"{bridge.state}: {doubt}", values) if doubt else Health("ok", bridge.state, values)


def main() -> None:
    # A collection that walked through everything that the imports made would outlast a control period.
    gc.freeze()
    run_node(RobotBridge)


if __name__ == "__main__":
    main()
