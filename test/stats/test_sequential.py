import math

import numpy as np
import pytest

from skill_marshal_core import compare
from skill_marshal_core.stats.sequential import paired_test


def by_hand(differences, tolerance, alpha):
    """The test, one pair and one bet at a time."""
    stakes = [((i + 0.5) / 40) ** 2 for i in range(40)]
    up, down = [1.0] * 40, [1.0] * 40
    for count, x in enumerate(differences, 1):
        up = [w * (1 + b * (x + tolerance) / (1 - tolerance)) for w, b in zip(up, stakes, strict=True)]
        down = [w * (1 - b * (x + tolerance) / (1 + tolerance)) for w, b in zip(down, stakes, strict=True)]
        if max(sum(up), sum(down)) / 40 >= 1 / alpha:
            return "accept" if sum(up) > sum(down) else "reject", count
    return "inconclusive", len(differences)


@pytest.mark.parametrize(("old", "new"), [(0.3, 0.7), (0.7, 0.3), (0.6, 0.65), (0.6, 0.55), (1, 1), (0.8, 0.7)])
def test_it_stops_at_the_first_pair_that_settles_it(old, new):
    a, b = np.random.default_rng(0).random((2, 900)) < [[old], [new]]
    result = compare(a, b)
    assert (result.verdict, result.pairs_used) == by_hand(b.astype(int) - a, 0.05, 0.05)


def test_what_follows_the_stop_is_never_read():
    result = compare([0] * 20 + [1] * 999, [1] * 20 + [0] * 999)
    assert (result.verdict, result.difference) == ("accept", 1.0) and result.pairs_used < 20


def test_the_interval_agrees_with_the_verdict():
    assert compare([0, 1] * 50, [1] * 100).interval[0] >= -0.05 - 1e-6
    assert compare([1] * 100, [0, 1] * 50).interval[1] <= -0.05 + 1e-6


def test_the_interval_covers_the_truth_at_the_stopping_time():
    rng = np.random.default_rng(1)
    intervals = [compare(*(rng.random((2, 400)) < [[0.4], [0.6]])).interval for _ in range(300)]
    assert np.mean([low <= 0.2 <= high for low, high in intervals]) >= 0.9


def test_the_estimate_of_further_pairs_is_what_it_then_takes():
    old, new = [1, 0, 1, 0] * 2000, [0, 1, 1, 0] * 2000
    early = compare(old[:200], new[:200])
    assert (early.verdict, early.pairs_used) == ("inconclusive", 200)
    assert math.isclose(200 + early.more_pairs, compare(old, new).pairs_used, rel_tol=0.1)


def test_no_budget_is_in_sight_at_the_very_edge():
    assert paired_test(0.05, 0.05, 0.05).more_needed(np.array([-1] + [0] * 19)) is None


def test_no_pairs_are_inconclusive():
    assert (compare([], []).verdict, compare([], []).pairs_used) == ("inconclusive", 0)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([1], [1, 0]), "come in pairs"),
        (([2], [1]), "0 or 1"),
        (([1], [float("nan")]), "0 or 1"),
        (([1], ["1"]), "0 or 1"),
        (([1], [1], 5), "fraction"),
        (([1], [1], 0.05, 0), "alpha"),
    ],
)
def test_bad_arguments_are_refused(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        compare(*arguments)
