"""`extend`, and what else makes a verdict a function of its stream alone."""

import dataclasses

import numpy as np
import pytest

from coins import CoinEngine, coin
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.evaluation.evidence import Evidence
from skill_marshal_core.evaluation.judge import judge
from skill_marshal_core.evaluation.probes import Prober
from skill_marshal_core.evaluation.rule import certified_verdict
from skill_marshal_core.evaluation.selectors import certified
from skill_marshal_core.evaluation.stream import stream_seeds
from skill_marshal_core.governance import reviews
from skill_marshal_core.governance.changes import Extend, Review
from skill_marshal_core.sim.engines import Choice
from support import REACH, refusal

EQUAL = coin(0.6, salt=1)


def extend(here, decision, pairs):
    here.execute(Extend(proposal_id=decision.proposal_id, pairs=pairs, actor="lead"))
    case = here.writer.open_case(decision.proposal_id)
    return here.writer.conclude(case, here.judge(case))


def test_extensions_rerun_no_pair_and_end_as_one_long_attempt_would(desk):
    here = desk(max_pairs=40)
    case = here.open(EQUAL)
    whole = here.judge(dataclasses.replace(case, settings=case.settings.model_copy(update={"max_pairs": 999})))
    first = here.writer.conclude(case, here.judge(case))
    assert f"skill-marshal extend {first.proposal_id} --pairs" in first.reason[:128]
    here.writer.settings = here.writer.settings.model_copy(update={"tau": 50, "alpha": 0.4})
    here.engine.asked.clear()
    second, third = extend(here, first, 10), extend(here, first, 900)

    assert [(each.kind, each.verdict) for each in (second, third)] == [
        ("extended_verdict", v) for v in ("inconclusive", "accept")
    ]
    assert len(second.evidence["comparisons"][0]["seeds"]) == 50
    assert Evidence.model_validate(third.evidence).comparisons == whole.evidence.comparisons
    assert (third.evidence["alpha"], third.evidence["attempt"], third.actor, here.generation) == (0.025, 1, "lead", 2)
    seeds, counts = np.unique(np.concatenate(here.engine.asked), return_counts=True)
    assert set(counts) == {2} and not set(seeds) & set(stream_seeds(case.proposal.stream, 0, 40))
    assert here.ledger.verdict(first.proposal_id) == third and here.ledger.verdict(first.id) == first


def test_an_extension_spends_no_attempt_and_a_cancelled_one_leaves_the_proposal_open(desk):
    here = desk(max_pairs=10)
    first = here.decide(EQUAL)
    here.execute(Extend(proposal_id=first.proposal_id, pairs=5))
    here.writer.open_case(first.proposal_id)
    here.writer.abandon(first.proposal_id, MarshalError(Code.CANCELLED, "cancelled"))
    assert len(extend(here, first, 7).evidence["comparisons"][0]["seeds"]) == 17
    assert here.ledger.facts("attempts") == {REACH: 1}


def test_it_refuses_a_dry_run_a_settled_proposal_changed_references_and_another_simulator(desk, monkeypatch):
    here = desk(max_pairs=10)
    dry, rejected, stale, other = (
        here.decide(EQUAL, dry_run=True),
        desk().decide(coin(0.1)),
        here.decide(EQUAL),
        here.decide(coin(0.61)),
    )
    assert "dry run" in refusal(Code.WRONG_STATE, extend, here, dry, 9)
    refusal(Code.NOT_FOUND, extend, here, rejected, 9)
    with monkeypatch.context() as patch:
        patch.setattr(reviews, "software", lambda _: {"mujoco": "99"})
        assert "mujoco" in refusal(Code.WRONG_STATE, extend, here, stale, 9)
    here.execute(Extend(proposal_id=stale.proposal_id, pairs=9))
    here.execute(Review(proposal_id=other.proposal_id, approve=True, actor="lead", reason="a refit"))
    kinds = [each.kind for each in here.ledger.decisions(proposal_id=stale.proposal_id)]
    assert kinds == ["verdict", "extension", "extended_verdict", "lapse"]
    assert "has changed" in refusal(Code.WRONG_STATE, extend, here, stale, 9)
    assert "it is activated" in refusal(Code.WRONG_STATE, extend, here, other, 9)


class NamedEngines(CoinEngine):
    """`auto` means whichever engine is `best` at the moment."""

    best = "stock"

    def choose(self, name, task, episodes):
        self.name = self.best if name == "auto" else name
        return Choice(self, "a test")


def test_the_ledger_keeps_an_attempt_on_its_engine_with_no_cache(desk):
    here = desk(max_pairs=10)
    here.engine, case = NamedEngines(), here.open(EQUAL)
    prober = Prober(here.engine, "auto", None)
    prober.on_engine = lambda *choice: here.writer.note_engine(case.proposal.id, *choice)
    judge(case, prober)
    here.engine.best, resumed = "native", here.writer.open_case(case.proposal.id)
    assert list(resumed.proposal.engines.values()) == ["stock"]
    first = here.writer.conclude(resumed, here.judge(resumed))
    assert [each.evidence["comparisons"][0]["engine"] for each in (first, extend(here, first, 5))] == ["stock"] * 2


class RoughEngine(CoinEngine):
    """One episode in twenty has a force of 100 N."""

    def _run(self, driver, seeds, progress, stop_early):
        return dataclasses.replace(
            super()._run(driver, seeds, progress, stop_early), peak_force=100.0 * (seeds % 20 == 0)
        )


def test_a_breach_is_in_the_evidence_and_does_not_depend_on_the_batch_size(desk, monkeypatch):
    here, verdicts = desk(max_force=50, tau=30), set()
    here.engine = RoughEngine()
    for _ in range(8):
        case, found = here.open(coin(0.9), dry_run=True), []
        for size in (1, 7, 512):
            monkeypatch.setattr(certified, "next_chunk", lambda *_, size=size: size)
            judgement = here.judge(case)
            found.append((judgement.verdict, judgement.reason, judgement.evidence.comparisons))
        assert found[0] == found[1] == found[2]
        verdict, reason, (deciding, _) = found[0]
        rough = [seed for seed in deciding.seeds if seed % 20 == 0]
        assert rough == (deciding.seeds[-1:] if verdict == "reject" else []) and all(
            str(seed) in reason for seed in rough
        )
        verdicts.add(verdict)
    assert verdicts == {"accept", "reject"}


@pytest.mark.parametrize("rate", [0.05, 0.5, 0.58, 0.9])
def test_the_benchmarks_verdict_is_the_governors(desk, rate):
    decision = desk(max_pairs=300).decide(coin(rate))
    seeds = stream_seeds(decision.evidence["stream"], 0, 300)
    old, new = (seeds * 617 % 1000 < round(1000 * each) for each in (0.6, rate))
    settings = desk(max_pairs=300).writer.settings
    assert certified_verdict([old], new, settings) == (
        decision.verdict,
        len(decision.evidence["comparisons"][0]["seeds"]),
    )
