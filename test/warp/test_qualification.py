"""The qualification of a task for `warp`. Coins stand in for the engines, except where a test says that it is real."""

import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from scipy.stats import binom

from skill_marshal_core.bench.workload import untrained, workload
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.sim.engine import Engine, simulator_fault
from skill_marshal_core.sim.episodes import Episodes
from skill_marshal_core.sim.native.engine import NativeEngine
from skill_marshal_core.sim.warp import dossier as dossiers
from skill_marshal_core.sim.warp import gpu
from skill_marshal_core.sim.warp.agreement import STANDARD, Standard, Tally
from skill_marshal_core.sim.warp.compilation import Compiler, kernel_folder
from skill_marshal_core.sim.warp.dossier import Dossier
from skill_marshal_core.sim.warp.qualification import Job, Qualifier
from skill_marshal_core.sim.warp.qualify import qualify
from skill_marshal_core.sim.warp.witness import TELLING, Biased, candidates, telling
from skill_marshal_core.tasks.experts.expert import Expert
from skill_marshal_core.tasks.spec import load_task

PICK = load_task("pick")
HALF = {"half": 0.5}


class Coins(Engine):
    """A driver is its success rate. A bias lowers that, if `sensitive`, and `shift` is this engine's error."""

    name = "coins"

    def __init__(self, shift=0.0, fault=None, sensitive=True):
        self.shift, self.fault, self.sensitive, self.asked = shift, fault, sensitive, []

    def _run(self, driver, seeds, progress, stop_early):
        self.asked.append(seeds)
        if self.fault:
            raise self.fault
        rate = driver.driver - self.sensitive * driver.spread**2 if isinstance(driver, Biased) else driver
        zeros = np.zeros(len(seeds))
        return Episodes(seeds, seeds * 617 % 1000 < 1000 * (rate + self.shift), *[zeros] * 6)

    def close(self):
        pass


@pytest.fixture
def dossier(monkeypatch, tmp_path):
    monkeypatch.setenv("SKILL_MARSHAL_CACHE", str(tmp_path / "cache"))
    return Dossier.of(PICK, "cpu")


@pytest.fixture
def started(monkeypatch):
    """The qualifying processes that were started. Each only sleeps."""
    popen, processes = subprocess.Popen, []

    def start(_, **options):
        processes.append(popen(["sleep", "60"], **options))
        return processes[-1]

    monkeypatch.setattr(subprocess, "Popen", start)
    yield processes
    for process in processes:
        process.kill()


def run(dossier, warp, drivers=HALF, native=None):
    qualify(Job(PICK, drivers, "cpu", 1, STANDARD, dossier), native or Coins(), lambda: warp)
    return dossier.standing()


