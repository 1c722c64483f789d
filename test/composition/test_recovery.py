"""Retries, branches and planned phases in the phase machine, and what a composition may say of them."""

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from composition.test_machine import compose, trace
from skill_marshal_core.composition.machine import Program
from skill_marshal_core.composition.spec import build_composition, load_composition
from skill_marshal_core.errors import Code
from skill_marshal_core.evaluation.evidence import failures_of, phases_reached
from skill_marshal_core.sim.native.world import NativeWorld
from skill_marshal_core.sim.rollout import rollout
from support import linear_ecm, refusal, shipped_program

ONCE, FAILS = {"max_steps": 1}, {"until": "d < 1", "max_steps": 2, "on_timeout": "fail"}
IDLE = linear_ecm(np.zeros((7, 3)), np.zeros(7), ["robot0_eef_pos"], "pick")


def retry(goto, times=1):
    return {"on_failure": {"goto": goto, "times": times}}


def planned(*phases, task="pick"):
    named = [{"name": f"p{number}", **phase} for number, phase in enumerate(phases)]
    return build_composition({"name": "c", "task": task, "phases": named}, "test")


def test_a_phase_that_times_out_is_retried_so_many_times_in_each_episode():
    composition = compose(ONCE, {**FAILS, **retry("p0", 2)}, ONCE)
    assert trace(composition, [[5] * 10, [5] * 5 + [0] * 5, [0] * 10]) == ["011011011F", "011012.", "012."]


def test_a_precondition_is_retried_with_no_step_of_its_phase_and_an_invariant_never():
    guarded = {**ONCE, "preconditions": "d < 1", "invariants": "d < 9", **retry("p0", 2)}
    assert trace(compose(ONCE, guarded), [[5] * 5, [5, 5, 0, 0, 0], [5, 0, 9, 9, 9]]) == ["000F", "001.", "01F"]


def test_failed_preconditions_chain_and_a_circle_of_them_ends():
    first, second = (
        {**ONCE, "preconditions": text, **retry(to, 1000)} for text, to in (("d < 1", "p1"), ("d < 3", "p0"))
    )
    assert trace(compose(first, second), [[0, 0, 0], [2, 2, 2], [5, 5, 5]]) == ["01.", "1.", "F"]


def test_the_first_branch_that_holds_is_taken_and_each_round_has_its_own():
    branches = [{"when": "d < 1", "goto": "end"}, {"when": "d < 3", "goto": "p2"}]
    phases = {**ONCE, "next": branches}, ONCE, ONCE
    assert trace(compose(*phases), [[0] * 4, [2] * 4, [5] * 4]) == ["0.", "02.", "012."]
    assert trace(compose(*phases, repeat=2), [[2] * 3 + [0] * 3]) == ["020."]
    assert trace(compose(*phases, end="horizon"), [[0] * 4, [5] * 4]) == ["0000", "0122"]


def test_the_horizon_bounds_a_loop_and_skipped_phases_are_not_reached():
    loop = [{"when": "robot0_eef_pos[2] > 9", "goto": "p1"}, {"goto": "p2"}]
    composition = planned(
        {"skill": "a", **ONCE, "next": loop}, {"wait": 1}, {"wait": 2, "next": [{"goto": "p0"}]},
        task={"base": "pick", "horizon": 7},
    )  # fmt: skip
    episodes = rollout(NativeWorld(composition.task), Program(composition, {"a": IDLE}), np.arange(2))
    assert episodes.steps.tolist() == [7, 7] and phases_reached(composition, episodes) == {"p0": 2, "p1": 0, "p2": 2}
    (failure,) = failures_of(composition, episodes)
    assert (failure.phase, failure.seeds) == ("p0", [0, 1]) and "horizon of 7 steps" in failure.cause


@pytest.mark.parametrize(
    ("phases", "cause"),
    [
        ([{"skill": "a", "next": [{"goto": "p9"}]}], "'p0' goes to an unknown phase 'p9'"),
        ([{"skill": "a", "next": [{"goto": "p2"}]}, {"wait": 1}, {"wait": 1}], "'p1' is unreachable"),
        ([{"skill": "a", "next": [{"goto": "end"}, {"goto": "p0"}]}], "a branch after one with no 'when'"),
        ([{"skill": "a", "next": [{"goto": "end", "when": "cube < 1"}]}], "unknown feature 'cube'"),
        ([{"skill": "a", **retry("p0")}], "cannot fail"),
        ([{"skill": "a", "preconditions": "0 < 1", **retry("end")}], "must name a phase"),
        ([{"skill": "a", "preconditions": "0 < 1", **retry("p0", 0)}], "times"),
        ([{"skill": "a", "wait": 1}], "not both"),
        ([{"skill": "a"}, {}], "needs a 'skill'"),
        ([{"skill": "a"}, {"call": {"name": "swap"}}], "to replace its call in simulation"),
        ([{"wait": 1}], "no phase has a 'skill'"),
        ([{"skill": "a"}, {"move": {"to": "cube_quat"}}], "has 4 values, not 3"),
        ([{"skill": "a"}, {"move": {"to": "cube_pos", "orientation": [0, 0, 0, 0]}}], "is no rotation"),
        ([{"skill": "a"}, {"move": {"to": ["1 / 0", 0, 0]}}], "is no position"),
        ([{"skill": "a", "next": [{"goto": "end"}]}, {"name": "end", "wait": 1}], "no phase may be named 'end'"),
        ([{"skill": "a"}, {"move": {"to": "open(cube_pos)"}}], "unknown function 'open'"),
        ([{"skill": "a"}, {"gripper": "open", "arm": 1}], "numbered 0 to 0"),
    ],
)
def test_what_cannot_run_is_refused_by_name(phases, cause):
    assert cause in refusal(Code.BAD_CONFIG, planned, *phases)


