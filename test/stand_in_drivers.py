"""Stand-ins for a robot's drivers, each of which behaves as its source does in what matters to the bridge.

A gripper has a `target` for its finger, and `advance` tells it where the finger is.
"""

import numpy as np
from control_msgs.action import GripperCommand, ParallelGripperCommand
from franka_msgs.action import Grasp, Move
from geometry_msgs.msg import PoseStamped, TwistStamped
from rclpy.action import ActionServer, GoalResponse
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.lifecycle import LifecycleNode
from rclpy.node import Node
from rclpy.task import Future
from sensor_msgs.msg import JointState

from skill_marshal_ros import qos


class PositionController:
    """ros2_controllers' GripperActionController: each goal replaces the position that is held."""

    kind = GripperCommand

    def __init__(self, node):
        self.target, self.goals = None, []
        name = "panda_hand_controller/gripper_cmd"
        ActionServer(node, self.kind, name, self._finish, goal_callback=self._on_goal, result_timeout=1)

    def advance(self, seconds, finger):
        pass

    def _on_goal(self, goal):
        self.goals.append(goal.command)
        self.target = goal.command.position
        return GoalResponse.ACCEPT

    def _finish(self, handle):
        """A stall on an object aborts the goal, and goes on squeezing."""
        handle.abort()
        return self.kind.Result()


class ParallelController(PositionController):
    """Jazzy's parallel_gripper_controller, which has the same action name, and takes exactly one position."""

    kind = ParallelGripperCommand

    def _on_goal(self, goal):
        if len(goal.command.position) != 1:
            return GoalResponse.REJECT
        self.goals.append(goal.command)
        self.target = goal.command.position[0]
        return GoalResponse.ACCEPT


class FrankaGripper:
    """franka_gripper and its hand. A grasp that misses its width lets go, and so does a second grasp.

    `error` is the text of an exception from libfranka, with which the next goal ends.
    """

    def __init__(self, node):
        self.target, self.goals, self.squeezing, self.error, self.overlaps = None, [], False, "", 0
        self._node, self._finger, self._job = node, 0.04, None
        self._states = node.create_publisher(JointState, "panda_gripper/joint_states", 1)
        for kind, name in ((Move, "move"), (Grasp, "grasp"), (GripperCommand, "gripper_action")):
            execute = getattr(self, f"_{name}")
            ActionServer(node, kind, f"panda_gripper/{name}", execute, callback_group=ReentrantCallbackGroup())

    def advance(self, seconds, finger):
        self._finger = finger
        names = ["panda_finger_joint1", "panda_finger_joint2"]
        self._states.publish(JointState(name=names, position=[finger] * 2, velocity=[0.0] * 2, effort=[0.0] * 2))
        if self._job is None:
            return
        width, speed, epsilon, done = self._job
        self.target += float(np.clip(width / 2 - self.target, -speed / 2 * seconds, speed / 2 * seconds))
        if self.error or abs(self.target - width / 2) < 1e-9:
            self._job = None
            self.squeezing = bool(epsilon) and not self.error and -epsilon[0] < 2 * finger - width < epsilon[1]
            if epsilon and not self.squeezing:
                self.target = finger + 0.002
            done.set_result(not self.error and (self.squeezing or not epsilon))

    async def _run(self, handle, width, speed, epsilon=None):
        self.goals.append("grasp" if epsilon else "move")
        if self._job:
            self.overlaps += 1
            self._job[-1].set_result(False)
        again, self.squeezing, self.target = bool(epsilon) and self.squeezing, False, self._finger
        self._job = None if again else (width, speed, epsilon, Future(executor=self._node.executor))
        success = not again and await self._job[-1]
        (handle.succeed if success else handle.abort)()
        return success

    async def _move(self, handle):
        success = await self._run(handle, handle.request.width, handle.request.speed)
        return Move.Result(success=success, error=self.error)

    async def _grasp(self, handle):
        goal = handle.request
        success = await self._run(handle, goal.width, goal.speed, (goal.epsilon.inner, goal.epsilon.outer))
        return Grasp.Result(success=success, error=self.error)

    async def _gripper_action(self, handle):
        width = 2 * handle.request.command.position
        success = await self._run(handle, width, 0.1, (0.005, 0.005) if width < 2 * self._finger else None)
        return GripperCommand.Result(reached_goal=success)


class CartesianController(LifecycleNode):
    """FZI's CartesianMotionController on a point of unit mass, at 100 Hz, with the gains of its README.

    Like every ros2_control controller it has no lifecycle services, and it subscribes while it is inactive.
    """

    def __init__(self, iterations=10, active=True):
        super().__init__("arm_controller", enable_communication_interface=False)
        self.position, self._velocity = np.zeros(3), np.zeros(3)
        self._target, self._iterations, self.commands = np.zeros(3), iterations, []
        self.create_subscription(PoseStamped, "~/target_frame", self._on_target, qos.CONTROL)
        self.trigger_configure()
        self.active = active and bool(self.trigger_activate())

    def advance(self, seconds):
        for _ in range(round(seconds * 100) * self._iterations * self.active):
            error, self.position = self._target - self.position, self.position + 0.02 * self._velocity
            self._velocity = 0.9 * (self._velocity + 0.02 * error)

    def _on_target(self, message):
        self.commands.append(message)
        if self.active:
            self._target = np.array([getattr(message.pose.position, axis) for axis in "xyz"])


class Servo(Node):
    """MoveIt Servo at its defaults: twists are unitless, 1 is 0.4 m/s, and Humble's skips a twist that is beyond 1."""

    def __init__(self):
        super().__init__("arm_controller")
        self.position, self._velocity, self.commands = np.zeros(3), np.zeros(3), []
        self.create_subscription(TwistStamped, "~/target_frame", self._on_twist, qos.CONTROL)

    def advance(self, seconds):
        self.position = self.position + seconds * self._velocity

    def _on_twist(self, message):
        self.commands.append(message)
        twist = np.array([getattr(message.twist.linear, axis) for axis in "xyz"])
        self._velocity = 0.4 * twist if np.abs(twist).max() <= 1 else np.zeros(3)
