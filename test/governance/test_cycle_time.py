"""The limit on how much slower a candidate may be, and the betting test behind it."""

from dataclasses import replace

import numpy as np
import pytest

from coins import CoinEngine, Desk, coin
from skill_marshal_core.bench.guarantee import SLOWDOWN_CASES, slowdown_verdicts
from skill_marshal_core.evaluation.evidence import Evidence
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.fleet.monitored_writer import MonitoredWriter
from skill_marshal_core.stats.sequential import MeanTest


class TimedEngine(CoinEngine):
    """An episode takes 60 steps, and as many more as its coin's salt."""

    def _run(self, driver, seeds, progress, stop_early):
        episodes = super()._run(driver, seeds, progress, stop_early)
        salts = [int(ecm.layers[0][1][0]) for ecm in driver.ecms.values() if "rate" in ecm.contract.provenance]
        return replace(episodes, steps=episodes.steps * (60 + sum(salts)))


@pytest.fixture
def desk(tmp_path):
    desks = []

    def make(**settings):
        desks.append(Desk(tmp_path, **settings))
        desks[0].engine = TimedEngine()
        return desks[0]

    yield make
    desks[0].library.close()


def test_every_verdict_reports_the_change_and_with_no_limit_a_slow_candidate_passes(desk):
    decision = desk().decide(coin(0.9, salt=30))
    comparison = Evidence.model_validate(decision.evidence).comparisons[0]
    duration = comparison.duration
    assert decision.activated and "it takes +1.50 s (+50.0%" in decision.reason
    assert (duration.pairs, duration.reference) == (comparison.reference.successes, 3)
    assert duration.interval[0] < duration.change == pytest.approx(1.5) and duration.interval[1] > 1.5


def test_a_slowdown_past_the_limit_is_rejected_against_the_incumbent_and_the_anchor(desk):
    here = desk(max_slowdown=20)
    rejected = here.decide(coin(0.9, salt=30))
    assert rejected.verdict == "reject" and "a slowdown beyond the limit of 20%" in rejected.reason
    assert here.decide(coin(0.6, salt=8)).activated
    creeping = here.decide(coin(0.6, salt=18))
    assert creeping.verdict == "reject" and "against the anchor's" in creeping.reason


def test_with_no_pair_of_successes_it_cannot_be_shown(desk):
    decision = desk(rate=0, max_slowdown=20, max_pairs=50).decide(coin(0.9))
    assert decision.verdict == "inconclusive" and "no seed had two successes" in decision.reason


def test_a_waiting_accept_lapses_once_the_limit_is_set(desk):
    here = desk(approval="always")
    waiting = here.decide(coin(0.9, salt=30))
    MonitoredWriter(here.library, Settings(approval="always", max_slowdown=5)).record_settings(
        "tester", here.writer.settings
    )
    assert "max_slowdown" in here.ledger.decisions(1, waiting.proposal_id)[0].reason


def test_real_values_are_read_as_the_product_of_the_bets_says():
    values, stakes = np.random.default_rng(0).uniform(-0.5, 0.8, 300), ((np.arange(40) + 0.5) / 40) ** 2
    wealth = np.cumprod(1 + np.outer(values / 0.5, stakes), axis=0).mean(axis=1)
    test = MeanTest(-0.5, 0.0, 0.01, 0.01)
    assert test.read(values) == ("accept", np.argmax(wealth >= 100) + 1)
    low, high = test.interval(values)
    assert 0 < low < 0.15 < high < 0.3


@pytest.mark.parametrize("case", SLOWDOWN_CASES)
def test_at_the_limits_edge_it_errs_at_most_alpha_of_the_time(case):
    verdicts = slowdown_verdicts(case, 1.0, 120)
    assert max(verdicts.count("accept"), verdicts.count("reject")) <= 0.05 * 120 + 4
