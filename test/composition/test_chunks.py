"""Chunks, the delay and images: which actions are carried out, and that the robot's equal the probe's."""

import threading
import time

import numpy as np
import pytest

from camera_skills import WRIST, camera_file, camera_task
from skill_marshal_core.composition.holding import hold_action
from skill_marshal_core.composition.machine import Program
from skill_marshal_core.composition.spec import Composition, Phase, atomic, build_composition, load_composition
from skill_marshal_core.ecm.external import External
from skill_marshal_core.ecm.format import load_ecm, parse_ecm
from skill_marshal_core.ecm.kinds import EXTERNAL_KINDS
from skill_marshal_core.ecm.save_ecm import encode
from skill_marshal_core.ecm.summary import summarise
from skill_marshal_core.errors import Code
from skill_marshal_core.evaluation.forks import Arms, fork_phase
from skill_marshal_core.evaluation.matchups import program_key
from skill_marshal_core.evaluation.probes import Prober
from skill_marshal_core.evaluation.stream import stream_seeds
from skill_marshal_core.files import shipped_skill
from skill_marshal_core.policies.kinds import PLANNERS
from skill_marshal_core.policies.planner import Plan, Planner
from skill_marshal_core.policies.policy import Policy
from skill_marshal_core.robot.episode import Ending, Episode
from skill_marshal_core.sim.cameras import graphics
from skill_marshal_core.sim.native.engine import NativeEngine
from skill_marshal_core.sim.native.world import NativeWorld
from skill_marshal_core.sim.rollout import rollout
from skill_marshal_core.sim.software import software_of
from skill_marshal_core.tasks.spec import load_task
from support import FIRST, edited, refusal

PICK = load_task("pick")
IMAGE = f"{WRIST}_image"
ABSOLUTE = PICK.changed(controller={"options": {"input_type": "absolute"}})


class Scripted(External):
    """With no `copies`, a plan's actions are the numbers of the steps that they are meant for."""

    copies: str = ""


class ScriptedPlanner(Planner):
    """Its state counts its plans. A copy of a trained skill also fades, and depends on that state, history and seed."""

    def __init__(self, ecm):
        self.terms, self.queries, self.wait = ecm.external, [], lambda: None
        self.copied = ecm.external.copies and Policy(load_ecm(ecm.external.copies), np.arange(ecm.input_size))

    def first_states(self):
        return [0]

    def plan(self, queries):
        self.queries += queries
        self.wait()
        return [Plan(self.actions(query), [query.states[0] + 1]) for query in queries]

    def actions(self, query):
        ahead, action = np.arange(self.terms.chunk + 1)[:, None], np.zeros((1, 7))
        if not self.copied:
            return action + 100 * query.step + ahead + 1
        self.copied.act(query.history[-1:], np.ones(1, bool), action)
        luck = np.random.default_rng([query.seed, query.step, query.states[0]]).normal(size=7)
        return action * 0.8**ahead + 0.01 * luck + 0.01 * query.history[0].sum()


@pytest.fixture(autouse=True)
def _scripted_kind(monkeypatch):
    monkeypatch.setitem(EXTERNAL_KINDS, "scripted", Scripted)
    monkeypatch.setitem(PLANNERS, Scripted, ScriptedPlanner)


def skill(delay, chunk, history=1, task=PICK, copies="", **contract):
    path = copies and shipped_skill(copies)
    state = load_ecm(path).contract.features if copies else ["robot0_eef_pos"]
    inputs = {"state": state, **{name: [name] for name in task.images}}
    terms = {"inputs": inputs, "sizes": {name: task.features[name] for name in state}, "action_size": 7}
    terms |= {"chunk": chunk, "history": history, "copies": str(path)}
    images = {name: camera.model_dump() for name, camera in task.images.items()}
    header = {"format": 4, "task": task.name, "features": [*state, *images], "output": "linear", "images": images}
    header |= {"delay": delay, "action_options": task.controller.action_options, "scripted": terms, **contract}
    limits = {} if copies else {"output_max": np.full(7, 1e6)}
    return parse_ecm(encode(header, limits))


def twice(task, ecm, steps, **phase):
    phases = Phase(name="one", skill="s", max_steps=steps), Phase(name="two", skill="s", **phase)
    return Program(Composition(name="twice", task=task, phases=phases), {"s": ecm})


def carried_out(program, steps, looked=None):
    """The actions of one episode, in which every feature and pixel is the number of the step."""
    features = np.zeros((1, program.task.layout.width))
    machine, actions = program.start(np.array([7]), features), []

    def images(name, rows):
        looked.append(len(actions))
        return np.full((1, 4, 4, 3), len(actions), np.uint8)

    machine.use_images(images)
    for step in range(steps):
        actions.append(machine.act(features + step, np.ones(1, bool)).actions[0])
    return np.array(actions)


