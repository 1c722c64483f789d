"""The fixed-sample interval for paired outcomes."""

import numpy as np
import pytest
from scipy import optimize, stats

from skill_marshal_core.stats.intervals import paired_interval


@pytest.mark.parametrize(("gained", "lost", "pairs"), [(3, 9, 200), (7, 0, 30), (0, 4, 10), (20, 20, 50)])
def test_its_ends_are_where_the_score_test_rejects(gained, lost, pairs):
    """The oracle finds the likeliest rates numerically."""
    for end in paired_interval(gained, lost, pairs):

        def cost(losing, end=end):
            shares = [losing + end, losing, 1 - 2 * losing - end]
            return -stats.multinomial.logpmf([gained, lost, pairs - gained - lost], pairs, shares)

        bounds = max(0, -end), (1 - end) / 2
        losing = optimize.minimize_scalar(cost, bounds=bounds, options={"xatol": 1e-12}).x
        score = abs(gained - lost - pairs * end) / np.sqrt(pairs * (2 * losing + end - end**2))
        assert score == pytest.approx(stats.norm.ppf(0.995), abs=1e-4)


def test_with_no_differing_pair_it_is_as_wide_as_wilsons_for_no_event():
    wilson = stats.binomtest(0, 200).proportion_ci(0.99, "wilson").high
    assert paired_interval(0, 0, 200) == pytest.approx((-wilson, wilson))


def test_it_stays_within_what_is_possible():
    assert paired_interval(5, 0, 5)[1] == 1
    assert paired_interval(0, 5, 5)[0] == -1


@pytest.mark.parametrize(("gaining", "losing"), [(0.005, 0.005), (0.03, 0.0), (0.02, 0.05), (0.1, 0.1)])
def test_it_covers_the_truth(gaining, losing):
    covered = 0.0
    for gained in range(45):
        for lost in range(45):
            low, high = paired_interval(gained, lost, 200)
            if low <= gaining - losing <= high:
                chances = [gaining, losing, 1 - gaining - losing]
                covered += stats.multinomial.pmf([gained, lost, 200 - gained - lost], 200, chances)
    assert covered > 0.985


@pytest.mark.parametrize("arguments", [(0, 0, 0), (-1, 0, 5), (3, 3, 5), (0, 0, 5, 1.0)])
def test_impossible_counts_are_refused(arguments):
    with pytest.raises(ValueError, match="no interval"):
        paired_interval(*arguments)
