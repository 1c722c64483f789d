"""Images beside observations: a camera skill on `sim_robot`, and its whole way there."""

from pathlib import Path

import numpy as np
import onnx
from skill_marshal import msg

from camera_skills import WRIST, camera_file, camera_task
from command_line import run
from skill_marshal_core.api.connection import submit
from skill_marshal_core.composition.machine import Program
from skill_marshal_core.composition.spec import atomic
from skill_marshal_core.ecm.format import load_ecm, parse_ecm
from skill_marshal_core.files import shipped_skill
from skill_marshal_core.governance.changes import Adopt, FirstVersion
from skill_marshal_core.sim.rollout import rollout
from skill_marshal_core.sim.simulators import reference_world
from skill_marshal_core.tasks.spec import load_task
from skill_marshal_ros import qos
from support import linear_ecm

IMAGE = f"{WRIST}_image"
HAND = "robot0_eef_pos"
BY_EYE = Path(__file__).parents[2] / "examples" / "pick_by_eye.yaml"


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


def foreign_student(folder):
    """The shipped student as if it had been trained on robosuite's own images, and the flags that import it."""
    ecm = load_ecm(shipped_skill("pick_by_eye/main"))
    model = onnx.load_from_string(ecm.graph.content)
    next(port for port in model.graph.input if port.name == IMAGE).name = "wrist"
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(84)[::-1].copy(), "rows"))
    model.graph.node.insert(0, onnx.helper.make_node("Gather", ["wrist", "rows"], [IMAGE], axis=2))
    onnx.save(model, folder / "policy.onnx")
    np.savez(folder / "stats.npz", mean=ecm.input_mean, std=ecm.input_std)
    wiring = ["--features", ",".join(ecm.contract.features), "--input", f"wrist={IMAGE}"]
    scaling = ["--image-flip", "--image-mean", 0.5, "--image-std", 0.25, "--normalise", folder / "stats.npz"]
    return folder / "policy.onnx", *wiring, *scaling


def test_an_imported_camera_policy_is_certified_and_swapped_into_the_running_robot(system, tmp_path):
    task = load_task(str(BY_EYE))
    assert run("import", *foreign_student(tmp_path), "--task", BY_EYE, "-o", tmp_path / "skill")[0] == 0
    adopt(system, Program(atomic(task), {"atomic": linear_ecm(np.zeros((7, 3)), np.zeros(7), [HAND], task.name)}))
    system.start("governor", precompute=0)
    system.start("version_server")
    system.start("scheduler", observation_timeout=300, refuse_slow=False)
    system.start("sim_robot", loop=task.name, first_seed=0)
    client = system.client()

    def outcomes(generation):
        return [each.outcome for each in list(client.episodes.values()) if each.generation == generation]

    client.wait_for(lambda: outcomes(1), "an episode of the first release")
    decision = client.verdict(client.propose("atomic", tmp_path / "skill"), timeout=800)
    assert (decision.selector, decision.verdict) == ("certified", "accept") and '"renderer"' in decision.details_json
    client.wait_for(lambda: len(outcomes(2)) >= 3, "episodes of the new release")
    assert set(outcomes(1)) == {"failure"} and outcomes(2)[:3].count("success") >= 2
