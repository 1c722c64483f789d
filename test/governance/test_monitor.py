import numpy as np
import pytest

from coins import coin
from skill_marshal_core.api.status import read_status
from skill_marshal_core.composition.machine import Program
from skill_marshal_core.composition.spec import load_composition
from skill_marshal_core.errors import Code
from skill_marshal_core.evaluation.judge import judge
from skill_marshal_core.evaluation.probes import Prober
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.fleet import monitor
from skill_marshal_core.fleet.monitor import assess, watch
from skill_marshal_core.fleet.monitored_writer import MonitoredWriter
from skill_marshal_core.governance.adoption import shipped_release
from skill_marshal_core.governance.changes import Adopt, Pardon, Review, Rollback
from skill_marshal_core.governance.intake import Candidate, Offer
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.records import EpisodeRecord
from skill_marshal_core.library.timeline import runs
from skill_marshal_core.sim.engines import Engines
from support import BETTER, REACH, gentler, refusal, shipped_program


def outcomes(flags):
    return ["success" if flag else "failure" for flag in flags]


def report(writer, results, composition="peg_in_hole"):
    """Records episodes of the live release until it changes. Returns how many that took."""
    ledger, count = writer.library.ledger, 0
    release = ledger.live()
    for outcome in results:
        if ledger.live() != release:
            break
        fields = {"generation": release.generation, "release_id": release.decision_id, "outcome": outcome}
        writer.add_episode(EpisodeRecord(composition=composition, **fields))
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


def monitored(here):
    return {each.composition: each.state for each in read_status(here.library, here.writer.settings).monitored}


def test_several_updates_are_watched_at_once_and_only_the_harmful_one_is_undone(desk):
    here = desk(selector="naive", monitor_baseline=5)
    for name in ("peg_in_hole", "stack"):
        report(here.writer, outcomes([1] * 20), name)
    here.decide(coin(0.9))
    here.decide(coin(0.9, "stack/reach"))
    here.execute(Adopt(compositions=(load_composition("pick").model_copy(update={"name": "again"}),)))
    assert monitored(here) == {"peg_in_hole": "watching", "stack": "watching"}
    assert report(here.writer, outcomes([0] * 20)) < 10
    live = here.ledger.live()
    assert (here.label, live.ecms["stack/reach"].label, "again" in live.compositions) == ("first", "90%", True)
    assert monitored(here) == {"stack": "watching"}


def test_where_undoing_one_update_needs_a_person_it_returns_to_the_release_before_it(desk):
    here, peg = desk(selector="naive", approval="always"), load_composition("peg_in_hole")
    here.execute(Adopt(compositions=(peg.model_copy(update={"name": "solo", "phases": peg.phases[:1]}),)))
    report(here.writer, outcomes([1] * 20), "solo")
    for skill in (REACH, "peg_in_hole/lift"):
        here.execute(Review(proposal_id=here.decide(coin(0.9, skill)).proposal_id, approve=True, actor="lead"))
    report(here.writer, outcomes([0] * 20), "solo")
    assert here.ledger.live().ecms == here.ledger.release(2).ecms


def test_clear_is_final(desk):
    here = desk(selector="naive")
    report(here.writer, outcomes([0] * 20))
    here.decide(coin(0.9))
    report(here.writer, outcomes([1] * 10))
    assert state(here) == "clear"
    old = {"generation": 1, "release_id": here.ledger.release(1).decision_id, "composition": "peg_in_hole"}
    for _ in range(60):
        here.writer.add_episode(EpisodeRecord(outcome="success", **old))
    assert (report(here.writer, outcomes([0] * 50)), state(here)) == (50, "clear")


def test_a_rollback_that_is_refused_shows_as_harmful_and_is_tried_again(desk):
    here = desk(selector="naive")
    report(here.writer, outcomes([1] * 20))
    here.decide(coin(0.9))
    (here.library.objects.folder / here.ledger.release(1).ecms[REACH].id).unlink()
    assert (report(here.writer, outcomes([0] * 15)), state(here)) == (15, "harmful")
    here.library.objects.put(coin(0.6).content)
    assert (report(here.writer, outcomes([0] * 5)), here.label) == (1, "first")


def test_the_work_of_a_status_and_of_an_episode_does_not_grow_with_the_past(desk, monkeypatch):
    """It counts the instructions that SQLite runs."""

    def work(episodes):
        here, steps = desk(selector="naive", tau=0), []
        for turn in range(2):
            if turn:
                here.decide(coin(0.9))
            live = here.ledger.live()
            fields = {"generation": live.generation, "release_id": live.decision_id, "composition": "peg_in_hole"}
            with here.ledger.transaction():
                for _ in range(episodes):
                    here.ledger.add_episode(EpisodeRecord(outcome="success", **fields))
        here.ledger._db.set_progress_handler(lambda: steps.append(1), 10)
        report(here.writer, ["success"])
        assert read_status(here.library, here.writer.settings).monitor == "blind"
        assert runs(here.ledger, 5)[-1].episodes == {"success": episodes + 1}
        return len(steps)

    monkeypatch.setattr(monitor, "WINDOW", 50)
    assert work(2000) == work(200)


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
