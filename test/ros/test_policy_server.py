"""A policy server's skill, from its proposal to the robot, with every node a real process."""

import threading

import numpy as np
from skill_marshal import msg

from policy_server import PolicyServer, network
from skill_marshal_core.ecm.server import SAMPLES
from skill_marshal_core.errors import Code
from skill_marshal_core.sim.native.engine import NativeEngine
from skill_marshal_ros import qos
from support import REACH, WORSE, eventually, refusal, shipped_program


def test_a_delayed_server_runs_as_it_was_probed_and_each_fault_holds_the_robot(system, tmp_path, monkeypatch):
    server, release, commands = PolicyServer(network(chunk=2, seconds=0.01)), threading.Event(), []
    monkeypatch.setenv("SKILL_MARSHAL_POLICY_SERVERS", server.address)
    monkeypatch.setenv("SKILL_MARSHAL_POLICY_TIMEOUT", "4")
    system.start("governor", selector="naive")
    system.start("scheduler", observation_timeout=60.0)
    for node in ("version_server", "sim_robot"):
        system.start(node)
    skill, usual, client = server.imported(tmp_path / "skill", "--delay", 1), server.infer, system.client()
    client.follow(msg.Command, "command", qos.CONTROL, commands.append)
    client.wait_for_generation(1)
    assert client.verdict(client.propose(REACH, skill)).generation == 2
    client.wait_for_generation(2)

    with NativeEngine(1) as engine:
        probed = engine.run(shipped_program(skill), [1, 2])
    ran = [client.execute("peg_in_hole", seed) for seed in (1, 2)]
    assert [(each.success, each.steps) for each in ran] == list(zip(probed.success, probed.steps, strict=True))

    for answers, fault, cause in [
        (0, network(WORSE, chunk=2), "has changed since"),
        (SAMPLES + 2, lambda _: {"actions": np.full((2, 12), np.nan)}, "gave NaN"),
        (SAMPLES + 2, lambda _: {"actions": np.zeros((2, 11))}, "shape (2, 11)"),
        (SAMPLES + 2, lambda _: release.wait(), "no answer within 4 s"),
        (SAMPLES + 2, server.die, "broke off"),
    ]:
        server.infer = usual
        server.after(answers, fault)
        assert cause in refusal(Code.ABORTED, client.execute, "peg_in_hole", 1)
        eventually(lambda cause=cause: any(each.hold and cause in each.cause for each in commands), 60)
    release.set()
    client.wait_for(lambda: len(client.episodes) == 7, "episodes")
    assert [each.outcome for each in client.episodes.values()][2:] == ["aborted"] * 5
