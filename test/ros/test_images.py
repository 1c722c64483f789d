"""Images beside observations: the scheduler against a robot that the test moves by hand, and against `sim_robot`."""

import numpy as np
from skill_marshal import msg

from camera_skills import WRIST, camera_file, camera_task
from skill_marshal_core.api.connection import submit
from skill_marshal_core.composition.machine import Program
from skill_marshal_core.composition.spec import atomic
from skill_marshal_core.ecm.format import parse_ecm
from skill_marshal_core.governance.changes import Adopt, FirstVersion
from skill_marshal_core.sim.rollout import rollout
from skill_marshal_core.sim.simulators import reference_world
from skill_marshal_ros import qos

IMAGE = f"{WRIST}_image"
HAND = [0.1, 0.2, 0.9]


def adopt(system, program):
    skills = tuple(
        FirstVersion(skill=name, content=ecm.content, label="a", task=program.task)
        for name, ecm in program.ecms.items()
    )
    submit(system.library, Adopt(skills=skills, compositions=(program.composition,), actor="tester"))


def test_sim_robot_gives_the_probes_actions_at_every_step_and_renders_only_the_camera_that_is_read(system):
    task = camera_task(name="by_eye", size=(24, 32), cameras=(WRIST, "agentview"), horizon=7)
    skill = camera_file(camera_task(name="by_eye", size=(24, 32)), chunk=3, frames=2, flip=True)
    program = Program(atomic(task), {"atomic": parse_ecm(skill)})
    adopt(system, program)
    system.start("sim_robot", first_seed=5)
    system.start("version_server")
    system.start("scheduler", observation_timeout=300)
    client, commands = system.client(), {}
    client.follow(msg.Command, "command", qos.CONTROL, lambda m: commands.update({(m.episode, m.step): m}))
    client.wait_for(lambda: client.node.count_publishers("command"), "the scheduler")
    results = [client.execute(program.composition.name, seed) for seed in (-1, 9)]
    world, probed = reference_world(task), []
    for seed, result in zip((5, 9), results, strict=True):
        episodes = rollout(world, program, np.array([seed]), watch=lambda m: probed.append(m.turn.actions[0].tolist()))
        assert (result.code, result.success, result.steps) == (0, episodes.success[0], 7)
    assert [list(each.action) for _, each in sorted(commands.items()) if not each.hold] == probed
    assert probed[:7] != probed[7:]
    topics = [name for name, kinds in client.node.get_topic_names_and_types() if kinds == ["sensor_msgs/msg/Image"]]
    assert topics == [f"{system.namespace}/observation/{IMAGE}"]
