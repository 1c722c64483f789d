"""An episode that goes on from another program's snapshot has the same bits as one that runs whole."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphs import recurrent_file
from sim.door import DOOR
from skill_marshal_core.composition.machine import Program
from skill_marshal_core.composition.spec import Composition, load_composition
from skill_marshal_core.ecm.format import load_ecm, parse_ecm
from skill_marshal_core.evaluation.forks import Arms, fork_phase
from skill_marshal_core.evaluation.matchups import program_key
from skill_marshal_core.evaluation.probes import Prober
from skill_marshal_core.evaluation.stream import stream_seeds
from skill_marshal_core.files import shipped_skill
from skill_marshal_core.sim.engine import Engine
from skill_marshal_core.sim.engines import Engines
from skill_marshal_core.sim.matched.reference import Reference
from skill_marshal_core.sim.native.engine import NativeEngine
from skill_marshal_core.tasks.spec import load_task
from support import edited as edited_file
from support import linear_ecm, overflowing

PEG, PLACE = load_composition("peg_in_hole"), load_task("place")
MATCHED = (
    DOOR.changed(features={**DOOR.features, "robot0_joint_vel": 7}),
    PLACE.changed(robots=["Sawyer"], goal="Can_pos[2] > 9"),
)
"""One whose reset edits the model, and one whose features hold a pose of the step before."""


@pytest.fixture(scope="module")
def engines():
    with Engines(workers=2) as engines:
        yield engines


def shipped(composition, **replaced):
    ecms = {skill: load_ecm(shipped_skill(skill)) for skill in composition.skills}
    return Program(composition, ecms | {composition.phases[int(at[1:])].skill: ecm for at, ecm in replaced.items()})


def edited(composition, number, **keys):
    data = composition.model_dump()
    data["phases"] = [phase | keys if at == number else phase for at, phase in enumerate(data["phases"])]
    return Composition.model_validate(data)


def jerky(task, seed, features=("robot0_eef_pos",)):
    rng, size = np.random.default_rng(seed), task.action_size
    return linear_ecm(rng.normal(size=(size, 3)), rng.normal(size=size), features, task.name)


def compare(engines, programs, count, stream="s"):
    """Checks each program's shared episodes against whole ones. Returns the steps that each cost, and would have."""
    arms, engine, costs = Arms(stream, programs, {}), engines.choose("native", programs[0].task, 1).engine, []
    for program in programs:
        prober = Prober(engines, "native", None)
        for total in (count // 2, count):
            arms.extend(prober, engine, program, total)
        whole = engine.run(program, stream_seeds(stream, 0, count))
        for field in dataclasses.fields(whole):
            shared = getattr(arms.prefixes[program_key(program)].episodes, field.name)
            assert shared.tolist() == getattr(whole, field.name).tolist(), field.name
        costs.append((prober.simulated, int(whole.steps.sum())))
    return costs


@st.composite
def lineups(draw, tasks=(PEG.task, PLACE)):
    """Three programs on a short, noisy task. Each later one differs from the first in one phase's skill or terms."""
    task = draw(st.sampled_from(tasks)).changed(
        horizon=draw(st.integers(6, 16)),
        success=draw(st.sampled_from(["any", "final"])),
        noise={"observation_sigma": draw(st.sampled_from([0, 0.01])), "action_drop": draw(st.sampled_from([0, 0.3]))},
        action_delay=draw(st.integers(0, 5)),
    )
    features = ["Can_to_robot0_eef_pos" if task.name == "place" else "robot0_eef_pos"]
    wobbles = st.sampled_from([f"robot0_joint_vel[{joint}] > {bar}" for joint in range(3) for bar in (-0.2, 0.1)])
    terms = st.fixed_dictionaries(
        {"max_steps": st.integers(1, 4), "until": wobbles, "on_timeout": st.sampled_from(["next", "next", "fail"])},
        optional={"preconditions": wobbles, "invariants": st.just("robot0_joint_vel[4] < 0.6")},
    )
    policies = st.builds(
        lambda seed, recurrent: parse_ecm(recurrent_file(task, seed)) if recurrent else jerky(task, seed, features),
        st.integers(0, 1000),
        st.booleans(),
    )

    def program(phases, ecms):
        named = [{"name": f"p{at}", "skill": f"s{at}", **each} for at, each in enumerate(phases)]
        composition = Composition(name="c", task=task, phases=named, **ending)
        return Program(composition, {f"s{at}": ecm for at, ecm in enumerate(ecms)})

    ending = {"repeat": draw(st.integers(1, 2)), "end": draw(st.sampled_from(["last_phase", "horizon"]))}
    phases, ecms = ([draw(each) for _ in range(3)] for each in (terms, policies))
    programs = [program(phases, ecms)]
    for at in (draw(st.integers(1, 2)), draw(st.integers(1, 2))):
        new_terms = draw(st.just(phases[at]) | terms)
        programs.append(
            program([*phases[:at], new_terms, *phases[at + 1 :]], [*ecms[:at], draw(policies), *ecms[at + 1 :]])
        )
    return programs


@settings(max_examples=25, deadline=None)
@given(lineups(), st.text("ab", min_size=4, max_size=4))
def test_a_forked_episode_has_the_same_bits_as_a_whole_one(engines, programs, stream):
    assert all(cost <= whole for cost, whole in compare(engines, programs, 6, stream))


@settings(max_examples=12, deadline=None)
@given(lineups(MATCHED), st.text("ab", min_size=4, max_size=4))
def test_a_matched_task_forks_with_the_same_bits_too(engines, programs, stream):
    assert all(cost <= whole for cost, whole in compare(engines, programs, 6, stream))


@pytest.mark.parametrize("task", MATCHED, ids=lambda task: task.name)
def test_a_matched_tasks_resumed_episode_is_checked_at_no_cost_in_steps(engines, task, monkeypatch):
    begun, check = [], Reference.compare
    monkeypatch.setattr(Reference, "compare", lambda *given: begun.append(given[2].first_step) or check(*given))
    phases = [{"name": name, "skill": name, "max_steps": 3, "on_timeout": "next"} for name in "ab"]
    composition = Composition(name="c", task=task, phases=phases)
    programs = [Program(composition, {"a": jerky(task, 0), "b": jerky(task, seed)}) for seed in (1, 2)]
    assert compare(engines, programs, 4) == [(24, 24), (12, 24)]
    assert set(begun) == {0, 3}


@pytest.mark.parametrize("name", ["peg_in_hole", "place"])
def test_a_new_last_phase_costs_only_its_own_steps(engines, name):
    composition = load_composition(name)
    first = shipped(composition)
    nearly = parse_ecm(edited_file(shipped_skill(composition.skills[-1]), lambda t: t["layers.0.bias"].__iadd__(1e-3)))
    (old, whole), (new, whole_new) = compare(engines, [first, shipped(composition, p3=nearly)], 8)
    assert old == whole and 0 < new < 0.4 * whole_new


def test_an_engine_with_no_snapshots_runs_only_the_seeds_that_reach_the_change(engines, monkeypatch):
    monkeypatch.setattr(NativeEngine, "run_saving", Engine.run_saving)
    programs = [shipped(PEG), shipped(PEG, p3=jerky(PEG.task, 0))]
    whole = engines.choose("native", PEG.task, 1).engine.run(programs[1], stream_seeds("s", 0, 8))
    assert compare(engines, programs, 8)[1][0] == whole.steps[whole.phase == 3].sum() < whole.steps.sum()


def test_a_reference_that_gives_nan_at_the_fork_does_not_end_the_candidates_episode(engines):
    compare(engines, [shipped(PEG, p1=parse_ecm(overflowing())), shipped(PEG)], 6)


def test_where_two_programs_part():
    first, other = shipped(PEG), jerky(PEG.task, 0)
    assert [fork_phase(first, shipped(PEG, **{f"p{at}": other})) for at in range(4)] == [0, 1, 2, 3]
    assert fork_phase(first, shipped(edited(PEG, 2, max_steps=9))) == 2
    assert fork_phase(first, shipped(edited(PEG, 2, preconditions=["d < 1"]))) == 1
    assert fork_phase(first, shipped(edited(PEG, 0, name="approach"))) == 3
    assert fork_phase(first, shipped(PEG.model_copy(update={"phases": PEG.phases[:3]}))) == 2
    assert fork_phase(first, shipped(PEG.model_copy(update={"task": PEG.task.changed(horizon=9)}))) == 0


@pytest.mark.parametrize("order", [1, -1])
def test_a_tie_has_visited_its_phases_when_only_one_arm_jumps(engines, order):
    plain = edited(PEG, 0, max_steps=3, on_timeout="fail")
    retrying = edited(plain, 3, preconditions=["d < 1"], on_failure={"goto": PEG.phases[0].name})
    assert compare(engines, [shipped(plain), shipped(retrying)][::order], 2)[1] == (0, 6)
