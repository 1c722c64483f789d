import json
import re

import numpy as np
import pytest
import scipy.stats

from command_line import printed
from skill_marshal_core.report.frontier import frontier
from skill_marshal_core.stats.significance import holm, sign_flip_p


@pytest.mark.parametrize(
    ("counts", "status"),
    [((30, 29), "saturated"), ((0, 1), "all_failing"), ((20, 18), "no_clear_lead"), ((10, 25), "dominant")],
)
def test_an_ecm_is_dominant_only_with_a_clear_lead(analyzed, table, counts, status):
    report = analyzed(table({"reach": dict(zip("ab", counts, strict=True))}, episodes=30))
    dominant = report["tasks"]["toy"]["dominant"]
    assert (dominant["status"], dominant["version"]) == (status, "b" if status == "dominant" else None)
    assert status != "dominant" or dominant["effect"]["difference"] == pytest.approx(0.5)
    json.dumps(report, allow_nan=False)


def test_across_tasks_the_reward_oracle_stands_in_where_all_fail(analyzed, table):
    rewards = {"a": 10, "b": 13, "c": 40}
    failing = table({"reach": dict.fromkeys("abc", 0)}, task="hard", reward=lambda version, _: rewards[version])
    report = analyzed(table({"reach": {"a": 2, "b": 9}}) + failing[1:])
    hard, both = report["tasks"]["hard"]["selectors"], report["selectors"]
    # From b to a loses 3 units of reward: within the selectors' tolerance, and no gain to the oracle.
    assert [hard[name]["match_reward"] for name in ("naive", "full_reval", "hybrid_10")] == [3, 5, 5]
    assert [hard[name]["oracles"]["reward"]["fallbacks"] for name in ("hybrid_10", "hybrid_30")] == [2, 4]
    assert [both["full_reval"][f"match_{oracle}"] for oracle in ("strict", "tolerant", "mixed")] == [2, 8, 7]


def test_resampling_keeps_the_pairs_and_agrees_with_the_binomial(analyzed, table):
    report = analyzed(table({"reach": {"a": 60, "b": 50}}, episodes=100), draws=400)
    resampled = report["resampled"]
    scores = resampled["selectors"]
    assert (resampled["updates"], resampled["harmful"]) == (2, 1)
    # Only the ten seeds that b loses can differ, and 30 draws pass if they hit at most one of them.
    assert scores["full_reval"]["harmful_accepted"] == pytest.approx(scipy.stats.binom.cdf(1, 30, 0.1), abs=0.06)
    assert scores["full_reval"]["harmless_rejected"] == 0
    assert [scores[name]["episodes"] for name in ("naive", "atomic_only", "full_reval")] == [0, 60, 60]
    assert 60 < scores["hybrid_10"]["episodes"] < scores["hybrid_30"]["episodes"] <= 120
    certified = scores["certified"]
    assert certified["harmful_accepted"] <= 0.025 and certified["right"] > 0.95 and certified["episodes"] > 120


def test_the_sign_flip_test_agrees_with_scipy():
    totals = [3, -1, 2, 0, 1, 2, -2, 1]
    expected = scipy.stats.permutation_test([totals], np.sum, permutation_type="samples", n_resamples=np.inf).pvalue
    assert sign_flip_p(totals) == pytest.approx(expected)
    assert sign_flip_p([0, 0]) == sign_flip_p([1, -1]) == 1


def test_holm_steps_down():
    assert holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])


def test_the_frontier_drops_what_is_beaten_on_both_counts():
    points = {"a": (0, 40), "b": (0, 60), "c": (50, 55), "d": (80, 90), "e": (100, 90)}
    assert frontier(points) == [(0, 60), (80, 90)]


def test_the_page_stands_alone_and_its_labels_stay_text(table, tmp_path):
    alone = {"<i>reach": {"<script>x</script>": 2, "[/b]$^$": 9, "items": 4}}
    lines = table(alone, task="<b>one") + table({"reach": {"a": 0, "b": 0}})[1:]
    (tmp_path / "in.csv").write_text("\n".join(lines))
    flags = "--resample", "--draws", 2, "--html", tmp_path / "out.html"
    code, shown = printed("study", "analyze", tmp_path / "in.csv", *flags)
    assert code == 0 and "[/b]$^$" in shown
    page = (tmp_path / "out.html").read_text()
    assert "&lt;script&gt;x" in page and not re.search(r"<(script|i|b|link|img)\b|(src|href)=\"[^#]", page)
    assert "Across tasks" in page and page.count("<svg") == 13
