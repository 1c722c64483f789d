"""The selectors on real rollouts of the shipped networks."""

import pytest

from skill_marshal_core.composition.spec import atomic
from skill_marshal_core.evaluation.judge import judge
from skill_marshal_core.evaluation.probes import Prober
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.fleet.monitored_writer import MonitoredWriter
from skill_marshal_core.governance.adoption import shipped_release
from skill_marshal_core.governance.attempts import dry_run_case
from skill_marshal_core.governance.changes import Adopt
from skill_marshal_core.governance.intake import Candidate, Offer
from skill_marshal_core.library.library import Library
from skill_marshal_core.sim.engines import Engines
from skill_marshal_core.tasks.spec import load_task
from support import BETTER, FIRST, OTHER_SIDE, REACH, WORSE, overflowing, shipped_program

pytestmark = pytest.mark.usefixtures("seeded_streams")


@pytest.fixture(scope="module")
def engines():
    with Engines(workers=2) as engines:
        yield engines


@pytest.fixture
def library(tmp_path):
    with Library(tmp_path, writable=True) as library:
        MonitoredWriter(library, Settings()).execute(shipped_release("tester"))
        yield library


@pytest.fixture
def check(library, engines, tmp_path_factory):
    def run(file, **settings):
        candidate = Candidate(REACH, content=file if isinstance(file, bytes) else file.read_bytes())
        case = dry_run_case(library, Settings(**settings), Offer([candidate]))
        return judge(case, Prober(engines, "native", tmp_path_factory.getbasetemp() / "probes"))

    return run


def test_the_shipped_skills_are_as_good_and_as_bad_as_they_claim(engines):
    programs = map(shipped_program, (WORSE, FIRST, BETTER))
    worse, first, better = (engines.choose("native", p.task, 100).engine.run(p, range(100)).successes for p in programs)
    assert 30 <= first <= 70 and worse <= first - 25 and better >= first + 25


@pytest.mark.parametrize("selector", ["atomic_only", "hybrid", "full_reval", "certified"])
def test_worse_is_rejected_and_better_accepted(check, selector):
    assert [check(file, selector=selector).verdict for file in (WORSE, BETTER)] == ["reject", "accept"]


def test_a_candidate_that_is_better_alone_but_breaks_the_hand_over_fools_only_hybrid(check):
    assert check(OTHER_SIDE, selector="hybrid").verdict == "accept"
    judgement = check(OTHER_SIDE, atomic_first=30)
    together, alone = judgement.evidence.comparisons
    assert judgement.verdict == "reject"
    assert alone.difference > 0.5 and together.difference < -0.25
    # It does hand over. The skills after it then fail.
    assert together.candidate.reached["grasp"] > 0.8 * len(together.seeds) and together.candidate.successes == 0


def test_a_candidate_that_helps_one_composition_and_harms_another_is_rejected(check, library):
    solo = atomic(load_task("peg_in_hole"), REACH).model_copy(update={"name": "solo"})
    MonitoredWriter(library, Settings()).execute(Adopt(compositions=(solo,)))
    judgement = check(OTHER_SIDE)
    verdicts = {each.subject: each.verdict for each in judgement.evidence.comparisons if each.probe == "composition"}
    assert (judgement.verdict, verdicts) == ("reject", {"peg_in_hole": "reject", "solo": "accept"})
    assert judgement.evidence.comparisons[0].confidence == pytest.approx(1 - 0.025 - 0.025 / 2)


@pytest.mark.parametrize(
    ("limit", "what"),
    [({"max_force": 20}, "contact force"), ({"max_speed": 0.1}, "speed"), ({"max_duration": 1}, "duration")],
)
def test_a_better_candidate_that_breaks_a_limit_is_rejected(check, limit, what):
    judgement = check(BETTER, **limit)
    assert judgement.verdict == "reject" and what in judgement.reason and "on seed" in judgement.reason


def test_limits_that_hold_change_nothing(check):
    assert check(BETTER, max_force=2000, max_speed=2, max_duration=7).verdict == "accept"


@pytest.mark.parametrize("selector", ["hybrid", "full_reval", "certified"])
def test_a_policy_that_gives_nan_is_rejected_for_that(check, selector):
    judgement = check(overflowing(), selector=selector, tau=99)
    assert judgement.verdict == "reject" and "NaN" in judgement.reason


def test_the_papers_composition_runs_500_steps_with_the_shipped_skills(engines):
    program = shipped_program(BETTER, "peg_in_hole_paper")
    episodes = engines.choose("native", program.task, 2).engine.run(program, [10_000, 10_001])
    assert (episodes.steps.tolist(), episodes.phase.tolist()) == ([500, 500], [7, 7])
