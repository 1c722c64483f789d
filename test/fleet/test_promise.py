"""The promise of `docs/method.md`, on coins, through the test that the governor uses."""

import pytest

from skill_marshal_core.bench.trials import FIRST_TRIAL, dropping, simulate, steady, unequal

RUNS = 300


@pytest.mark.parametrize("loss", ["none", "at random", "flattering"])
def test_an_update_at_the_tolerances_edge_is_promoted_at_most_its_share_of_alpha(loss):
    assert simulate(unequal(-FIRST_TRIAL.tau / 100), loss, RUNS).promoted <= FIRST_TRIAL.promote_alpha


@pytest.mark.parametrize("loss", ["none", "at random", "unflattering"])
def test_an_innocent_update_is_seldom_stopped_when_the_cell_drops_30_points(loss):
    assert simulate(dropping(0), loss, RUNS).stopped <= 0.05


def test_a_fall_from_90_to_60_is_stopped_within_a_median_of_70_episodes_on_the_update():
    found = simulate(steady(0.9, 0.6), "none", RUNS)
    assert found.stopped > 0.95 and found.pairs_to_stop <= 70
