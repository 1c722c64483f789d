import numpy as np
import scipy.stats

from skill_marshal_core.composition.spec import load_composition
from skill_marshal_core.tasks.noise import EpisodeNoise

TASK = load_composition("peg_in_hole_paper").task


def observed(seeds, step):
    zeros = np.zeros((len(seeds), TASK.layout.width))
    return EpisodeNoise(TASK, np.array(seeds), zeros).observe(zeros, step)


def test_observation_noise_is_gaussian_and_independent():
    now, then = observed(range(200), 0), observed(range(200), 1)
    assert scipy.stats.kstest(now.ravel() / 0.01, "norm").pvalue > 0.01
    for one, other in [(now, then), (now[1:], now[:-1]), (now[:, 1:], now[:, :-1])]:
        assert abs(np.corrcoef(one.ravel(), other.ravel())[0, 1]) < 0.02


def test_it_depends_on_the_whole_seed_and_not_on_the_batch():
    assert np.array_equal(observed([5, 9], 3)[1], observed([9], 3)[0])
    assert not np.array_equal(observed([9 + 2**40], 3), observed([9], 3))


def test_one_action_in_twenty_is_dropped_whole():
    ones = np.ones((400, 12))
    noise = EpisodeNoise(TASK, np.arange(400), ones)
    delivered = np.array([noise.deliver(ones, step).sum(axis=1) for step in range(100)])
    assert set(delivered.ravel()) == {0, 12}
    assert abs((delivered == 0).mean() - 0.05) < 0.004
