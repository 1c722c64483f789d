"""What is run before anyone asks, and after the verdict."""

import dataclasses
import json
import logging
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import numpy as np
import pytest

from coins import CoinEngine, coin
from command_line import run
from skill_marshal_core.api import idle_work
from skill_marshal_core.api.connection import LocalLink
from skill_marshal_core.api.governor import Governor
from skill_marshal_core.api.status import read_status
from skill_marshal_core.composition.spec import load_composition
from skill_marshal_core.errors import Code
from skill_marshal_core.evaluation import precompute
from skill_marshal_core.evaluation.evidence import Evidence
from skill_marshal_core.evaluation.judge import judge
from skill_marshal_core.evaluation.precompute import Pools, most_used
from skill_marshal_core.evaluation.probes import Prober
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.evaluation.stream import stream_seeds
from skill_marshal_core.evaluation.worker import WorkerDiedError
from skill_marshal_core.governance import late_atomic
from skill_marshal_core.governance.changes import Adopt, Extend, Pause, Review, Rollback
from skill_marshal_core.governance.intake import Candidate, Offer
from skill_marshal_core.governance.saved_settings import read_settings, write_settings
from skill_marshal_core.library.records import EpisodeRecord
from skill_marshal_core.library.storage import StorageError
from skill_marshal_core.sim.snapshots import Snapshots
from small import adopt_pair, constant
from support import REACH, eventually, refusal


def fill(here, pools, target=100):
    while growth := pools.next_growth(Settings(precompute=target)):
        pools.grow(growth, growth.job(Prober(here.engine, "auto", None)))


def open_claiming(here, pools, candidate, **fields):
    proposal = here.writer.propose(Offer([candidate], **fields))
    return pools.claiming(lambda claim: here.writer.open_case(proposal.id, claim))


def finish_atomic(here):
    (proposal_id,) = late_atomic.in_line(here.ledger)
    job, _ = late_atomic.job_for(here.library, proposal_id)
    here.writer.complete_atomic(proposal_id, job(Prober(here.engine, "auto", None)))
    return late_atomic.completed(here.ledger, proposal_id)


@pytest.mark.parametrize("rate", [0.05, 0.4, 0.56, 0.6, 0.7, 0.95])
def test_at_most_a_quarter_more_pairs_are_run_than_decide(desk, rate):
    here = desk(max_pairs=1000)
    for salt in range(1, 4):
        found = Evidence.model_validate(here.decide(coin(rate, salt=salt), dry_run=True).evidence)
        deciding, atomic = (len(each.seeds) for each in found.comparisons)
        assert atomic == 2 and deciding <= found.steps / 2 - atomic <= 1.25 * deciding


def test_progress_gives_the_scores_of_the_pairs_so_far(desk):
    here, seen = desk(), []
    prober = Prober(here.engine, "auto", None)
    prober.on_interim = seen.append
    deciding = judge(here.open(coin(0.6, salt=1)), prober).evidence.comparisons[0]
    assert len(seen) > 3 and [each.pairs for each in seen] == sorted({each.pairs for each in seen})
    for each in seen:
        assert each.candidate == each.reference == deciding.candidate.outcomes[: each.pairs].count("1")
        assert each.interval[0] < -0.05 < each.interval[1]
        assert each.pairs + each.more_pairs == pytest.approx(len(deciding.seeds), rel=0.06)


def test_a_pool_changes_only_the_cost_and_is_used_up_by_one_dry_run(desk):
    here = desk()
    here.execute(Adopt(compositions=(load_composition("peg_in_hole_paper"),)))
    here.decide(coin(0.62))
    pools = Pools(here.library)
    fill(here, pools)
    assert set(pools.counts().values()) == {100} and len(pools.counts()) == 7
    case = open_claiming(here, pools, coin(0.61), dry_run=True)
    assert [name for name, count in pools.counts().items() if not count] == ["peg_in_hole", "peg_in_hole_paper"]

    ready, plain = here.judge(case).evidence, here.judge(dataclasses.replace(case, pools={})).evidence
    assert ready.comparisons == plain.comparisons and plain.steps - ready.steps == pytest.approx(4 * 100, abs=50)
    streams = {"peg_in_hole": ready.stream, **ready.streams}
    assert streams == {name: pool.stream for name, pool in case.pools.items()} and len(set(streams.values())) == 2
    for each in ready.comparisons[:-1]:
        assert each.seeds == stream_seeds(streams[each.subject], 0, len(each.seeds)).tolist()
    assert here.writer.open_case(case.proposal.id).proposal.streams == ready.streams
    fill(here, pools)
    assert pools.claim("peg_in_hole").stream not in streams.values()


