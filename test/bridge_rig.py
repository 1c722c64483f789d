"""A bridge with no ROS, on a clock that the test moves."""

from skill_marshal_core.bridge.bridge import Bridge
from skill_marshal_core.bridge.profile import Profile
from skill_marshal_core.bridge.sensors import Fault, Link, Sensors
from skill_marshal_core.files import shipped
from skill_marshal_core.schema import read_yaml
from skill_marshal_core.tasks.spec import load_task

PICK = read_yaml(shipped("config", "robots", "pick.yaml"))
LIMITS = {"low": [0.3, -0.25, -0.11], "high": [0.75, 0.25, 0.3], "speed": 0.2, "turn_rate": 1.0}
FINGERS = ["panda_finger_joint1", "panda_finger_joint2"]
PERIOD = 0.05


class Rig:
    """The shipped pick profile with the hand over the cube. It records what the bridge says, and is its outlet."""

    def __init__(self, limits=LIMITS, **changes):
        profile = Profile.model_validate({**PICK, "arms": [{**PICK["arms"][0], "limits": limits}], **changes})
        self.now, self.said, self.obstacle, self.sensors = 0.0, [], "", Sensors(profile)
        self.hand, self.cube, self.fingers = [0.46, 0, 0.19, 1, 0, 0, 0], [0.56, 0, -0.085, 0, 0, 0.6, 0.8], [0.02] * 2
        self.bridge = Bridge(profile, self.sensors, self, lambda: self.now)
        self.sense()

    def __getattr__(self, word):
        return lambda *arguments: self.said.append((word, *arguments))

    def check_connected(self):
        if self.obstacle:
            raise Fault(self.obstacle)

    def sense(self, cube=True):
        self.sensors.tf["panda_hand"] = Link("panda_link0", list(self.hand), self.now)
        self.sensors.put_joints("joint_states", FINGERS, {"position": self.fingers, "velocity": [0, 0]}, self.now)
        if cube:
            self.sensors.topics["cube/pose"] = Link("panda_link0", list(self.cube), self.now)

    def begin(self, task=None):
        self.bridge.arm()
        self.bridge.start(7, task or load_task("pick"))
        self.step = 0
        return self

    def act(self, actions=(0,) * 7):
        """Answers the observation, and goes on to the next."""
        self.said.clear()
        self.bridge.command(7, self.step, actions)
        self.now, self.step = self.now + PERIOD, self.step + 1
        self.sense()
        self.bridge.tick()
        return {word: rest for word, *rest in self.said}
