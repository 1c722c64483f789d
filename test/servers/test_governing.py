"""A server's skill through `probe`, `check` and `propose`, and the rules that its pin adds."""

import threading

import numpy as np
import pytest

from coins import Desk, coin
from command_line import run
from policy_server import network
from skill_marshal_core.api.checking import check
from skill_marshal_core.api.probing import probe
from skill_marshal_core.composition.machine import Program
from skill_marshal_core.composition.spec import atomic
from skill_marshal_core.ecm.format import load_ecm
from skill_marshal_core.ecm.save_ecm import encode
from skill_marshal_core.ecm.server import SAMPLES
from skill_marshal_core.errors import Code
from skill_marshal_core.evaluation import worker
from skill_marshal_core.evaluation.precompute import Pools
from skill_marshal_core.evaluation.probes import Prober
from skill_marshal_core.evaluation.selectors import SELECTORS
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.governance import late_atomic
from skill_marshal_core.governance.changes import Extend, Pause, Review, Rollback
from skill_marshal_core.governance.intake import Candidate
from skill_marshal_core.policies.server.planner import ServerPlanner
from skill_marshal_core.sim import cluster
from skill_marshal_core.sim.film import record
from skill_marshal_core.tasks.spec import load_task
from support import BETTER, REACH, WORSE, refusal, shipped_program

SEEDS = np.arange(3)


@pytest.fixture
def desk(tmp_path):
    desks = []
    yield lambda **settings: desks.append(Desk(tmp_path / "desk", **settings)) or desks[0]
    desks[0].library.close()


def sampling():
    usual, rng = network(), np.random.default_rng(0)
    return lambda observation: {"actions": usual(observation)["actions"] + rng.normal(0, 0.02, 12)}


def offered(server, tmp_path):
    return Candidate(REACH, content=server.imported(tmp_path / "skill").read_bytes())


def approve(here, decision):
    return here.execute(Review(proposal_id=decision.proposal_id, approve=True, actor="someone"))


def test_a_probe_of_a_server_equals_one_of_its_network_and_faults_are_errors(serve, tmp_path, monkeypatch):
    server = serve()
    skill, usual, release = server.imported(tmp_path / "skill"), server.infer, threading.Event()
    (task := tmp_path / "task.yaml").write_text("{base: peg_in_hole, horizon: 30, success: any}")
    terms = {"episodes": 4, "library": tmp_path, "workers": 1, "engine": "native"}
    monkeypatch.setenv("SKILL_MARSHAL_POLICY_TIMEOUT", "3")
    for fault, cause in [
        (network(WORSE), "has changed since"),
        (lambda _: {"actions": np.zeros((1, 3))}, "shape (1, 3)"),
        (lambda _: release.wait(), "no answer within"),
    ]:
        server.after(SAMPLES + 10, fault)
        assert cause in refusal(Code.PROBE_FAILED, probe, task, atomic=skill, **terms)
        server.infer = usual
    release.set()
    assert not list(tmp_path.glob("probes/*"))

    served, local = (probe(task, atomic=each, **terms) for each in (skill, BETTER))
    assert (served.outcomes, served.steps, served.cached) == (local.outcomes, local.steps, False)
    assert served.peak_speed == pytest.approx(local.peak_speed, rel=1e-3)
    assert probe(task, atomic=skill, **terms).cached
    server.infer = network(WORSE)
    assert "has changed since" in refusal(Code.PROBE_FAILED, probe, task, atomic=skill, **terms)

    spoilt = len(server.seen) + SAMPLES + 3
    server.infer = lambda seen: {"actions": np.full(12, np.nan)} if len(server.seen) == spoilt else usual(seen)
    monkeypatch.setenv("SKILL_MARSHAL_POLICY_CONNECTIONS", "1")
    assert "NaN" in refusal(Code.BAD_WEIGHTS, probe, task, atomic=skill, first_seed=0, **terms)


def test_a_server_is_checked_and_proposed_and_its_death_is_no_verdict(serve, tmp_path):
    server = serve()
    skill = server.imported(tmp_path / "skill")
    assert run("adopt", "--shipped")[0] == 0
    terms = {"workers": 1, "selector": "full_reval", "episodes": 3}
    flags = [part for name, value in terms.items() for part in ("--set", f"{name}={value}")]
    checked = check(skill, REACH, cache=False, **terms)
    assert checked.verdict == "accept" and "unpinned" not in checked.reason
    assert any(server.address in name for name in checked.evidence["software"])

    dying = serve()
    other = dying.imported(tmp_path / "other")
    dying.after(SAMPLES + 20, dying.die)
    code, failed = run("propose", other, "--skill", REACH, *flags)
    assert (code, failed["verdict"], failed["activated"]) == (4, "error", False) and dying.address in failed["reason"]
    code, accepted = run("propose", skill, "--skill", REACH, *flags)
    assert (code, accepted["verdict"], accepted["activated"]) == (0, "accept", True)


@pytest.mark.parametrize("selector", [name for name in SELECTORS if name != "freeze"])
def test_an_unpinned_skill_waits_for_a_person_under_every_selector(serve, desk, tmp_path, selector):
    here = desk(selector=selector, approval="never")
    decision = here.decide(offered(serve(sampling()), tmp_path))
    assert (decision.verdict, here.generation) == ("accept", 1) and f"{REACH} is unpinned" in decision.reason
    assert here.ledger.proposal(decision.proposal_id).state == "awaiting_approval"