@pytest.mark.parametrize(
    ("task", "delay", "chunk", "expected"),
    [
        (PICK, 0, 3, [1, 2, 3, 301, 302, 303, 601, 602, 603, 901]),
        (PICK, 2, 5, [0, 0, 1, 2, 3, 4, 5, 503, 504, 505, 803, 804]),
        (PICK, 2, 4, [0, 0, 1, 2, 3, 4, 403, 404, 603, 604]),
        (ABSOLUTE, 2, 5, [1, 2, 3, 4, 5, 303, 304, 305, 603, 604]),
    ],
)
def test_a_chunk_is_asked_for_early_and_its_past_actions_are_dropped(task, delay, chunk, expected):
    program = Program(atomic(task), {"atomic": skill(delay, chunk, task=task)})
    assert carried_out(program, len(expected))[:, 0].tolist() == expected


@pytest.mark.parametrize(
    ("task", "phase", "waiting"),
    [(PICK, {}, [0] * 7), (ABSOLUTE, {}, [304] * 7), (PICK, {"hold": [0.5] * 6 + ["last"]}, [0.5] * 6 + [403])],
)
def test_a_phase_keeps_still_until_its_first_chunk_and_inherits_nothing(task, phase, waiting):
    steps = 7
    program = twice(task, skill(2, 5 if task is ABSOLUTE else 4, 2, task), steps, **phase)
    actions = carried_out(program, steps + 4)
    assert actions[steps : steps + 2].tolist() == [waiting] * 2 and actions[steps + 2 :, 0].tolist() == [701, 702]
    first = program.planners[0].queries[-1]
    assert (first.seed, first.step, first.states, first.history[:, 0].tolist()) == (7, steps, [0], [steps] * 2)


@pytest.mark.parametrize(("delay", "asked", "looks"), [(0, [0, 6, 12], [0, 5, 6, 11, 12]), (2, [0, 6, 10], None)])
def test_only_the_frames_that_a_plan_reads_are_looked_at(delay, asked, looks):
    task, looked = camera_task(size=(4, 4)), []
    program = Program(atomic(task), {"atomic": skill(delay, 6, 2, task)})
    carried_out(program, 13, looked)
    queries = program.planners[0].queries
    assert [query.step for query in queries] == asked and looked == (looks or [0, 5, 6, 9, 10])
    for number, query in enumerate(queries):
        steps = [max(query.step - 1, 0), query.step]
        assert query.images[IMAGE][:, 0, 0, 0].tolist() == query.history[:, 0].tolist() == steps
        assert query.states == [number]


def delayed_pick(delayed=("pick/reach", "pick/lift"), delay=2, **lift):
    composition = load_composition("pick")
    *early, last = composition.phases
    composition = composition.model_copy(update={"phases": (*early, last.model_copy(update=lift))})
    ecms = {name: load_ecm(shipped_skill(name)) for name in composition.skills}
    return Program(composition, ecms | {name: skill(delay, 6, 2, copies=name) for name in delayed})


def test_the_robot_plans_in_the_background_and_acts_as_the_probe_did():
    program, world, moments = delayed_pick(), NativeWorld(PICK), []
    probed = rollout(world, program, np.arange(3), watch=moments.append)
    assert probed.successes and probed.phase.max() == 2
    for planner in program.planners:
        planner.wait = lambda: time.sleep(0.02)
    for seed in range(3):
        episode, frame, actions = Episode(program, seed), world.reset(np.array([seed])), []
        while True:
            seen = {name: values[0] for name, values in PICK.layout.split(frame.features).items()}
            if isinstance(answer := episode.answer(seen, bool(frame.success[0])), Ending):
                break
            actions.append(answer)
            frame = world.step(answer[None], np.ones(1, bool))
        assert np.array_equal(actions, [each.turn.actions[seed] for each in moments if each.active[seed]])
        assert (answer.outcome == "success") == probed.success[seed]


def test_the_robot_goes_on_while_a_plan_is_made_and_is_held_if_it_is_late():
    program, ready = Program(atomic(PICK), {"atomic": skill(2, 4)}), threading.Semaphore(0)
    program.planners[0].wait = ready.acquire
    episode = Episode(program)

    def step():
        return episode.answer({"robot0_eef_pos": np.zeros(3)}, False)[0]

    assert [step(), step()] == [0, 0]
    ready.release()
    assert [step() for _ in range(4)] == [1, 2, 3, 4]
    episode.background.patience = 0.01
    assert "too late" in refusal(Code.ABORTED, step)
    ready.release()


