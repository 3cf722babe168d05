import numpy as np
import pytest
from gymnasium import spaces

from rnnrl_lessons.agents import PPO
from rnnrl_lessons.envs.spaces import Actions, Observations
from rnnrl_lessons.inputs import Inputs, Moments, RewardScale


def test_moments_match_numpy():
    data, moments = np.random.default_rng(0).normal(1e4, 3, (50, 2)), Moments(2)
    for batch in np.split(data, [1, 2, 20]):
        moments.update(batch)
    np.testing.assert_allclose(moments.mean, data.mean(0))
    np.testing.assert_allclose(moments.variance, data.var(0))


def test_a_first_step_has_no_last_action_or_reward():
    observations = Observations(spaces.Box(-9, 9, (1,)))
    inputs = Inputs(observations, Actions(spaces.Discrete(2)), False, True, True)
    rewards, starts = np.array([5, 1 - np.e]), np.array([True, False])
    built = inputs(np.array([[7.0], [8.0]]), np.array([0, 0]), rewards, starts)
    np.testing.assert_allclose(built, [[7, 0, 0, 0], [8, 1, 0, -1]])


def test_only_box_entries_are_standardised():
    observations = Observations(spaces.Tuple([spaces.Box(-99, 99, (2,)), spaces.Discrete(2)]))
    inputs = Inputs(observations, Actions(spaces.Discrete(2)), True, False, False)
    packed = np.stack([observations.pack(([x, 3], 1)) for x in (10, 30)])
    inputs.update(packed)
    built = inputs(packed, np.zeros(2), np.zeros(2), np.ones(2, bool))
    np.testing.assert_allclose(built, [[-1, 0, 0, 1], [1, 0, 0, 1]], atol=1e-6)


def test_reward_scale_restarts_returns_and_allows_for_rare_prizes():
    scale = RewardScale(gamma=0.5)
    assert scale.divisor == 1
    for start in (True, False, True):
        scale.update(np.array([2.0]), np.array([start]))
    assert scale.divisor == pytest.approx(np.std([2, 3, 2]))
    scale.update(np.r_[100.0, np.zeros(999)], np.ones(1000, bool))
    assert scale.divisor == 10


def normalised(seen, shown, dtype, critic=False):
    """What the networks are given for the readings `shown`, after training on `seen`."""
    space = spaces.Dict(coin=spaces.Discrete(1), x=spaces.Box(-(2**50), 2**50, (1,), dtype))
    more = {"critic_info": "x", "critic_info_size": 1} if critic else {}
    agent = PPO(space, spaces.Discrete(2), memory="none", **more)

    def packed(values):
        steps = [{"x": np.array([x], dtype), "coin": 0} for x in values]
        return np.stack([agent.packer.pack(step, step) for step in steps])

    for batch in np.array_split(packed(seen), 3):
        agent.inputs.update(batch)
    return agent.inputs(packed(shown), None, None, None)[:, -1].tolist()


@pytest.mark.parametrize("critic", [False, True])
@pytest.mark.parametrize(
    ("middle", "gap", "dtype"),
    [(0, 1, "f4"), (0, 1e-9, "f4"), (0, 1e-30, "f4"), (5.4e6, 0.1, "f8"), (2**40, 1, "i8")],
)
def test_two_readings_become_minus_one_and_one_at_any_scale(middle, gap, dtype, critic):
    pair = [middle - gap, middle + gap]
    assert normalised(5 * pair, pair, dtype, critic) == pytest.approx([-1, 1], abs=1e-5)


@pytest.mark.parametrize("critic", [False, True])
@pytest.mark.parametrize(
    ("constant", "moved"), [(0, 0.01), (0.1, 0.01), (0.7, 0.01), (500, 0.01 / 500)]
)
def test_a_constant_that_moves_a_little_is_not_magnified(constant, moved, critic):
    shown = normalised([constant] * 9, [constant, constant + 0.01], "f8", critic)
    assert shown == pytest.approx([0, moved])