def chance_of_passing(gain, loss, try_number=1):
    """Exact, for seeds that succeed only on warp with probability `gain`, and only on native with `loss`."""
    pairs, total = STANDARD.pairs, 0.0
    for gained in range(int(binom.ppf(1e-7, pairs, gain)), int(binom.isf(1e-7, pairs, gain)) + 1):
        ends = []
        for step in (-1, 1):
            inside, outside = gained, max(gained + 200 * step, -1)
            while abs(outside - inside) > 1:
                middle = (inside + outside) // 2
                tally = Tally(pairs=pairs, successes=pairs // 2, gained=gained, lost=middle)
                inside, outside = (middle, outside) if tally.judge(STANDARD, try_number)[0] else (inside, middle)
            ends.append(inside)
        below, within = binom.cdf([ends[0] - 1, ends[1]], pairs - gained, loss / (1 - gain))
        total += binom.pmf(gained, pairs, gain) * (within - below)
    return total


@pytest.mark.parametrize(("gain", "loss"), [(0, 0.03), (0.03, 0), (0.01, 0.04), (0.08, 0.05)])
def test_engines_three_points_apart_pass_no_more_often_than_the_risk(gain, loss):
    assert 0.002 < chance_of_passing(gain, loss) <= 1.1 * STANDARD.risk / 2


def test_equal_engines_pass_though_a_tenth_of_the_seeds_differ():
    assert chance_of_passing(0.05, 0.05) > 0.999


def test_all_tries_share_one_risk():
    assert sum((1 - STANDARD.confidence(number)) / 2 for number in range(1, 10_000)) <= STANDARD.risk
    borderline = Tally(pairs=4096, successes=2000, gained=0, lost=93)
    assert [borderline.judge(STANDARD, number)[0] for number in (1, 2)] == [True, False]


@pytest.mark.parametrize("successes", [0, 4096])
def test_outcomes_that_are_all_alike_show_nothing(successes):
    assert not Tally(pairs=4096, successes=successes, gained=0, lost=0).judge(STANDARD)[0]


@pytest.mark.parametrize(("shift", "passes"), [(0, True), (0.01, True), (0.028, False), (-0.028, False), (0.1, False)])
def test_the_whole_interval_must_lie_within_the_margin(dossier, shift, passes):
    passed, reason = run(dossier, Coins(shift))
    assert passed == passes
    assert reason.startswith(f"pick {'passed' if passes else 'failed'} its qualification for warp: under half, native")


def test_a_policy_that_always_succeeds_is_biased_until_it_shows_a_lenient_engine(dossier):
    passed, reason = run(dossier, Coins(0.05), {"perfect": 1.0})
    assert not passed
    assert "under perfect with a bias of 0.8" in reason


@pytest.mark.parametrize(
    ("rate", "native", "cause"),
    [
        (0.0, Coins(), "it succeeds in 0% of episodes"),
        (1.0, Coins(sensitive=False), "no bias"),
        (0.5, Coins(fault=simulator_fault(7, "it blew up")), "seed 7"),
    ],
)
def test_a_policy_that_says_nothing_neither_passes_nor_fails(dossier, started, rate, native, cause):
    warp = Coins()
    passed, reason = run(dossier, warp, {"mute": rate}, native)
    assert (passed, warp.asked, dossier.outcome()) == (False, [], None)
    assert cause in reason
    assert Qualifier("cpu", 1).standing(PICK, {"mute": rate}) == (False, reason)
    assert not started
    assert "99% confidence" in run(dossier, warp, {"mute": 0.0, **HALF}).reason


def test_an_episode_that_warp_cannot_score_is_a_failure(dossier):
    assert "failed its qualification" in run(dossier, Coins(fault=simulator_fault(7, "it blew up"))).reason


@pytest.mark.parametrize("shift", [0, 0.1])
def test_an_outcome_is_final_whatever_policy_comes(dossier, started, shift):
    standing = run(dossier, Coins(shift))
    assert Qualifier("cpu", 1).standing(PICK, {"another": 0.6}) == standing
    assert not started


def test_a_try_that_was_cut_short_counts_and_the_next_has_the_same_seeds(dossier):
    first, second = Coins(fault=MarshalError(Code.UNAVAILABLE, "the card is gone")), Coins()
    with pytest.raises(MarshalError):
        run(dossier, first)
    assert "no result yet" in dossier.standing().reason
    assert "99.67% confidence" in run(dossier, second).reason
    assert np.array_equal(first.asked, second.asked)


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(b"\xff\x00"),
        lambda path: path.write_text("[]"),
        lambda path: path.write_text(path.read_text()[:50]),
        lambda path: path.write_text(path.read_text().replace("false", "true")),
        lambda path: (path.unlink(), path.mkdir()),
    ],
)
def test_a_damaged_outcome_is_no_pass_and_still_counts_as_a_try(dossier, damage):
    run(dossier, Coins(0.1))
    damage(dossier.folder / "try-1.json")
    assert dossier.outcome() is None
    assert "99.67% confidence" in run(dossier, Coins(0.1)).reason


def test_an_outcome_holds_for_one_task_card_and_set_of_versions(dossier, monkeypatch):
    def folder(task=PICK):
        return Dossier.of(task, gpu.DEVICE).folder

    folders = [dossier.folder, folder(), folder(PICK.changed(dynamics={"joint_damping": 2}))]
    for name in ("gpu_name", "driver_version"):
        monkeypatch.setattr(gpu, name, lambda: "another")
        folders.append(folder())
    versions = dossiers.software("warp")
    monkeypatch.setattr(dossiers, "software", lambda _: {**versions, "module unused": "1"})
    assert folder() == folders[-1]
    monkeypatch.setattr(dossiers, "software", lambda _: {**versions, "mujoco-warp": "0"})
    assert len({*folders, folder()}) == 6