def test_a_pool_outlasts_only_the_releases_that_leave_its_references_alone(desk):
    here = desk()
    pools = Pools(here.library)
    fill(here, pools, 8)
    for change in (lambda: here.decide(coin(0.9)), lambda: here.execute(Rollback())):
        change()
        assert pools.counts() == {**dict.fromkeys(pools.counts(), 8), "peg_in_hole": 0}
        fill(here, pools, 8)


def test_a_slice_that_fails_or_comes_late_leaves_no_gap_and_draws_no_new_stream(desk):
    here = desk()
    pools = Pools(here.library)
    failing = pools.next_growth(Settings(precompute=8))
    pools.grow(failing, None)
    late = pools.next_growth(Settings(precompute=8))
    assert late.name != failing.name and pools.claim(failing.name).stream == failing.pool.stream
    pools.claim(late.name)
    pools.grow(late, late.job(Prober(here.engine, "auto", None)))
    assert not any(pools.counts().values())


def test_the_most_used_composition_comes_first_and_memory_is_bounded(desk, monkeypatch):
    here = desk()
    here.decide(coin(0.1, "stack/lift"))
    for number, name in enumerate(["place", "pick", "pick"]):
        here.ledger.add_episode(
            EpisodeRecord(id=str(number), generation=1, release_id="", composition=name, outcome="success")
        )
    assert most_used(here.library)[:4] == ["pick", "place", "stack", "peg_in_hole"]
    assert Pools(here.library).next_growth(Settings(precompute=8)).name == "pick"
    monkeypatch.setattr(precompute, "MAX_BYTES", 0)
    assert Pools(here.library).next_growth(Settings(precompute=8)) is None


def test_the_atomic_probe_is_finished_after_the_verdict_with_no_further_decision(desk, tmp_path):
    here = desk(atomic_first=3, episodes=9)
    verdict = here.decide(coin(0.9), reason="\x1b[2J")
    (first,) = [each for each in Evidence.model_validate(verdict.evidence).comparisons if each.probe == "atomic"]

    def page():
        assert run("explain", "-o", tmp_path / "page.html", "--library", here.library.folder)[0] == 0
        return (tmp_path / "page.html").read_text()

    assert "the first 3 of 9 pairs" in page() and "\\x1b[2J" in page()
    (whole,) = finish_atomic(here).comparisons
    assert "finished after the verdict" in page() and f"{whole.candidate.successes} of 9<" in page()
    assert (len(first.seeds), whole.seeds[:3], len(whole.seeds)) == (3, first.seeds, 9)
    assert here.ledger.decisions()[-1] == verdict and late_atomic.in_line(here.ledger) == []


@pytest.mark.parametrize(("settings", "pairs"), [({"episodes": 1}, 1), ({"selector": "atomic_only"}, 30)])
def test_a_whole_atomic_probe_leaves_nothing_to_finish(desk, settings, pairs):
    here = desk(**settings)
    assert len(here.decide(coin(0.9)).evidence["comparisons"][-1]["seeds"]) == pairs
    assert late_atomic.in_line(here.ledger) == []


class LateNan(CoinEngine):
    def _run(self, driver, seeds, progress, stop_early):
        episodes = super()._run(driver, seeds, progress, stop_early)
        return dataclasses.replace(episodes, broken=(seeds == 10_007) & np.bool_(len(driver.ecms) == 1))


