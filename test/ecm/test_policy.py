import numpy as np
import pytest
import torch

from skill_marshal_core.ecm.format import parse_ecm
from skill_marshal_core.policies.policy import Policy
from support import BETTER, edited, overflowing

FEATURES = np.random.default_rng(0).normal(0, 0.3, (40, 20))
COLUMNS = np.arange(17)[::-1] + 3


def act(ecm, features, rows=None):
    actions = np.full((len(features), 12), 7.0)
    Policy(ecm, COLUMNS).act(features, np.ones(len(features), bool) if rows is None else rows, actions)
    return actions


@pytest.mark.parametrize("activation", ["relu", "tanh", "elu"])
@pytest.mark.parametrize("output", ["tanh", "linear"])
def test_it_computes_what_torch_does(activation, output):
    ecm = parse_ecm(edited(BETTER, activation=activation, output=output))
    x = torch.tensor((FEATURES[:, COLUMNS] - ecm.input_mean) / ecm.input_std)
    for number, (weight, bias) in enumerate(ecm.layers):
        x = getattr(torch.nn.functional, activation)(x) if number else x
        x = x @ torch.tensor(weight).double().T + torch.tensor(bias)
    np.testing.assert_allclose(act(ecm, FEATURES), x.tanh() if output == "tanh" else x.clamp(-1, 1), atol=2e-5)


def test_a_row_has_the_same_bits_alone_and_in_a_batch():
    ecm = parse_ecm(BETTER.read_bytes())
    assert np.array_equal(act(ecm, FEATURES), np.concatenate([act(ecm, row[None]) for row in FEATURES]))


def test_it_leaves_the_other_rows_alone():
    rows = np.arange(40) % 2 == 0
    actions = act(parse_ecm(BETTER.read_bytes()), FEATURES, rows)
    assert (actions[~rows] == 7).all() and (abs(actions[rows]) <= 1).all()


def test_an_overflow_is_nan_and_not_a_saturated_action():
    assert np.isnan(act(parse_ecm(overflowing()), FEATURES)).all()
