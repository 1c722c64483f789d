"""A node that takes `sim_robot`'s place in the trials' drills."""

from rclpy.node import Node
from skill_marshal import msg

from faults import release
from skill_marshal_ros.light_arm import LightArm
from skill_marshal_ros.runtime import run_node


def _judge(actions):
    """The goal is reached in the second phase, unless the version is odd."""
    is_done = len(actions) > 6 and release.author(actions[0])[1] % 2 == 0
    return {"goal": msg.Observation.ACHIEVED if is_done else msg.Observation.NOT_ACHIEVED}


def _make():
    LightArm(node := Node("sim_robot"), {"cube_pos": 3}, _judge)
    return node


def main():
    run_node(_make)