@pytest.mark.parametrize("waits", ["for approval", "for the pause", "not"])
def test_a_late_nan_is_a_warning_and_keeps_a_waiting_update_from_going_live(desk, waits):
    here = desk(approval="always" if waits == "for approval" else "never")
    here.engine = LateNan()
    here.execute(Pause(paused=waits == "for the pause"))
    verdict = here.decide(coin(0.9))
    finish_atomic(here)
    (warning,) = read_status(here.library, here.writer.settings).warnings
    assert f"NaN actions in {REACH}, first on seed 10007" in warning
    if waits == "for approval":
        approval = Review(proposal_id=verdict.proposal_id, approve=True, actor="lead")
        assert warning in refusal(Code.BAD_WEIGHTS, here.execute, approval)
        here.execute(approval.model_copy(update={"approve": False}))
    here.execute(Pause(paused=False))
    assert here.generation == (2 if waits == "not" else 1)
    assert bool(read_status(here.library, here.writer.settings).warnings) == (waits == "not")


def test_a_governor_precomputes_in_memory_alone_and_a_proposal_pays_only_for_its_phase(tmp_path):
    adopt_pair(folder := tmp_path / "library")
    published = []
    with closing(Governor(folder, Settings(precompute=70, episodes=5), published.append)) as governor:
        eventually(lambda: governor.status().precomputed == {"pair": 70})
        on_disk = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
        proposal = governor.propose(Offer([Candidate("two", content=constant(0.1))], dry_run=True))
        verdict = eventually(lambda: next((each for each in published if each.proposal_id == proposal.id), None))
        found = Evidence.model_validate(verdict.evidence)
        pairs, alone = len(found.comparisons[0].seeds), 2 * load_composition("peg_in_hole").task.horizon
        assert 2 * pairs <= found.steps - alone <= 2.5 * pairs
        assert (
            found.stream.encode() not in on_disk and json.dumps(found.comparisons[0].seeds[0]).encode() not in on_disk
        )
        whole = eventually(lambda: late_atomic.completed(governor.library.ledger, proposal.id))
        assert len(whole.comparisons[0].seeds) == 5
        eventually(lambda: governor.status().precomputed == {"pair": 70})
        assert read_status(governor.library, Settings()).precomputed == {}


def test_a_claim_inside_a_transaction_does_not_wait_for_a_count_that_waits_for_the_ledger(desk):
    here = desk()
    pools = Pools(here.library)
    with ThreadPoolExecutor(2) as threads, here.ledger.transaction():
        counting = threads.submit(pools.counts)
        wait([counting], timeout=0.2)
        assert threads.submit(pools.claim, "pick").result(timeout=60) is None
    assert counting.result()["pick"] == 0


@pytest.mark.parametrize("again", ["extended", "proposed"])
def test_a_file_that_gave_nan_late_is_rejected_from_then_on(desk, again):
    here = desk(max_pairs=5)
    here.engine = LateNan()
    first = here.decide(coin(0.9))
    finish_atomic(here)
    if again == "extended":
        here.execute(Extend(proposal_id=first.proposal_id, pairs=500))
        case = here.writer.open_case(first.proposal_id)
    else:
        case = here.writer.open_case(here.writer.propose(Offer([coin(0.9)]), {"max_pairs": 500}).id)
    verdict = here.writer.conclude(case, here.judge(case))
    assert (first.verdict, verdict.verdict, here.generation) == ("inconclusive", "reject", 1)
    assert "first on seed 10007" in verdict.reason


def test_a_pool_that_holds_both_arms_is_read_only_to_max_pairs(desk):
    here = desk()
    here.decide(coin(0.6, salt=1))
    pools = Pools(here.library)
    fill(here, pools, 200)
    proposal = here.writer.propose(Offer([coin(0.6)]), {"max_pairs": 20})
    case = pools.claiming(lambda claim: here.writer.open_case(proposal.id, claim))
    ready, plain = here.judge(case), here.judge(dataclasses.replace(case, pools={}))
    assert ready.verdict == "inconclusive" and ready.evidence.comparisons == plain.evidence.comparisons


