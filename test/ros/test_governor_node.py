import json
import subprocess
import sys

import pytest
from rcl_interfaces.srv import DescribeParameters, SetParameters
from rclpy.action import ActionClient
from rclpy.parameter import Parameter
from skill_marshal import action, msg, srv

from skill_marshal_core.api.connection import submit
from skill_marshal_core.errors import Code
from skill_marshal_core.files import shipped
from skill_marshal_core.governance.adoption import shipped_release
from support import BETTER, REACH, WORSE, edited, eventually, near_first, refusal, with_nan


def test_the_messages_codes_are_the_cores():
    assert {code.name: getattr(msg.Code, code.name) for code in Code} == {code.name: code.value for code in Code}


def test_bad_input_gets_a_code_and_a_sentence_and_changes_nothing(system, tmp_path):
    system.start("governor", selector="naive")
    client = system.client()
    typo = shipped("config", "compositions", "peg_in_hole.yaml").read_text().replace("until:", "untill:")
    cases = [
        ({"skill": "nope", "path": str(BETTER)}, Code.UNKNOWN_SKILL, REACH),
        ({"skill": REACH, "path": str(tmp_path / "none")}, Code.UNREADABLE_FILE, "does not exist"),
        ({"skill": REACH, "data": BETTER.read_bytes()[:999]}, Code.BAD_FILE, "truncated"),
        ({"skill": REACH, "path": __file__}, Code.BAD_FILE, "not a safetensors file"),
        ({"skill": REACH, "data": edited(BETTER, features=["cube_pos"])}, Code.CONTRACT_MISMATCH, "hole_pos"),
        ({"skill": REACH, "data": edited(BETTER, features=["d"])}, Code.CONTRACT_MISMATCH, "17 inputs"),
        ({"skill": REACH, "data": with_nan()}, Code.BAD_WEIGHTS, "NaN"),
        ({"composition_yaml": typo}, Code.BAD_CONFIG, "did you mean 'until'"),
        ({"skill": REACH, "path": str(BETTER), "selector": "best"}, Code.BAD_PARAMETER, "full_reval"),
        ({"skill": REACH, "path": str(BETTER), "options": [msg.KeyValue(key="fast")]}, Code.BAD_PARAMETER, "'fast'"),
        ({}, Code.BAD_PARAMETER, REACH),
    ]
    for fields, code, cause in cases:
        assert cause in refusal(code, client.call, srv.ProposeUpdate, "governor/propose_update", **fields)
    refusal(Code.UNKNOWN_GENERATION, client.rollback, generation=9)

    also = [msg.Candidate(skill="peg_in_hole/lift", path=str(BETTER))]
    assert client.verdict(client.propose(REACH, BETTER, also=also)).generation == 2
    assert len(client.decisions) == 2


def test_parameters_have_ranges(system):
    system.start("governor", tau=7, selector="full_reval")
    client = system.client()

    def ask(kind, name, **fields):
        service = client.node.create_client(kind, f"governor/{name}")
        assert service.wait_for_service(120)
        return client.result_of(service.call_async(kind.Request(**fields)))

    episodes, tau = ask(DescribeParameters, "describe_parameters", names=["episodes", "tau"]).descriptors
    assert (episodes.integer_range[0].from_value, tau.floating_point_range[0].to_value, tau.read_only) == (1, 99, True)
    wishes = [("episodes", 0), ("margin", 101), ("margin", "wide"), ("tau", 99.0), ("margin", 20), ("episodes", 2)]
    parameters = [Parameter(name, value=value).to_parameter_msg() for name, value in wishes]
    results = ask(SetParameters, "set_parameters", parameters=parameters).results
    assert [each.successful for each in results] == [False] * 4 + [True] * 2
    assert "less than or equal to 100" in results[1].reason
    settings = json.loads(client.verdict(client.propose(REACH, WORSE)).details_json)["evidence"]["settings"]
    assert (settings["tau"], settings["margin"], settings["episodes"]) == (7, 20, 2)


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [({"tau": 500}, "tau: input should be less than"), ({"epsiodes": 5}, "did you mean 'episodes'")],
)
def test_it_will_not_start_on_a_bad_parameter(system, parameters, cause):
    system.start("governor", **parameters)
    assert system.processes["governor"].wait(120) == 2
    assert "BAD_PARAMETER" in system.log("governor") and cause in system.log("governor")
    assert not system.library.exists()


def test_the_action_reports_progress_and_can_be_cancelled(system):
    system.start("governor", episodes=4, tau=0)
    client, feedback = system.client(), []
    evaluate = ActionClient(client.node, action.EvaluateUpdate, "governor/evaluate_update")
    assert evaluate.wait_for_server(120)

    def send(**fields):
        goal = action.EvaluateUpdate.Goal(skill=REACH, **fields)
        return client.result_of(
            client.request(lambda: evaluate.send_goal_async(goal, lambda m: feedback.append(m.feedback)))
        )

    def result(handle):
        return client.result_of(handle.get_result_async()).result

    assert result(send(path="nothing")).code == Code.UNREADABLE_FILE
    endless = send(path=str(near_first(system.folder)))
    scored = eventually(lambda: next((each for each in feedback if each.details_json), None))
    interim = json.loads(scored.details_json)
    assert scored.stage == "certified test" and scored.episodes_done >= 2 * interim["pairs"] > 0
    assert interim["interval"][0] < 0 < interim["interval"][1] and interim["more_pairs"] > 0
    assert f"has {interim['candidate']} successes, the incumbent {interim['reference']};" in interim["summary"]
    endless.cancel_goal_async()
    assert result(endless).code == Code.CANCELLED
    done = result(send(path=str(BETTER), selector="freeze"))
    assert (done.code, done.decision.verdict, done.decision.kind) == (0, "reject", "dry_run")


def test_an_external_robot_needs_a_person_by_service_or_by_cli(system):
    submit(system.library, shipped_release("tester"))
    system.start("governor", robot="external", selector="naive")
    client = system.client()
    verdict = client.verdict(client.propose(REACH, BETTER))
    assert (verdict.verdict, verdict.activated, verdict.generation) == ("accept", False, 1)
    client.wait_for(lambda: client.governor.to_review == [verdict.proposal_id], "proposal to review")
    client.call(srv.SetPaused, "governor/set_paused", paused=True, actor="lead")
    review = {"proposal_id": verdict.proposal_id, "approve": True, "actor": "lead"}
    assert client.call(srv.ReviewProposal, "governor/review_proposal", **review).generation == 1
    subprocess.run([sys.executable, "-m", "skill_marshal_core", "resume", "--library", system.library], check=True)
    client.wait_for(lambda: client.governor.generation == 2, "activation")
    assert client.rollback() == 3
    client.call(srv.LiftQuarantine, "governor/lift_quarantine", object_id=verdict.ecm_id)
    client.call(srv.SetAnchor, "governor/set_anchor", generation=2)
    client.wait_for(lambda: len(client.decisions) == 9, "history")
    kinds = ["adoption", "verdict", "pause", "approval", "resume", "activation", "rollback", "pardon", "anchor"]
    assert [each.kind for each in client.decisions.values()] == kinds
