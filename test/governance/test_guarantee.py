"""The promise of `certified`, in seeded simulation."""

import pytest

from skill_marshal_core.bench import guarantee
from skill_marshal_core.evaluation.selectors.certified import attempt_alpha
from support import PUBLISHED, needs_published


@pytest.mark.parametrize("shared", guarantee.SHARED_LUCK)
@pytest.mark.parametrize("rate", guarantee.RATES)
def test_at_the_tolerances_edge_false_accepts_are_at_most_alpha(rate, shared):
    assert guarantee.false_accepts(rate, shared, runs=300) <= 0.05


def test_all_attempts_together_spend_less_than_alpha():
    assert [attempt_alpha(0.06, k) for k in (1, 2, 3)] == pytest.approx([0.03, 0.01, 0.005])
    assert sum(attempt_alpha(0.05, k) for k in range(1, 10_000)) < 0.05


def test_twenty_retries_at_the_edge_win_at_most_alpha_of_the_time():
    assert guarantee.lucky_retries(0.6, shared=0.5, runs=150) <= 0.05


def test_twenty_small_losses_do_not_add_up():
    assert guarantee.ratchets(0.9, shared=0.9, runs=100) <= 0.05


@needs_published
def test_on_the_papers_48_updates():
    score = guarantee.score(guarantee.published_updates(PUBLISHED), runs=100)
    assert score.updates == 48
    assert score.right >= 0.88
    assert score.inconclusive <= 0.12
    assert score.harmful_accepted <= 0.01
    assert score.median_pairs <= 192
