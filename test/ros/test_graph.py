"""All of the nodes under one namespace: their diagnostics, the example, and what the SROS2 policy lets each role do."""

import fnmatch
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from xml.etree import ElementTree

import pytest
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from skill_marshal import msg, srv
from std_srvs.srv import Trigger

from command_line import run
from skill_marshal_core.errors import Code
from skill_marshal_core.files import shipped
from skill_marshal_core.governance.changes import Pause
from skill_marshal_core.governance.intake import Candidate, Offer
from skill_marshal_ros import qos
from skill_marshal_ros.local_system import LocalSystem
from skill_marshal_ros.remote import RosLink
from small import adopt_pair, constant
from support import eventually, refusal

ENCLAVES = {"governor": "governor", "version_server": "governor", "scheduler": "robot", "sim_robot": "robot"}


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    with LocalSystem(tmp_path_factory.mktemp("cell")) as system, pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROS_DOMAIN_ID", str(system.domain_id))
        for node in ENCLAVES:
            system.start(node, selector="naive", monitor=False, robot="external", approval="never")
        client = system.client()
        latest, empty = reported(client), {"the library is empty", "waiting for a first release"}
        client.wait_for(lambda: empty <= {s.message for s in latest.values() if s.level == s.WARN}, "warnings")
        adopt_pair(system.library)
        client.wait_for(lambda: client.governor.generation and client.scheduler.generation, "start")
        client.wait_for(lambda: not empty & {each.message for each in latest.values()}, "end of the warnings")
        yield system, client


def allowed(enclave, namespace, node=None):
    """The (verb, pattern) pairs of an enclave, with names made absolute as sros2 makes them."""
    text = shipped("config", "sros2_policy.xml").read_text().replace('ENTITY ns "/"', f'ENTITY ns "{namespace}"')
    text = text.replace('ENTITY id "robot"', f'ENTITY id "{namespace.strip("/") or "robot"}"')
    text = text.replace('ns="/robot_', f'ns="{namespace.rstrip("/")}/robot_')
    found = set()
    for profile in ElementTree.fromstring(text).iterfind(f".//enclave[@path='/skill_marshal/{enclave}']//profile"):
        for rule in profile if node in (None, profile.get("node")) else ():
            ((verb, qualifier),) = rule.attrib.items()
            assert qualifier == "ALLOW"
            found |= {(verb, str(Path(profile.get("ns"), e.text.replace("~", profile.get("node"))))) for e in rule}
    return found


def used(observer, node, namespace):
    """The (verb, name) pairs of a running node. An action stands for its topics and services."""
    lists = {
        "publish": observer.get_publisher_names_and_types_by_node,
        "subscribe": observer.get_subscriber_names_and_types_by_node,
        "reply": observer.get_service_names_and_types_by_node,
        "request": observer.get_client_names_and_types_by_node,
    }
    found = set()
    for verb, names in lists.items():
        for name, _ in names(node, namespace):
            action, hidden, _ = name.partition("/_action/")
            found.add(("execute" if verb in ("publish", "reply") else "call", action) if hidden else (verb, name))
    return found


def denied(uses, rules):
    return {
        (verb, name) for verb, name in uses if not any(v == verb and fnmatch.fnmatchcase(name, p) for v, p in rules)
    }


def reported(client):
    """Each node's latest diagnostic status, by name. It keeps itself current."""
    latest = {}
    client.follow(DiagnosticArray, "/diagnostics", qos.CONTROL, lambda m: latest.update({s.name: s for s in m.status}))
    return latest


def test_the_governors_side_reports_its_health_under_the_namespace(cell):
    system, client = cell
    latest, names = reported(client), [f"{system.namespace}/{node}" for node in ("governor", "version_server")]
    client.wait_for(lambda: all(name in latest for name in names), "diagnostics")
    for name in names:
        assert latest[name].level == DiagnosticStatus.OK and "generation" in [each.key for each in latest[name].values]
    client.call(srv.SetPaused, "governor/set_paused", paused=True)
    client.wait_for(lambda: latest[names[0]].message == "activations are paused", "warning")
    assert latest[names[0]].level == DiagnosticStatus.WARN
    client.call(srv.SetPaused, "governor/set_paused", paused=False)


def test_the_example_proposes_and_runs_an_episode(cell, tmp_path):
    (tmp_path / "new").write_bytes(constant(0.1))
    example = Path(__file__).parents[2] / "examples" / "propose_and_run.py"
    command = [sys.executable, example, tmp_path / "new", "one", "pair", "--namespace", cell[0].namespace]
    verdict, episode = subprocess.check_output(command, text=True).splitlines()
    assert verdict.startswith("accept: ") and episode.endswith(" after 4 steps")
    assert episode.startswith(f"generation {run('status', '--ros', cell[0].namespace)[1]['generation']}: ")


def test_bad_input_over_ros_is_named(cell):
    system, client = cell
    assert "history/N" in refusal(
        Code.NOT_FOUND, client.call, srv.GetFile, "version_server/get_report", id="history/-1"
    )
    assert "at most 1,000" in run("history", "--limit", 5000, "--ros", system.namespace)[1]["message"]
    assert run("anchor", 99, "--ros", system.namespace)[1]["error"] == "UNKNOWN_GENERATION"
    assert "such as /cell_1" in run("status", "--ros", "no such")[1]["message"]


