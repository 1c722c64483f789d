import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skill_marshal_core.tasks.features import Layout
from skill_marshal_core.tasks.predicates import compile_predicate

LAYOUT = Layout({"d": 1, "pos": 3, "goal": 3})
ROWS = np.array([[0.01, 3, 4, 0, 3, 4, 1], [0.5, 0, 0, -2, 1, 1, 1]])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("d < 0.02", [True, False]),
        ("0.1 < d <= 0.5", [False, True]),
        ("norm(pos) >= 5", [True, False]),
        ("norm(pos[0:2] - goal[:2]) < 1e-9 and not d > 0.1", [True, False]),
        ("abs(pos[2]) > 1 or d * 2 + 1 < 0", [False, True]),
        ("pos[2] < -1", [False, True]),
        ("1 / pos[0] > 100", [False, True]),
        (" d < 1\n and d > 0.1 ", [False, True]),
        ("d < 1  # near\n and d > 0.1", [False, True]),
        ("-" * 190 + "d < 0.02", [True, False]),
    ],
)
def test_it_reads_named_features(text, expected):
    assert compile_predicate(text, LAYOUT)(ROWS).tolist() == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("gaol[0] < 1", "did you mean 'goal'"),
        ("pos < 1", "has 3 values"),
        ("pos[3] < 1", "0 to 2"),
        ("norm(pos[0:2] - goal) < 1", "combines 2 values with 3"),
        ("d", "not a condition"),
        ("d == 1", "not a condition"),
        ("d < 0,5", "not a condition"),
        ("d <", "cannot read"),
        ("", "cannot read"),
        ("open('x') < 1", "cannot read"),
        ("d.real < 1", "cannot read"),
        ("d < 1" + " " * 996, "at most 1000 characters"),
        ("-" * 200 + "d < 1", "more than 200 deep"),
        ("-" * 990 + "d < 1", "cannot read"),
    ],
)
def test_anything_else_is_refused_with_its_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        compile_predicate(text, LAYOUT)


TOKENS = ["d", "pos", "[", "]", "0", "2.5", ":", "(", ")", "norm(", "abs(", "<", ">=", "-", "/", " and ", "not "]


@pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::DeprecationWarning")
@given(st.lists(st.sampled_from(TOKENS), max_size=9).map("".join) | st.text(max_size=20))
def test_what_compiles_gives_one_flag_for_each_row(text):
    try:
        predicate = compile_predicate(text + " < 1", LAYOUT)
    except ValueError as error:
        assert str(error)
    else:
        assert predicate(ROWS).shape == (2,) and predicate(ROWS).dtype == bool


def joined(*parts):
    return st.tuples(*(st.just(part) if isinstance(part, str) else part for part in parts)).map("".join)


NUMBERS = st.recursive(
    st.sampled_from(["d", "pos[0]", "goal[2]", "norm(pos[1:] - goal[:2])", "0.5", "3"]),
    lambda inner: joined(inner, st.sampled_from("+-*"), inner) | joined(st.sampled_from(["abs(", "-("]), inner, ")"),
    max_leaves=4,
)
COMPARED = joined(st.sampled_from([" < ", " <= ", " > ", " >= "]), NUMBERS)
CONDITIONS = st.recursive(
    joined(NUMBERS, COMPARED, st.just("") | COMPARED),
    lambda inner: joined(inner, st.sampled_from([" and ", " or "]), inner) | joined("not (", inner, ")"),
    max_leaves=3,
)


@given(CONDITIONS)
def test_a_predicate_means_what_python_means_by_it(text):
    functions = {"norm": lambda vector: np.sqrt((vector**2).sum())}
    expected = [bool(eval(text, functions | {"d": row[0], "pos": row[1:4], "goal": row[4:]})) for row in ROWS]
    assert compile_predicate(text, LAYOUT)(ROWS).tolist() == expected
