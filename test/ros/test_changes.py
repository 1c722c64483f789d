"""The changes of a library over ROS, a rollback during a slow upload, and a restore under a running version server."""

import shutil

from skill_marshal import msg, srv

from command_line import run
from graphs import ENDLESS, graph_file
from skill_marshal_core.errors import Code
from skill_marshal_ros import qos
from small import adopt_pair, constant, decide
from support import eventually, refusal


def test_a_rollback_is_answered_while_a_file_hangs_and_says_whether_the_robot_took_it(system):
    adopt_pair(system.library)
    for action in (0.1, 0.2):
        decide(system.library, action)
    for node in ("governor", "version_server"):
        system.start(node, selector="naive")
    client, author = system.client(), system.client(timeout=20)
    client.wait_for(lambda: client.governor.generation, "governor")
    hanging = srv.ProposeUpdate.Request(skill="one", data=graph_file(ENDLESS))
    upload = author.node.create_client(srv.ProposeUpdate, "governor/propose_update")
    assert upload.wait_for_service(60)
    answer = upload.call_async(hanging)
    assert "no robot is heard" in client.call(srv.Rollback, "governor/rollback").message and not answer.done()

    system.start("scheduler")
    eventually(lambda: run("status")[1]["robot"] == {"generation": 4, "load_error": "", "loading": "", "warning": ""})
    system.stop("version_server")
    assert run("rollback")[1]["robot"]["taken"] is False
    system.start("version_server")
    eventually(lambda: run("status")[1]["robot"]["generation"] == 5)


def test_each_new_command_works_over_ros(system, monkeypatch):
    monkeypatch.setenv("ROS_DOMAIN_ID", str(system.domain_id))
    adopt_pair(system.library)
    decide(system.library, 0.1)
    for node in ("governor", "version_server"):
        system.start(node, max_pairs=1, episodes=1, workers=1)
    ros, new, task = ("--ros", system.namespace, "--actor", "lead"), system.folder / "new", system.folder / "task.yaml"
    new.write_bytes(constant(0.2))
    task.write_text("base: peg_in_hole\nhorizon: 3")
    proposal = run("propose", new, "--skill", "one", "--wait", *ros)[1]["proposal_id"]
    code, extended = run("extend", proposal[:8], "--pairs", 1, *ros)
    assert (code, extended["kind"], len(extended["evidence"]["comparisons"][0]["seeds"])) == (3, "extended_verdict", 2)
    assert run("withdraw", proposal[:8], *ros)[1]["reason"] == "withdrawn by lead"
    assert run("rollback", "--skill", "one", "--dry-run", *ros)[1]["generation"] == 2
    assert run("revise", task, *ros)[1]["evidence"]["success"]["pair"]["new"]["episodes"] == 1
    assert run("rollback", "--skill", "one", *ros)[1]["reason"].startswith("back to the previous version of one")
    assert run("retire", "pair", *ros)[1]["generation"] == 5
    client = system.client()
    for option, cause in (({"key": "dry_run", "value": "perhaps"}, "dry_run"), ({"key": "update"}, "skill, force")):
        assert cause in refusal(Code.BAD_PARAMETER, client.rollback, options=[msg.KeyValue(**option)])


def test_the_version_server_notices_a_restore(system):
    backup, served = system.folder / "backup", []
    adopt_pair(system.library)
    shutil.copytree(system.library, backup)
    first, other = decide(system.library, 0.1), decide(backup, 0.2)
    system.start("version_server")
    client = system.client()
    client.follow(msg.Release, "version_server/release", qos.LATCHED, lambda each: served.append(each.decision_id))
    client.wait_for(lambda: served == [first.id], "first release")
    system.library.rename(system.folder / "old")
    backup.rename(system.library)
    client.wait_for(lambda: served == [first.id, other.id], "restored release of the same generation")
    assert bytes(client.call(srv.GetFile, "version_server/get_file", id=other.ecms["one"].id).data) == constant(0.2)
    eventually(lambda: "the library was replaced" in system.log("version_server"))