def test_the_gripper_keeps_the_cube_while_the_next_skill_makes_its_first_plan():
    composition = load_composition("pick")
    carry = Phase(name="carry", skill="carry", max_steps=20)
    lift = composition.phases[2].model_copy(update={"until": "cube_pos[2] > 0.88"})
    composition = composition.model_copy(update={"phases": (*composition.phases[:2], lift, carry)})
    ecms = {name: load_ecm(shipped_skill(name)) for name in composition.skills[:3]}
    episodes = rollout(NativeWorld(PICK), Program(composition, {**ecms, "carry": skill(20, 40)}), np.arange(3), False)
    assert episodes.success.all() and (episodes.phase == 3).all()


@pytest.mark.parametrize(("hold", "fork"), [((), 2), ((0.0,) * 6 + ("last",), 1)])
def test_a_fork_gives_the_episodes_of_a_whole_run(hold, fork):
    programs = [delayed_pick(["pick/lift"], delay, hold=hold) for delay in (1, 2)]
    assert fork_phase(*programs) == fork
    with NativeEngine(1) as engine:
        arms, prober = Arms("stream", programs, {}), Prober(None, "native", None)
        for program in programs:
            arms.extend(prober, engine, program, 2)
        forked, whole = arms.prefixes[program_key(program)].episodes, engine.run(program, stream_seeds("stream", 0, 2))
    assert forked.to_json() == whole.to_json() and prober.simulated < 2 * whole.steps.sum()


def test_a_delay_needs_a_chunk_that_covers_it_and_is_part_of_the_fingerprint():
    task = camera_task(size=(4, 4))
    assert "chunks of at least 6 actions, and its chunks have 5" in refusal(Code.BAD_FILE, skill, 3, 5)
    assert "its chunks have 1" in refusal(Code.BAD_FILE, parse_ecm, edited(FIRST, format=4, delay=1))
    assert "delay" in refusal(Code.BAD_FILE, skill, -1, 4)
    prints = [summarise(parse_ecm(camera_file(task, chunk=4, delay=each))).fingerprint for each in (None, 0, 1, 2)]
    assert prints[0] == prints[1] and len(set(prints)) == 3
    assert parse_ecm(edited(FIRST, delay="a note of the user's")).contract.delay is None


@pytest.mark.parametrize(
    "changes",
    [
        {"controller": {"options": {"impedance_mode": "variable_kp"}}},
        {"controller": {"type": "JOINT_TORQUE"}},
        {"options": {"gripper_types": "InspireRightHand"}},
    ],
)
def test_a_hand_over_is_refused_where_zeros_would_not_keep_the_robot_still(changes):
    task = PICK.changed(**changes)
    assert hold_action(task, Phase(name="any", skill="s")) is None
    ecm = skill(1, 2, task=task)
    assert "phase 'two' of 'twice' needs a 'hold'" in refusal(Code.CONTRACT_MISMATCH, twice, task, ecm, 3)
    assert carried_out(twice(task, ecm, 1, hold=["last"] * 7), 3)[:, 0].tolist() == [1, 1, 101]


@pytest.mark.parametrize("hold", [[0], [True] * 7, ["first"] * 7, [float("nan")] * 7])
def test_a_bad_hold_is_refused(hold):
    data = {"name": "c", "task": "pick", "phases": [{"name": "p", "skill": "s", "hold": hold}]}
    assert "hold" in refusal(Code.BAD_CONFIG, build_composition, data, "c.yaml")


def test_an_input_takes_one_image_or_state_and_is_bounded():
    task = camera_task(size=(2048, 2048))
    assert "more than the limit" in refusal(Code.BAD_FILE, skill, 0, 1, 3, task)
    terms = {"inputs": {"both": ["robot0_eef_pos", IMAGE]}, "sizes": {"robot0_eef_pos": 3}, "action_size": 7}
    assert "must take one image" in refusal(Code.BAD_FILE, skill, 0, 1, 1, task, scripted=terms)


def test_a_programs_software_names_its_renderer_and_its_planners(monkeypatch):
    task = camera_task(size=(4, 4))
    monkeypatch.setattr(graphics, "renderer", lambda: "a painter")
    monkeypatch.setattr(ScriptedPlanner, "software", lambda _: {"script": "2"})
    found = software_of([Program(atomic(task), {"atomic": skill(0, 1, task=task)})], "native")
    assert (found["renderer"], found["script"], found["mujoco"]) == ("a painter", "2", "4.2.0")
