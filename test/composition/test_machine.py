import numpy as np
import pytest
import torch

from skill_marshal_core.composition.machine import Program
from skill_marshal_core.composition.spec import build_composition, load_composition
from support import linear_ecm


def trace(composition, distances):
    """Who acts at each step, by the skill's number; then how it ended. Each row of `distances` is an episode's `d`."""
    ecms = {s: linear_ecm(np.zeros((12, 1)), np.full(12, n / 8), ["d"]) for n, s in enumerate(composition.skills)}
    layout, distances = composition.task.layout, np.array(distances, float)
    features, active = np.zeros((len(distances), layout.width)), np.ones(len(distances), bool)
    machine, lines = Program(composition, ecms).start(np.arange(len(distances)), features), [""] * len(distances)
    for column in distances.T:
        features[:, layout.slices["d"]] = column[:, None]
        turn = machine.act(features, active)
        for row in np.flatnonzero(active):
            lines[row] += "F" if turn.gave_up[row] else "." if turn.finished[row] else f"{turn.actions[row, 0] * 8:.0f}"
        active = active & ~turn.finished
    return lines


def compose(*phases, **keys):
    named = [{"name": f"p{number}", "skill": f"s{number}", **phase} for number, phase in enumerate(phases)]
    return build_composition({"name": "c", "task": "peg_in_hole", "phases": named, **keys}, "test")


def test_each_episode_hands_over_on_its_own_predicate_or_budget():
    composition = compose({"until": "d < 1", "max_steps": 3}, {"max_steps": 2})
    assert trace(composition, [[5, 0, 5, 5, 5, 5], [5, 5, 5, 5, 5, 5], [5, 5, 0, 0, 0, 0]]) == [
        "011.",
        "00011.",
        "0011.",
    ]


def test_a_phase_acts_once_even_if_its_predicate_holds_on_entry():
    assert trace(compose({"until": "d < 1"}, {"until": "d < 1"}), [[0, 0, 0]]) == ["01."]


def test_a_timeout_can_fail_the_episode_but_a_predicate_met_at_the_last_step_counts():
    composition = compose({"until": "d < 1", "max_steps": 2, "on_timeout": "fail"}, {"max_steps": 1})
    assert trace(composition, [[5, 5, 5, 5], [5, 5, 0, 5]]) == ["00F", "001."]


def test_phases_repeat():
    assert trace(compose({"max_steps": 1}, {"max_steps": 2}, repeat=2), [[0] * 8]) == ["011011."]


def test_the_papers_schedule_is_62_steps_each_twice_round_with_the_last_running_on():
    composition = load_composition("peg_in_hole_paper")
    assert trace(composition, [[0] * 500]) == ["".join(skill * 62 for skill in "01230123") + "3333"]
    task = composition.task
    assert (task.horizon, task.success) == (500, "final")
    assert (task.noise.observation_sigma, task.noise.action_drop) == (0.01, 0.05)


def causes(composition, distances, convert=np.asarray):
    """For each row of `distances`, the step at which a condition broke and the cause, or None."""
    program = Program(composition, dict.fromkeys(composition.skills, linear_ecm(np.zeros((12, 1)), [1] * 12, ["d"])))
    layout, found = composition.task.layout, [None] * len(distances)
    features, active = convert(np.zeros((len(distances), layout.width))), convert(np.ones(len(distances), bool))
    machine = program.start(np.arange(len(distances)), features)
    for step, column in enumerate(convert(np.array(distances, float)).T):
        features[:, layout.slices["d"]] = column[:, None]
        turn = machine.act(features, active)
        for row in np.flatnonzero(turn.violation.tolist()):
            assert turn.finished[row] and turn.gave_up[row] and not turn.actions[row].any() and not found[row]
            found[row] = step, program.cause(turn.violation[row])
        active = active & ~turn.finished
    return found


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
def test_a_broken_condition_ends_the_episode_and_is_named(convert):
    first = {"max_steps": 2, "preconditions": "d < 1", "invariants": ["d < 9", "d > -9"]}
    second = {"max_steps": 2, "preconditions": ["d < 5"], "invariants": ["d > -5"]}
    expected = {
        (0, 8, 4, 20, 20): None,
        (2, 0, 0, 0, 0): (0, "the precondition 'd < 1' of phase 'p0' does not hold"),
        (-10, 0, 0, 0, 0): (0, "the invariant 'd > -9' of phase 'p0' does not hold"),
        (0, 10, 0, 0, 0): (1, "the invariant 'd < 9' of phase 'p0' does not hold"),
        (0, np.nan, 0, 0, 0): (1, "the invariant 'd < 9' of phase 'p0' does not hold"),
        (0, 0, 10, 0, 0): (2, "the invariant 'd < 9' of phase 'p0' does not hold"),
        (0, 0, 6, 0, 0): (2, "the precondition 'd < 5' of phase 'p1' does not hold"),
        (0, 0, -6, 0, 0): (2, "the invariant 'd > -5' of phase 'p1' does not hold"),
        (0, 0, 0, 0, -6): (4, "the invariant 'd > -5' of phase 'p1' does not hold"),
    }
    assert causes(compose(first, second), list(expected), convert) == list(expected.values())


def test_conditions_hold_in_every_round_and_in_a_last_phase_that_runs_on():
    composition = compose({"max_steps": 2, "preconditions": "d < 1", "invariants": "d < 9"}, repeat=2, end="horizon")
    assert trace(composition, [[0, 5, 5, 0, 0, 0], [0, 5, 0, 5, 5, 5], [0, 5, 0, 5, 5, 10]]) == [
        "00F",
        "000000",
        "00000F",
    ]


def test_a_robot_must_supply_what_the_conditions_read():
    composition = compose({"preconditions": "angle > 0", "invariants": "hole_pos[2] > 0"})
    program = Program(composition, {"s0": linear_ecm(np.zeros((12, 1)), np.zeros(12), ["d"])})
    assert program.features_read == {"d", "angle", "hole_pos"}