def test_an_unpinned_skill_is_never_cached_and_check_says_what_it_is(serve, desk, tmp_path):
    here, skill = desk(), serve(sampling()).imported(tmp_path / "skill")
    Prober(here.engine, "auto", tmp_path / "probes").run(here.engine, shipped_program(skill), SEEDS)
    assert len(here.engine.asked) == 1 and not (tmp_path / "probes").exists()
    assert f"{REACH} is unpinned" in check(skill, REACH, here.library.folder, selector="naive").reason


@pytest.mark.parametrize("selector", ["naive", "certified"])
def test_a_file_that_only_claims_to_be_pinned_does_not_go_live(serve, desk, tmp_path, selector):
    here, server = desk(selector=selector), serve(sampling())
    header = load_ecm(server.imported(tmp_path / "skill")).contract.model_dump(mode="json", exclude_none=True)
    header["server"]["answers"] = [server.infer(each)["actions"].ravel().tolist() for each in server.seen[:SAMPLES]]
    assert "has changed since" in refusal(Code.PROBE_FAILED, here.decide, Candidate(REACH, content=encode(header, {})))
    assert here.generation == 1


def test_a_waiting_accept_is_verified_as_it_goes_live_and_a_rollback_does_not_wait(serve, desk, tmp_path):
    here, server = desk(approval="always"), serve()
    approve(here, here.decide(coin(1, "pick/reach")))
    waiting, usual, rolled = here.decide(offered(server, tmp_path)), server.infer, []
    server.infer = network(WORSE)
    assert "cannot go live: the policy server" in refusal(Code.PROBE_FAILED, approve, here, waiting)

    def roll_back_first(observation):
        server.infer = usual
        rolled.append(here.execute(Rollback(actor="someone")))
        return usual(observation)

    server.infer = roll_back_first
    assert approve(here, waiting).activated and [each.generation for each in rolled] == [3] and here.generation == 4


def test_a_held_accept_lapses_if_its_server_changes_during_the_pause(serve, desk, tmp_path):
    here, server = desk(), serve()
    here.execute(Pause(paused=True))
    held = here.decide(offered(server, tmp_path))
    server.infer = network(WORSE)
    here.execute(Pause(paused=False))
    (last,) = here.ledger.decisions(1, held.proposal_id)
    assert (last.kind, here.generation) == ("lapse", 1) and "has changed since" in last.reason


def test_an_attempt_is_not_resumed_or_extended_on_other_weights_or_software(serve, desk, tmp_path, monkeypatch):
    here, server = desk(rate=1, max_pairs=10), serve()
    case, usual = here.open(offered(server, tmp_path)), server.infer
    judgement = here.judge(case, tmp_path / "probes")
    server.infer = network(WORSE)
    assert "has changed since" in refusal(Code.PROBE_FAILED, here.judge, case, tmp_path / "probes")

    assert here.writer.conclude(case, judgement).verdict == "inconclusive"
    here.execute(Extend(proposal_id=case.proposal.id, pairs=10))
    case = here.writer.open_case(case.proposal.id)
    assert "has changed since" in refusal(Code.PROBE_FAILED, here.judge, case)
    server.infer, (name,) = usual, [name for name in judgement.evidence.software if server.address in name]
    assert len(here.judge(case).evidence.comparisons[0].seeds) == 20
    monkeypatch.setattr(ServerPlanner, "software", lambda _: {name: "newer"})
    assert "which is now newer" in refusal(Code.WRONG_STATE, here.judge, case)


def test_an_idle_governor_leaves_a_server_alone(serve, desk, tmp_path):
    here, server = desk(), serve()
    accepted = here.decide(offered(server, tmp_path))
    assert accepted.activated and late_atomic.in_line(here.ledger) == [accepted.proposal_id]
    pools, prober, before = Pools(here.library), Prober(here.engine, "auto", None), len(server.connections)
    here.engine.asked.clear()
    assert late_atomic.job_for(here.library, accepted.proposal_id)[0](prober) is None
    worker._warm_up(shipped_program(tmp_path / "skill"), 1, prober)
    assert here.engine.asked == []
    while growth := pools.next_growth(Settings(precompute=4)):
        pools.grow(growth, growth.job(prober))
    assert (pools.counts()["peg_in_hole"], pools.counts()["pick"], len(server.connections)) == (0, 4, before)


def test_a_cluster_worker_checks_the_server_and_the_software_that_it_reaches(serve, tmp_path, monkeypatch):
    server = serve()
    task, ecm = load_task("peg_in_hole").changed(horizon=4), load_ecm(server.imported(tmp_path / "skill"))
    program, usual = Program(atomic(task), {"atomic": ecm}), server.infer
    monkeypatch.setattr(ServerPlanner, "software", lambda _: {"torch": "2.9"})
    expected = cluster._versions("native", program)

    def batch():
        return cluster._run_batch("native", expected, program, True, SEEDS[:1])

    assert batch().steps.tolist() == [4]
    for answers in (0, SAMPLES + 2):
        server.after(answers, network(WORSE))
        assert "has changed since" in batch().message
        server.infer = usual
    monkeypatch.setattr(ServerPlanner, "software", lambda _: {"torch": "2.8"})
    assert batch().message == "a cluster worker has another version of torch"


def test_a_replay_never_shows_other_weights(serve, tmp_path):
    server = serve()
    task, ecm = load_task("peg_in_hole").changed(horizon=4), load_ecm(server.imported(tmp_path / "skill"))
    server.infer = network(WORSE)
    assert "has changed since" in refusal(
        Code.PROBE_FAILED, record, Program(atomic(task), {"atomic": ecm}), 0, "native"
    )
