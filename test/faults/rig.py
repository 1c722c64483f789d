"""The running system under test, and a record of all that it has told the outside."""

import array
import itertools
import signal
import time
from collections import defaultdict

from rcl_interfaces.srv import ListParameters
from rclpy.action import ActionClient
from rclpy.qos import QoSProfile
from skill_marshal import action, msg, srv

from faults import release, tripwires
from faults.nodes import NODES, Nodes
from skill_marshal_core.api.connection import submit
from skill_marshal_ros.client import Client

PATIENCE = 120.0
_RESEND_SECONDS = 5.0
_DEEP = QoSProfile(depth=1000)
_PARAMETERS = {
    "governor": {"selector": "full_reval", "episodes": 1, "engine": "native", "workers": 1, "niceness": 0},
    "scheduler": {"observation_timeout": 4, "start_timeout": 20},
}


class Loss(AssertionError):
    """Something that the system promises did not hold."""


def require(holds, otherwise):
    if not holds:
        raise Loss(otherwise)


def within(seconds, find):
    """What `find` returns, once that is true or the time is up."""
    deadline = time.monotonic() + seconds
    while not (found := find()) and time.monotonic() < deadline:
        time.sleep(0.04)
    return found


def until(what, find):
    require(found := within(PATIENCE, find), f"waited {PATIENCE:g} s in vain until {what}")
    return found


def answer(future, seconds=_RESEND_SECONDS):
    """None if it does not come: DDS drops what is sent to a node that was killed, or is not yet discovered."""
    return future.result() if within(seconds, future.done) else None


class Rig:
    """Drives the nodes as a user would, through their ROS interfaces.

    Attributes:
        acknowledged: The ids of the proposals that the governor has taken.
        damaged: Those of them whose file a drill has damaged, and whose verdict must be an error.
        commands: For each episode, the skills and versions whose commands reached the robot.
        reported: How many episodes the scheduler has answered for.
        history: The ids of the decisions at the last audit.
    """

    def __init__(self, folder, parameters):
        self.folder, self.nodes, self._parameters = folder, Nodes(folder), parameters
        submit(self.nodes.library, release.adoption(release.SKILLS, release.composition()))
        self.acknowledged, self.damaged, self.history, self.reported = [], set(), [], 0
        self.commands, self.versions = defaultdict(set), itertools.count(1)
        self.client = client = Client(self.nodes.namespace, PATIENCE, self.nodes.domain_id)
        client.follow(msg.Command, "command", _DEEP, self._on_command)
        self._pings = {node: client.node.create_client(ListParameters, f"{node}/list_parameters") for node in NODES}
        self._propose = client.node.create_client(srv.ProposeUpdate, "governor/propose_update", qos_profile=_DEEP)
        self._execute = ActionClient(client.node, action.ExecuteComposition, "scheduler/execute")

    def close(self):
        for name in list(self.nodes.processes):
            self.nodes.stop(name, signal.SIGKILL)
        self._execute.destroy()
        self.client.close()

    def launch(self, node, name=""):
        self.nodes.start(node, {**_PARAMETERS.get(node, {}), **self._parameters.get(node, {})}, name)

    def start(self, *nodes):
        """Starts those of `nodes`, or of all, that do not run, and waits until they answer."""
        missing = [node for node in nodes or NODES if node not in self.nodes.processes]
        for node in missing:
            self.launch(node)
        for node in missing:
            until(
                f"{node} answers", lambda ping=self._pings[node]: answer(ping.call_async(ListParameters.Request()), 0.3)
            )

    def stop(self, node, how=signal.SIGKILL):
        self.nodes.stop(node, how)
        if node == "scheduler":
            self.client.scheduler = msg.SchedulerStatus()

    def offer(self, skills=release.SKILLS, version=None, damage=bytes, selector=""):
        """Sends one new version of `skills` as one proposal, and returns the future of the reply.

        With a `selector` it is a dry run, which the audit leaves aside.
        """
        version = version or next(self.versions)
        files = {skill: array.array("B", damage(release.ecm(skill, version))) for skill in skills}
        also = [msg.Candidate(skill=skill, data=data, label=str(version)) for skill, data in files.items()]
        future = self._propose.call_async(srv.ProposeUpdate.Request(also=also, selector=selector))
        if not selector:
            future.add_done_callback(self._on_reply)
        return future

    def propose(self, **terms):
        """The governor's reply, to an offer that is made again until there is one."""
        return until("the governor replies", lambda: answer(self.offer(**terms)))

    def propose_up_to(self, step, **terms):
        """Leaves a process held at `step`, and returns the future of the reply."""
        tripwires.arm(self.folder, step)

        def attempt():
            future = self.offer(**terms)
            within(_RESEND_SECONDS, lambda: future.done() or tripwires.is_held(self.folder))
            return future if future.done() or tripwires.is_held(self.folder) else None

        future = until("the governor takes a proposal", attempt)
        until(f"the proposal is {step}", lambda: tripwires.is_held(self.folder))
        return future

    def begin_episode(self):
        """Returns the future of an episode's result, once its first command is out. None if no command comes."""
        before = len(self.commands)
        goal = action.ExecuteComposition.Goal(composition=release.COMPOSITION)
        if (handle := answer(self._execute.send_goal_async(goal))) is None:
            return None
        result = handle.get_result_async()
        result.add_done_callback(self._on_result)
        within(5 * _RESEND_SECONDS, lambda: len(self.commands) > before or result.done())
        return result if within(0.2, lambda: len(self.commands) > before) else None

    def run_episode(self):
        """The generation of one whole episode, and the versions that commanded it. One that aborts is run again."""

        def attempt():
            reply = (future := self.begin_episode()) and answer(future, 3 * _RESEND_SECONDS)
            if reply and not reply.result.code:
                seen = self.commands[max(self.commands)]
                if within(1, lambda: len(seen) >= len(release.SKILLS)):
                    return reply.result.generation, set(seen)
            return None

        return until("the robot runs an episode", attempt)

    def _on_reply(self, future):
        if not future.result().code:
            self.acknowledged.append(future.result().proposal_id)

    def _on_result(self, future):
        self.reported += future.result().result.steps > 0

    def _on_command(self, command):
        if not command.hold:
            self.commands[command.episode].add(release.author(command.action))