def test_episodes_that_other_software_ran_are_run_again_on_the_same_stream(desk, monkeypatch):
    here = desk()
    pools = Pools(here.library)
    fill(here, pools, 8)
    monkeypatch.setattr(precompute, "software_of", lambda *_: {"module mine": "edited"})
    growth = pools.next_growth(Settings(precompute=16))
    pools.grow(growth, growth.job(Prober(here.engine, "auto", None)))
    assert (growth.name, pools.counts()[growth.name]) == ("peg_in_hole", 0)
    fill(here, pools, 16)
    case = open_claiming(here, pools, coin(0.9))
    assert case.proposal.stream == growth.pool.stream and case.pools["peg_in_hole"].episodes == 16
    assert here.judge(case).evidence.steps == here.judge(dataclasses.replace(case, pools={})).evidence.steps


def test_an_engine_that_cannot_go_on_from_a_snapshot_counts_the_whole_episode(desk):
    here = desk()
    prober, start = Prober(here.engine, "auto", None), Snapshots({"seeds": np.arange(3), "steps": np.ones(3, int)})
    episodes, _ = prober.simulate(here.engine, here.open(coin(0.9)).matchups[-1].candidate, start, ())
    assert prober.simulated == episodes.steps.sum() == 3


def test_an_older_release_can_read_the_saved_and_the_pulled_settings(desk):
    folder = desk().library.folder
    write_settings(folder, Settings(tau=3))
    for shown in (json.loads((folder / "settings.json").read_text()), LocalLink(folder).snapshot().settings):
        assert shown["tau"] == 3 and not shown.keys() & {"atomic_first", "precompute"}
    write_settings(folder, Settings(atomic_first=7))
    assert read_settings(folder).atomic_first == 7


def work_idly(here, monkeypatch, engine, pauses=1):
    """Does idle work in this process until it has paused so often, and returns the lengths of the pauses."""
    stopping, lengths = threading.Event(), []

    class InProcess:
        def __init__(self, settings, cache, log):
            engine.log = log

        def run(self, job, settings, stop):
            return job(Prober(engine, "auto", None))

        def close(self):
            pass

    def pause(seconds):
        lengths.append(seconds)
        if len(lengths) == pauses:
            stopping.set()

    monkeypatch.setattr(idle_work, "Worker", InProcess)
    monkeypatch.setattr(stopping, "wait", pause)
    idle = idle_work.IdleWork(here.writer, Pools(here.library), stopping)
    idle.start()
    idle.join()
    return lengths


def test_no_seed_of_a_pool_is_logged(desk, monkeypatch, caplog):
    class Talkative(CoinEngine):
        def _run(self, driver, seeds, progress, stop_early):
            self.log(logging.WARNING, f"episodes blew up, the first with seed {seeds[0]}")
            return super()._run(driver, seeds, progress, stop_early)

    work_idly(desk(precompute=1), monkeypatch, engine := Talkative())
    secrets = [str(seeds[0]) for seeds in engine.asked if seeds[0] >= 2**52]
    assert secrets and "with seed (secret)" in caplog.text and not any(seed in caplog.text for seed in secrets)


def test_a_worker_that_dies_does_not_lose_the_atomic_probe(desk, monkeypatch):
    class DiesOnce(LateNan):
        def choose(self, *_):
            self.choose = super().choose
            raise WorkerDiedError

    here = desk(precompute=0)
    verdict = here.decide(coin(0.9))
    work_idly(here, monkeypatch, DiesOnce())
    assert late_atomic.completed(here.ledger, verdict.proposal_id).gave_nan


def test_on_a_full_disk_the_atomic_probe_is_tried_ever_more_seldom(desk, monkeypatch):
    def full(*_):
        raise StorageError("the disk is full")

    here = desk(precompute=0)
    verdict = here.decide(coin(0.9))
    monkeypatch.setattr(late_atomic, "store", full)
    assert work_idly(here, monkeypatch, here.engine, pauses=6) == [2, 8, 32, 128, 300, 300]
    assert late_atomic.in_line(here.ledger) == [verdict.proposal_id]
