import numpy as np
import pytest

from skill_marshal_core.tasks.features import Layout
from skill_marshal_core.tasks.predicates import compile_predicate
from skill_marshal_core.training.shaping import compile_shortfall

LAYOUT = Layout({"a": 1, "b": 1})


@pytest.mark.parametrize(
    ("goal", "missed_by"),
    [
        ("a < 1", 2),
        ("a > 1", 0),
        ("a < 1 and b >= 9", 6),
        ("a < 1 or b >= 9", 2),
        ("not (a > 1 or b < 9)", 6),
        ("not (a > 1 and b < 9)", 2),
        ("4 < a < b - 3", 2),
        ("not 1 < a < 4", 1),
    ],
)
def test_the_shortfall_is_the_distance_to_the_goal_and_zero_exactly_where_it_holds(goal, missed_by):
    shortfall, rows = compile_shortfall(goal, LAYOUT), np.random.default_rng(0).uniform(-10, 20, (500, 2))
    assert shortfall(np.array([[3.0, 5.0]])).tolist() == [missed_by]
    assert np.array_equal(shortfall(rows) == 0, compile_predicate(goal, LAYOUT)(rows))
