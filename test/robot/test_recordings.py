"""Recorded episodes: what a file holds, the disk's budget, and the two commands that read one."""

import numpy as np
import pytest

from camera_skills import WRIST, camera_file, camera_task
from command_line import run
from skill_marshal_core.composition.machine import Program
from skill_marshal_core.composition.spec import atomic, load_composition
from skill_marshal_core.ecm.format import parse_ecm
from skill_marshal_core.library.records import new_id
from skill_marshal_core.robot.episode import Ending, Episode
from skill_marshal_core.robot.recorder import Recorder
from skill_marshal_core.robot.recording import Heading, Step, read_recording
from skill_marshal_core.sim.native.world import NativeWorld
from support import BETTER, FIRST, REACH, shipped_program

IMAGE = f"{WRIST}_image"


def heading(program):
    ecms = {skill: ecm.id for skill, ecm in program.ecms.items()}
    return Heading(generation=1, release_id="x1", composition=program.composition, ecms=ecms)


def record(folder, program, observe):
    """Records an episode whose observations `observe(action)` gives, and returns the file."""
    recorder, episode, answer = Recorder(folder, 10**8), Episode(program, 7), None
    recorder.begin(heading(program))
    while not isinstance(answer, Ending):
        features, images = observe(answer)
        answer = episode.answer(features, False, images)
        recorder.add(Step(episode.steps, *episode.answered))
    recorder.end(id=new_id(), seed=7, phase=episode.phase.name, **answer._asdict())
    recorder.flush(60)
    (path,) = folder.iterdir()
    return path


@pytest.fixture(scope="module")
def peg(tmp_path_factory):
    """An episode in which the sensor of `t` is a metre off in the last phase."""
    program = shipped_program()
    world, layout, steps = NativeWorld(program.task), program.task.layout, iter(range(999))

    def observe(action):
        frame = world.reset(np.array([0])) if action is None else world.step(action[None], np.ones(1, bool))
        features = {name: values[0].copy() for name, values in layout.split(frame.features).items()}
        features["t"] += next(steps) >= 55
        return features, {}

    return record(tmp_path_factory.mktemp("episodes"), program, observe)


def test_an_episode_is_plotted_against_the_simulated_ranges(peg, tmp_path):
    code, refused = run("episode", "plot", peg)
    assert code == 2 and "--ranges" in refused["message"]
    assert run("adopt", "--shipped")[0] == 0
    code, found = run("episode", "plot", peg, "--episodes", 4, "-o", tmp_path / "page.html")
    assert (code, found["outcome"]) == (0, "failure") and found["phase"] and found["cause"]
    assert [each["step"] for each in found["excursions"] if each["feature"] == "t"] == [55]
    assert (tmp_path / "page.html").read_text().count("<svg") == 17


def test_the_skill_that_ran_repeats_its_actions_and_another_differs(peg, tmp_path):
    same, other = (
        run("episode", "compare", peg, each, "--skill", REACH, "-o", tmp_path / "a.html")[1] for each in (FIRST, BETTER)
    )
    assert [(each["phase"], each["largest"]) for each in same["differences"]] == [("reach", 0)]
    assert other["differences"][0]["largest"] > 0.1
    assert "--skill must say" in run("episode", "compare", peg, BETTER)[1]["message"]
    (tmp_path / "cut.mcap").write_bytes(peg.read_bytes()[:-100])
    assert "no whole recording" in run("episode", "compare", tmp_path / "cut.mcap", BETTER)[1]["message"]


def test_images_chunks_and_a_delay_are_replayed_to_the_bit(tmp_path):
    task, rng, shown = camera_task(size=(4, 6), horizon=9), np.random.default_rng(0), []
    (tmp_path / "skill").write_bytes(skill := camera_file(task, chunk=4, frames=2, delay=1, flip=True))

    def observe(_):
        shown.append(rng.integers(256, size=(4, 6, 3), dtype=np.uint8))
        return {"robot0_eef_pos": rng.normal(size=3)}, {IMAGE: shown[-1]}

    path = record(tmp_path / "episodes", Program(atomic(task), {"atomic": parse_ecm(skill)}), observe)
    np.testing.assert_array_equal([step.images[IMAGE] for step in read_recording(path).steps], shown)
    (found,) = run("episode", "compare", path, tmp_path / "skill", "-o", tmp_path / "a.html")[1]["differences"]
    assert (found["steps"], found["largest"]) == (9, 0)


def test_the_budget_holds_and_successes_go_first(tmp_path):
    task, budget, rng = camera_task(size=(64, 64)), 2 * 10**6, np.random.default_rng(0)
    program = Program(atomic(task), {"atomic": parse_ecm(camera_file(task))})
    (tmp_path / "notes.mcap").write_text("mine")

    def add(recorder, outcome, steps=10):
        recorder.begin(heading(program))
        for step in range(steps):
            recorder.add(Step(step, {}, {IMAGE: rng.integers(256, size=(64, 64, 3), dtype=np.uint8)}))
        recorder.end(id=(name := new_id()), outcome=outcome)
        recorder.flush(60)
        assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= budget
        return next(tmp_path.glob(f"*{name}.mcap"))

    recorder = Recorder(tmp_path, budget)
    failure, *successes = (add(recorder, outcome) for outcome in ["failure"] + ["success"] * 16)
    assert failure.exists() and successes[-1].exists() and not successes[0].exists()
    restarted = Recorder(tmp_path, budget)
    longest = read_recording(add(restarted, "aborted", 200))
    assert longest.ending["cut_short"] and 30 < len(longest.steps) < 45
    for _ in range(14):
        add(restarted, "failure")
    assert not failure.exists() and not list(tmp_path.glob("*success*")) and (tmp_path / "notes.mcap").exists()


def test_a_folder_that_cannot_be_written_is_said_once(tmp_path, caplog):
    (tmp_path / "file").touch()
    recorder = Recorder(tmp_path / "file" / "episodes", 10**6)
    for _ in range(2):
        recorder.begin(heading(shipped_program()))
        recorder.end(id=new_id(), outcome="success")
    recorder.flush(60)
    assert caplog.text.count("episodes are not recorded") == 1


def test_a_budget_that_is_not_much_more_than_a_chunk_still_holds(tmp_path):
    recorder, rng = Recorder(tmp_path, 100_000), np.random.default_rng(0)
    for number in range(3):
        recorder.begin(Heading(generation=1, release_id="r", composition=load_composition("pick"), ecms={}))
        for step in range(30):
            recorder.add(Step(step, {"f": rng.normal(size=600)}, {}))
        recorder.end(id=f"x{number}", outcome="failure")
        recorder.flush(5)
        assert 0 < sum(path.stat().st_size for path in tmp_path.iterdir()) <= 100_000
