"""The main job, with every node a real process."""

import json
import signal

from skill_marshal import msg, srv

from skill_marshal_core.api.connection import submit
from skill_marshal_core.errors import Code
from skill_marshal_core.governance.adoption import shipped_release
from skill_marshal_core.library.library import Library
from skill_marshal_core.sim.engines import Engines
from skill_marshal_ros import qos
from support import BETTER, FIRST, REACH, WORSE, eventually, gentler, refusal, shipped_program

NODES = ("governor", "version_server", "scheduler", "sim_robot")


def publication_times(client, kind, topic, profile):
    """When each generation was first sent on a topic, by the publisher's clock."""
    times = {}
    client.node.create_subscription(
        kind, topic, lambda message, info: times.setdefault(message.generation, info["source_timestamp"]), profile
    )
    return times


def test_reject_accept_swap_rollback_and_restart(system):
    system.start("sim_robot", loop="peg_in_hole")
    for node in ("scheduler", "version_server"):
        system.start(node)
    system.start("governor", episodes=6)
    client = system.client()
    decided = publication_times(client, msg.Decision, "governor/decisions", qos.HISTORY)
    released = publication_times(client, msg.Release, "version_server/release", qos.LATCHED)

    def ran(generation):
        return client.wait_for(lambda: any(e.generation == generation for e in client.episodes.values()), "episode")

    ran(1)
    rejected = client.verdict(client.propose(REACH, WORSE))
    assert (rejected.verdict, rejected.generation, rejected.label, rejected.skill) == ("reject", 1, "worse", REACH)
    accepted = client.verdict(client.propose(REACH, BETTER))
    assert (accepted.verdict, accepted.generation, accepted.selector) == ("accept", 2, "certified")
    assert accepted.difference_low < accepted.candidate_rate - accepted.incumbent_rate < accepted.difference_high
    assert len(json.loads(accepted.details_json)["evidence"]["comparisons"][0]["seeds"]) == accepted.pairs
    ran(2)
    assert client.rollback(actor="tester", reason="a drill") == 3
    ran(3)

    episodes = list(client.episodes.values())
    assert [each.generation for each in episodes] == sorted(each.generation for each in episodes)
    assert {each.outcome for each in episodes} <= {"success", "failure"}
    assert all(decided[generation] < released[generation] for generation in (2, 3))
    assert all(process.poll() is None for process in system.processes.values())

    history = list(client.decisions)
    for node in NODES:
        assert system.stop(node, signal.SIGKILL if node == "governor" else signal.SIGINT) in (0, -signal.SIGKILL)
    for node in NODES:
        system.start(node)
    late = system.client()
    late.wait_for(lambda: len(late.decisions) == 5, "history")
    assert list(late.decisions)[:4] == history
    assert [(d.kind, d.generation) for d in late.decisions.values()] == [
        ("adoption", 1), ("verdict", 1), ("verdict", 2), ("rollback", 3), ("settings", 3)
    ]  # fmt: skip
    assert list(late.decisions.values())[-1].reason == "the settings changed: episodes from 6 to 30"
    assert late.execute("peg_in_hole").generation == 3
    refusal(Code.QUARANTINED, late.propose, REACH, BETTER)
    assert [
        each.decision_id for each in late.call(srv.ListDecisions, "version_server/list_decisions").decisions
    ] == list(late.decisions)
    versions = late.call(srv.ListEcms, "version_server/list_ecms", skill=REACH).ecms
    assert [each.label for each in versions] == ["first", "better"]
    assert bytes(late.call(srv.GetFile, "version_server/get_file", id=versions[1].id).data) == BETTER.read_bytes()
    with Library(system.library) as library:
        eventually(lambda: {each.id for each in episodes} <= {each.id for each in library.ledger.episodes()})


def test_the_robot_runs_what_was_probed(system):
    submit(system.library, shipped_release("tester"))
    for node in NODES[1:]:
        system.start(node)
    program, seeds, client = shipped_program(FIRST), [10_002, 10_003], system.client()
    with Engines(workers=1) as engines:
        probed = engines.choose("stock", program.task, 2).engine.run(program, seeds)
    results = [client.execute("peg_in_hole", seed) for seed in seeds]
    assert [(each.success, each.steps) for each in results] == list(zip(probed.success, probed.steps, strict=True))
    assert probed.successes == 1


def test_the_monitor_rolls_back_an_update_that_fails_on_a_stiffer_robot(system):
    first = shipped_release("tester")
    good = {"content": BETTER.read_bytes()}
    skills = tuple(each.model_copy(update=good) if each.skill == REACH else each for each in first.skills)
    submit(system.library, first.model_copy(update={"skills": skills}))
    system.start("governor", selector="naive")
    system.start("sim_robot", joint_damping=15, first_seed=0)
    for node in ("version_server", "scheduler"):
        system.start(node)
    client = system.client()
    assert all(client.execute("peg_in_hole").success for _ in range(10))
    (system.folder / "gentle.safetensors").write_bytes(gentler(0.5))
    client.verdict(client.propose(REACH, system.folder / "gentle.safetensors"))
    client.wait_for_generation(2)
    client.wait_for(lambda: client.governor.monitor == "blind", "word that ten old episodes are few")
    after = [client.execute("peg_in_hole") for _ in range(8)]
    assert {each.success for each in after if each.generation == 2} == {False}
    client.wait_for_generation(3)
    rollback = list(client.decisions.values())[-1]
    assert (rollback.kind, rollback.actor) == ("rollback", "monitor")
    assert client.execute("peg_in_hole").success