def test_each_role_may_do_what_its_commands_do_and_no_more(cell):
    system, client = cell
    watcher, proposer, approver = (allowed(role, system.namespace) for role in ("watcher", "proposer", "approver"))

    def uses(act, service):
        with closing(RosLink(system.namespace)) as link:
            act(link)
            node = link._client.node
            found = used(node, node.get_name(), system.namespace)
        assert ("request", f"{system.namespace}/{service}") in found
        return found

    def read(link):
        link.file(link.overview().status.ecms["one"].id)
        link._client._listen()

    watching = uses(read, "version_server/get_file")
    offer = Offer([Candidate("one", content=constant(0.2))], dry_run=True)
    proposing = uses(lambda link: link.propose(offer), "governor/propose_update")
    approving = uses(lambda link: link.execute(Pause(paused=False)), "governor/set_paused")
    assert (
        not denied(watching, watcher) | denied(watching | proposing, proposer) | denied(watching | approving, approver)
    )

    def open_to(role):
        """What a role may ask of the governor, among all that it serves."""
        served = used(client.node, "governor", system.namespace)
        asks = {({"reply": "request", "execute": "call"}[v], name) for v, name in served if v in ("reply", "execute")}
        names = {name.rpartition("/")[2] for _, name in asks - denied(asks, allowed(role, system.namespace))}
        return {"parameters" if "_parameter" in name else name for name in names}

    assert (open_to("watcher"), open_to("operator")) == (set(), {"supply_outcome"})
    assert open_to("proposer") == {"propose_update", "evaluate_update", "extend_proposal", "withdraw_proposal"}
    assert open_to("approver") == {
        "review_proposal",
        "withdraw_proposal",
        "rollback",
        "retire",
        "revise_task",
        "set_paused",
        "set_anchor",
        "lift_quarantine",
        "extend_trial",
        "pin_robot",
        "parameters",
    }
    assert open_to("robot") == open_to("robot_1") == {"record_episode"}
    for role in ("watcher", "proposer", "approver", "operator"):
        offers = {name for verb, name in allowed(role, system.namespace) if verb in ("publish", "reply", "execute")}
        assert offers == {"/rosout", "/parameter_events"}


def test_the_governor_warns_of_a_robot_on_another_distribution(cell):
    system, client = cell
    latest, name = reported(client), f"{system.namespace}/governor"
    publisher = client.node.create_publisher(msg.SchedulerStatus, "scheduler/status", qos.LATCHED)
    publisher.publish(msg.SchedulerStatus(details_json='{"ros_distro": "foxy"}'))
    client.wait_for(lambda: name in latest and "the robot runs ROS 2 foxy" in latest[name].message, "warning")
    assert latest[name].level == DiagnosticStatus.WARN and system.log("governor").count("that is unsafe") == 1
    client.node.destroy_publisher(publisher)


def test_a_robot_of_a_fleet_may_do_its_own_work_and_nothing_of_another_robots(cell):
    system, client = cell
    nodes, own = ("scheduler", "sim_robot", "robot_bridge"), f"{system.namespace}/robot_1"
    for node in nodes:
        system.start(f"robot_1/{node}", profile="peg_in_hole")
    latest = reported(client)
    client.wait_for(lambda: all(f"{own}/{node}" in latest for node in nodes), "diagnostics of its nodes")
    uses = set()
    for node in nodes:
        eventually(lambda: ("publish", "/diagnostics") in used(client.node, node, own))  # noqa: B023
        assert denied(used(client.node, node, own), allowed("robot_1", system.namespace, node)) == set()
        uses |= used(client.node, node, own)
        system.stop(f"robot_1/{node}")
    private = {name for _, name in uses if "robot_1" in name}
    assert {f"{own}/command", f"{own}/left_controller/target_frame", f"{own}/scheduler/execute"} < private
    every_use = {
        (verb, name) for verb in ("publish", "subscribe", "request", "reply", "call", "execute") for name in private
    }
    for other in ("robot_2", "robot"):
        assert denied(every_use, allowed(other, system.namespace)) == every_use
    forged = {
        ("publish", f"{system.namespace}/{name}") for name in ("version_server/release", "governor/replies/robot_1")
    }
    assert denied(forged, allowed("robot_1", system.namespace)) == forged


def test_the_policy_covers_every_nodes_real_graph(cell):
    """It comes last, since the bridge would compete with the simulated robot."""
    system, client = cell
    system.start("robot_bridge", profile="peg_in_hole")
    latest, enclaves = reported(client), {**ENCLAVES, "robot_bridge": "robot"}
    client.wait_for(lambda: len(latest) == len(enclaves), "diagnostics of every node")
    assert run("disarm", "--ros", system.namespace) == (0, {"state": "shadow"})
    assert client.call(Trigger, "robot_bridge/clear").success
    code, refused = run("arm", "--ros", system.namespace)
    assert (code, refused["error"]) == (2, "WRONG_STATE") and "has come" in refused["message"]
    for node, enclave in enclaves.items():
        eventually(lambda: ("publish", "/diagnostics") in used(client.node, node, system.namespace))  # noqa: B023
        assert denied(used(client.node, node, system.namespace), allowed(enclave, system.namespace, node)) == set()
