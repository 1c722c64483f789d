"""The paper's selectors, against its own episodes and its Table 5."""

import csv
import itertools
from collections import defaultdict

import numpy as np
import pytest

from coins import coin
from skill_marshal_core.evaluation.matchups import Case
from skill_marshal_core.evaluation.selectors.fixed_sample import clears_margin, within_tolerance
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.sim.episodes import Episodes
from support import PUBLISHED, needs_published


def test_counts_are_compared_exactly():
    assert clears_margin(26, 29, 30, 10) and not clears_margin(26, 28, 30, 10)
    assert within_tolerance(20, 19, 20, 5) and not within_tolerance(20, 18, 30, 5)
    assert within_tolerance(1000, 993, 1000, 0.7)


def test_the_defaults_are_the_papers(desk):
    here = desk(selector="full_reval")
    evidence = here.decide(coin(0.9)).evidence
    assert evidence["comparisons"][0]["seeds"] == list(range(10_000, 10_030))
    assert (evidence["settings"]["tau"], evidence["settings"]["margin"]) == (5, 10)


@needs_published
@pytest.mark.parametrize(
    ("selector", "margin", "matches", "fallbacks"),
    [
        ("naive", 10, 21, 0),
        ("freeze", 10, 27, 0),
        ("atomic_only", 10, 31, 0),
        ("hybrid", 10, 36, 22),
        ("hybrid", 20, 39, 34),
        ("hybrid", 30, 42, 42),
        ("full_reval", 10, 42, 48),
    ],
)
def test_they_reproduce_table_5_from_the_authors_episodes(desk, selector, margin, matches, fallbacks):
    cells = defaultdict(list)
    with PUBLISHED.open() as stream:
        for row in csv.DictReader(stream):
            cells[row["experiment"], row["phases"], row["primary"], row["alternative"]].append(row["success"] == "1")
    here = desk()
    opened = here.open(coin(0.9), selector=selector)
    case = Case(opened.proposal, Settings(margin=margin), opened.matchups)
    programs = [program for matchup in case.matchups for program in (matchup.reference, matchup.candidate)]

    def play_back(driver, seeds, progress, stop_early):
        zeros = np.zeros(30, int)
        return Episodes(seeds, np.array(recorded[programs.index(driver)]), zeros, zeros, zeros, zeros, zeros, zeros > 0)

    here.engine._run = play_back
    right = probed = 0
    for phase in ("reach", "grasp", "lift", "place"):
        for old, new in itertools.permutations(("42", "7", "123", "2024"), 2):
            recorded = [cells["atomic", phase, each, each] for each in (old, new)]
            recorded += [cells["paired", phase, old, each] for each in (old, new)]
            judgement = here.judge(case)
            right += (judgement.verdict == "accept") == (sum(recorded[3]) > sum(recorded[2]))
            probed += any(each.probe == "composition" for each in judgement.evidence.comparisons)
    assert (right, probed) == (matches, fallbacks)