def test_two_arms_need_their_bases_turn_and_have_no_gripper():
    for phase, cause in (({"move": {"to": [0, 0, 1]}}, "base_yaw"), ({"gripper": "open"}, "no gripper")):
        assert cause in refusal(Code.BAD_CONFIG, planned, {"skill": "a"}, phase, task="peg_in_hole")


def test_a_released_composition_keeps_its_id():
    assert load_composition("peg_in_hole").id == "b09bbd799722047145053aaeea45b7293633e54be913813cb8b207077d4e3afe"


def test_planned_phases_alone_lift_the_cube():
    composition = planned(
        {"skill": "a", **ONCE},
        {"move": {"to": "cube_pos + [0, 0, 0.08]"}, "gripper": "open", "max_steps": 40, "on_timeout": "fail"},
        {"move": {"to": "cube_pos", "within": 0.005}, "max_steps": 40, "on_timeout": "fail"},
        {"gripper": "close"},
        {"wait": 3},
        {"move": {"to": "robot0_eef_pos + [0, 0, 0.1]", "pace": 0.5}, "max_steps": 40, "on_timeout": "fail"},
        task={"base": "pick", "horizon": 150, "success": "final"},
    )
    program, moments = Program(composition, {"a": IDLE}), []
    episodes = rollout(NativeWorld(program.task), program, np.arange(8), watch=moments.append)
    assert episodes.successes >= 7 and program.features_read == {"robot0_eef_pos", "cube_pos"}
    phases = [int(each.turn.phase[0]) for each in moments if each.active[0]]
    assert (phases.count(3), phases.count(4)) == (10, 3)
    assert max(abs(each.turn.actions[0, :3]).max() for each in moments[phases.index(5) : len(phases)]) == pytest.approx(
        0.5
    )


@pytest.mark.parametrize(("arm", "yaw"), [(0, 90), (1, -90)])
def test_each_of_two_arms_arrives_at_its_pose(arm, yaw):
    hand, turn = f"robot{arm}_eef", Rotation.from_rotvec([0.1, 0.2, -0.15])
    move = {"to": f"{hand}_pos + [0.04, 0, 0.06]", "orientation": f"multiply({turn.as_quat().tolist()}, {hand}_quat)"}
    composition = planned(
        {"move": {**move, "base_yaw": yaw}, "arm": arm, "max_steps": 60, "on_timeout": "fail"}, {"skill": "a", **ONCE},
        task="peg_in_hole",
    )  # fmt: skip
    program, moments = Program(composition, {"a": linear_ecm(np.zeros((12, 1)), np.zeros(12), ["d"])}), []
    assert rollout(NativeWorld(program.task), program, np.arange(1), watch=moments.append).phase == 1
    start, end = (program.task.layout.split(moments[at].observed) for at in (0, -1))
    assert end[f"{hand}_pos"][0] - start[f"{hand}_pos"][0] == pytest.approx([0.04, 0, 0.06], abs=0.01)
    turned = Rotation.from_quat(end[f"{hand}_quat"][0]) * Rotation.from_quat(start[f"{hand}_quat"][0]).inv()
    assert (turned * turn.inv()).magnitude() < 0.05


def test_tensors_take_the_same_routes_and_moves_as_arrays():
    near = "norm(cube_pos) < 1.5"
    composition = planned(
        {"skill": "a", "max_steps": 2, "next": [{"when": near, "goto": "p2"}]},
        {"move": {"to": "sin(cube_pos)", "orientation": "cube_quat", "within": 2}, "max_steps": 3},
        {
            "gripper": "close",
            "preconditions": near,
            "until": near,
            "max_steps": 2,
            "on_timeout": "fail",
            **retry("p0", 3),
        },
    )
    program, rng = Program(composition, {"a": IDLE}), np.random.default_rng(0)
    seen = rng.normal(size=(20, 64, program.task.layout.width))
    machines = [program.start(np.arange(64), like) for like in (seen[0], torch.tensor(seen[0]))]
    active = np.ones(64, bool)
    for features in seen:
        ours, theirs = machines[0].act(features, active), machines[1].act(torch.tensor(features), torch.tensor(active))
        for mine, other in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(mine[active], other.numpy()[active], atol=1e-12)
        active = active & ~ours.finished
    assert active.sum() < 10


def test_every_failure_has_a_phase_and_a_cause():
    program = shipped_program()
    episodes = rollout(NativeWorld(program.task), program, np.arange(24))
    failures = failures_of(program.composition, episodes)
    assert sorted(seed for each in failures for seed in each.seeds) == np.flatnonzero(~episodes.success).tolist()
    assert {(each.phase, each.cause) for each in failures} == {
        ("reach", "phase 'reach' timed out: its 50 steps ran out before 'd < 0.04 and angle > 0.95' held"),
        ("place", "the last phase ended, and the goal was not achieved"),
    }
