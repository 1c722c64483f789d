import numpy as np
import pytest

from coins import coin
from skill_marshal_core.composition.machine import Program
from skill_marshal_core.errors import Code
from skill_marshal_core.evaluation.judge import judge
from skill_marshal_core.evaluation.probes import Prober
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.fleet.monitor import assess, watch
from skill_marshal_core.fleet.monitored_writer import MonitoredWriter
from skill_marshal_core.governance.adoption import shipped_release
from skill_marshal_core.governance.changes import Pardon, Rollback
from skill_marshal_core.governance.intake import Candidate, Offer
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.records import EpisodeRecord
from skill_marshal_core.sim.engines import Engines
from support import BETTER, REACH, gentler, refusal, shipped_program


def outcomes(flags):
    return ["success" if flag else "failure" for flag in flags]


def report(writer, results):
    """Records episodes of the live release until it changes. Returns how many that took."""
    ledger, count = writer.library.ledger, 0
    release = ledger.live()
    for outcome in results:
        if ledger.live() != release:
            break
        fields = {"generation": release.generation, "release_id": release.decision_id, "outcome": outcome}
        writer.add_episode(EpisodeRecord(composition="peg_in_hole", **fields))
        count += 1
    return count


def state(here):
    return watch(here.ledger, here.library.objects, here.writer.settings).state


@pytest.mark.parametrize(
    ("old", "new", "least", "most"), [(0.9, 0.6, 0.98, 1), (0.65, 0.35, 0.98, 1), (0.6, 0.6, 0, 0.01)]
)
def test_within_300_episodes_it_catches_a_drop_of_30_points_and_spares_an_unchanged_robot(old, new, least, most):
    rng = np.random.default_rng(0)
    runs = [
        assess("c", outcomes(rng.random(300) < old), outcomes(rng.random(300) < new), Settings()) for _ in range(2000)
    ]
    assert least <= np.mean([finding.state == "harmful" for finding in runs]) <= most


def test_with_too_few_known_outcomes_it_says_that_it_is_blind():
    plenty = outcomes([1, 0] * 60)
    assert assess("c", plenty, plenty[:10], Settings()).state == "watching"
    for old, new, cause in [
        (plenty[:30] + ["unknown"] * 100, [], "30 known outcomes"),
        (plenty, ["unknown"] * 9 + ["aborted", "failure"], "only 1 of 11"),
        (plenty, plenty[1:] + plenty, "no old outcomes are left"),
    ]:
        finding = assess("c", old, new, Settings())
        assert finding.state == "blind" and cause in finding.detail


def test_it_pairs_with_the_latest_old_outcomes_and_quarantines_what_it_rolls_back(desk):
    here = desk(monitor_aborts=True)
    report(here.writer, outcomes([0] * 80 + [1] * 20))
    assert state(here) == "idle"
    here.decide(coin(0.9))
    assert report(here.writer, outcomes([0] * 30)) < 10
    assert (here.published[-1].kind, here.published[-1].actor, here.label) == ("rollback", "monitor", "first")
    assert (here.ledger.live().abort_before, state(here)) == (3, "idle")
    refusal(Code.QUARANTINED, here.open, coin(0.9))


def test_outcomes_from_before_a_rollback_still_count_as_old(desk):
    here = desk(monitor_baseline=5)
    report(here.writer, outcomes([1] * 5))
    ecm_id = here.decide(coin(0.9)).ecms[REACH].id
    here.execute(Rollback())
    here.execute(Pardon(object_id=ecm_id))
    here.decide(coin(0.9))
    assert state(here) == "watching"


def test_an_episode_is_recorded_once_and_only_in_its_own_library(desk):
    here = desk()
    episode = EpisodeRecord(generation=1, release_id=here.ledger.live().decision_id, composition="c", outcome="unknown")
    here.writer.add_episode(episode)
    here.writer.add_episode(episode)
    foreign = episode.model_copy(update={"id": "other", "release_id": "other"})
    refusal(Code.UNKNOWN_GENERATION, here.writer.add_episode, foreign)
    assert here.ledger.episodes() == [episode]


@pytest.mark.usefixtures("seeded_streams")
@pytest.mark.parametrize(("damping", "rolled_back"), [(30, True), (1, False)])
def test_an_update_that_passes_in_simulation_is_rolled_back_only_on_a_robot_where_it_fails(
    tmp_path, damping, rolled_back
):
    candidate = gentler(0.9)
    with Library(tmp_path, writable=True) as library, Engines() as engines:
        writer, first = MonitoredWriter(library, Settings(episodes=1)), shipped_release("tester")
        good = first.skills[0].model_copy(update={"content": BETTER.read_bytes()})
        writer.execute(first.model_copy(update={"skills": (good, *first.skills[1:])}))

        def on_the_robot(reach, seeds):
            program = shipped_program(reach)
            task = program.task.changed(dynamics={"joint_damping": damping})
            altered = Program(program.composition.model_copy(update={"task": task}), program.ecms)
            return engines.choose("native", task, len(seeds)).engine.run(altered, seeds).success

        before = on_the_robot(BETTER, range(150))
        report(writer, outcomes(before))
        case = writer.open_case(writer.propose(Offer([Candidate(REACH, content=candidate)])).id)
        assert writer.conclude(case, judge(case, Prober(engines, "native", None))).verdict == "accept"
        after = on_the_robot(candidate, range(150, 300))
        count = report(writer, outcomes(after))
        print(f"damping x{damping}: {before.mean():.1%} before, {after.mean():.1%} after, read {count} episodes")

        assert library.active().generation == (3 if rolled_back else 2)
        assert before.mean() - after.mean() == pytest.approx(0.3 if rolled_back else 0, abs=0.06)
