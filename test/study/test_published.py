"""The figures printed in the paper, from its authors' episodes."""

import numpy as np
import pytest

from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.study.analysis import analyze
from support import PUBLISHED, needs_published

pytestmark = needs_published

SWAPS = {
    "reach": "13.3 0.0 33.3 60.0  40.0 16.7 46.7 76.7  3.3 0.0 33.3 70.0  16.7 13.3 30.0 50.0  18.3 7.5 35.8 64.2",
    "grasp": "20.0 10.0 13.3 33.3  20.0 33.3 23.3 20.0  20.0 30.0 36.7 30.0  66.7 80.0 83.3 63.3  31.7 38.3 39.2 36.7",
    "lift": "13.3 13.3 20.0 26.7  23.3 26.7 13.3 26.7  16.7 30.0 46.7 46.7  76.7 83.3 76.7 70.0  32.5 38.3 39.2 42.5",
    "place": "20.0 23.3 33.3 16.7  30.0 23.3 13.3 30.0  33.3 20.0 43.3 30.0  66.7 80.0 53.3 56.7  37.5 36.7 35.8 33.3",
}


@pytest.fixture(scope="module")
def report():
    return analyze([PUBLISHED], Settings())


@pytest.fixture(scope="module")
def task(report):
    return report["tasks"]["peg_in_hole"]


def printed(rows):
    return "  ".join(" ".join(f"{100 * cell['rate']:.1f}" for cell in row.values()) for row in rows)


def assert_near(estimates, ends, episodes):
    """An end of a bootstrap interval moves by whole episodes, so one episode is the least sampling error."""
    found = 100 * np.ravel([each["interval"] for each in estimates])
    assert found == pytest.approx([float(end) for end in ends.split()], abs=100 / episodes + 0.1)


def test_tables_1_and_7(task):
    rows = task["atomic"].values()
    assert printed(rows) == "6.7 0.0 26.7 86.7  3.3 10.0 0.0 0.0  13.3 0.0 0.0 0.0  23.3 20.0 0.0 16.7"
    ends = "0 16.7 0 0 10 43.3 73.3 96.7  0 10 0 20 0 0 0 0  3.3 26.7 0 0 0 0 0 0  10 40 6.7 36.7 0 0 3.3 30"
    assert_near([cell for row in rows for cell in row.values()], ends, 30)
    assert [task["dominant"][key] for key in ("status", "phase", "version")] == ["dominant", "reach", "2024"]


@pytest.mark.parametrize(
    ("pair", "rates", "ends"),
    [
        (("42", "2024"), "66.2 16.2 50.0", "60.0 72.1 11.7 21.2 42.1 57.5"),
        (("123", "2024"), "75.4 28.3 47.1", "69.6 80.8 22.9 34.2 39.2 54.6"),
        (("7", "123"), "32.9 13.8 19.2", "27.1 38.8 9.6 18.3 11.7 26.7"),
        (("42", "7"), "26.7 22.5 4.2", "21.2 32.1 17.5 27.9 -3.3 11.7"),
    ],
)
def test_table_2(task, pair, rates, ends):
    (split,) = (each for each in task["subsets"]["reach"] if (each["primary"], each["alternative"]) == pair)
    assert printed([{1: split["with"], 2: split["without"], 3: {"rate": split["difference"]}}]) == rates
    assert_near([split["with"], split["without"], split], ends, 240)


@pytest.mark.parametrize(("phase", "spread"), [("reach", 56.7), ("grasp", 7.5), ("lift", 10.0), ("place", 4.2)])
def test_tables_3_and_10_to_12(task, phase, spread):
    swap = task["swaps"][phase]
    assert printed([*swap["cells"].values(), swap["columns"]]) == SWAPS[phase]
    assert round(100 * swap["spread"], 1) == spread


def test_table_8_and_the_columns_intervals(task):
    swap = task["swaps"]["reach"]
    assert swap["atomic_rank_predicts"] and swap["rank_correlation"] == 1
    assert_near(swap["columns"].values(), "11.7 25.8 3.3 12.5 27.5 45.0 55.8 72.5", 120)
    ends = """3.3 26.7 0 0 16.7 50 43.3 76.7  23.3 56.7 3.3 30 30 63.3 60 90
        0 10 0 0 16.7 50 53.3 86.7  3.3 30 3.3 26.7 13.3 46.7 33.3 66.7"""
    assert_near([cell for row in swap["cells"].values() for cell in row.values()], ends, 30)


def test_the_t_tests_and_the_variance_inflation(task):
    swaps = task["swaps"].values()
    assert [round(swap["p"], 3) for swap in swaps] == [0.385, 0.616, 0.790, 1.0]
    assert [swap["p_holm"] for swap in swaps] == [1.0] * 4
    inflation = [round(swap["variance_inflation"], 2) for swap in swaps]
    assert (min(inflation), max(inflation)) == (1.14, 2.54)


def test_table_5(report):
    selectors = report["selectors"]
    assert {name: (s["match_strict"], s["match_tolerant"], s["fallbacks"]) for name, s in selectors.items()} == {
        "naive": (21, 27, 0),
        "freeze": (27, 21, 0),
        "atomic_only": (31, 31, 0),
        "hybrid_10": (36, 38, 22),
        "hybrid_20": (39, 45, 34),
        "hybrid_30": (42, 48, 42),
        "full_reval": (42, 48, 48),
    }
    ends = "29.2 58.3  41.7 68.8  52.1 77.1  62.5 87.5  68.8 91.7  77.1 95.8  77.1 95.8"
    assert_near([each["oracles"]["strict"] for each in selectors.values()], ends, 48)


def test_atomic_only_against_full_reval(report):
    found = report["selectors"]["atomic_only"]["oracles"]["strict"]["against_full_reval"]
    p = pytest.approx(0.013, abs=0.0005)
    assert found["mcnemar"] == {"both": 28, "only_selector": 3, "only_full_reval": 14, "neither": 3, "p": p}
    # The paper prints p = 0.018, but nine clusters that all lean one way give 2 / 2^9. See docs/study.md.
    assert found["permutation"] == {"favour_full_reval": 9, "tied": 7, "favour_selector": 0, "p": 2 / 2**9}