def test_a_name_with_slashes_stays_in_its_folder(dossier):
    own = Dossier.of(PICK.changed(name="a/../../b-c"), "cpu")
    own.begin_try()
    assert [each.task_name for each in Dossier.all("cpu")] == ["a/../../b-c"]


def test_one_process_runs_at_a_time_and_a_killed_one_is_replaced(dossier, started):
    one, other = Qualifier("cpu", 1), Qualifier("cpu", 1)
    assert all("is being qualified" in each.standing(PICK, HALF).reason for each in (one, one, other))
    assert len(started) == 1
    for count in (2, 3, 3):
        started[-1].kill()
        one._started[dossier][-1].wait(lambda: None)
        assert not one.standing(PICK, HALF).passed
        assert len(started) == count
    assert str(dossier.log) in one.standing(PICK, HALF).reason
    assert "is being qualified" in other.standing(PICK, HALF).reason


def test_a_store_that_cannot_be_written_starts_nothing_and_is_still_read(dossier, started, monkeypatch):
    def read_only(*_, **__):
        raise OSError(30, "Read-only file system")

    run(dossier, Coins())
    monkeypatch.setattr("pathlib.Path.mkdir", read_only)
    assert Qualifier("cpu", 1).standing(PICK, HALF).passed
    passed, reason = Qualifier("cpu", 1).standing(PICK.changed(horizon=9), HALF)
    assert (passed, started) == (False, [])
    assert "Read-only file system" in reason


def test_the_expert_comes_first_where_it_can_act():
    assert [type(each).__name__ for each in candidates(PICK, workload("pick")).values()] == ["Expert", "Program"]
    blind = untrained(PICK.changed(features={"cube_pos": 3}))
    assert list(candidates(blind.task, blind).values()) == [blind]
    assert candidates(blind.task, None) == {}


def test_real_skills_that_hardly_fail_are_biased_to_even_odds():
    with NativeEngine(1) as native:
        driver = telling(workload("pick"), native, np.arange(16))
        assert isinstance(driver, Biased)
        assert TELLING[0] <= native.run(driver, np.arange(100, 132)).success.mean() <= TELLING[1]


def test_real_engines_qualify_a_task_in_the_background_after_a_kill(monkeypatch, tmp_path):
    if compilation := Compiler("cpu", 2).pending(PICK):
        compilation.wait(lambda: None)
    (tmp_path / "warp").symlink_to(kernel_folder())
    (tmp_path / "scenes").symlink_to(kernel_folder().with_name("scenes"))
    monkeypatch.setenv("SKILL_MARSHAL_CACHE", str(tmp_path))
    task, standard = PICK.changed(horizon=30), Standard(pairs=8, margin=0.8, screening=16)
    dossier = Dossier.of(task, "cpu", standard)
    asker = (
        "import sys\n"
        "from skill_marshal_core.sim.warp.qualification import Qualifier, Standard, Task\n"
        "from skill_marshal_core.bench.workload import Program, workload\n"
        "task, pick = Task.model_validate_json(sys.argv[1]), workload('pick')\n"
        "program = Program(pick.composition.model_copy(update={'task': task}), pick.ecms)\n"
        f"qualifier = Qualifier('cpu', 1, {standard!r})\n"
        "qualifier.standing(task, {'pick': program})\n"
        "print([each._process.pid for started in qualifier._started.values() for each in started])"
    )

    def ask():
        return subprocess.Popen([sys.executable, "-c", asker, task.model_dump_json()], stdout=subprocess.PIPE)

    (pid,) = [pid for each in [ask(), ask()] for pid in json.loads(each.communicate()[0])]
    while dossier.is_running() and not (dossier.folder / "try-1.json").exists():
        time.sleep(0.02)
    os.kill(pid, signal.SIGKILL)
    while dossier.is_running():
        time.sleep(0.02)
    assert dossier.outcome() is None
    ask().communicate()
    passed, reason = Qualifier("cpu", 1, standard).wait(task, {"unused": Expert(task)})
    assert passed, reason + dossier.log.read_text()
    assert "under pick" in reason
    assert "99.67% confidence" in reason
