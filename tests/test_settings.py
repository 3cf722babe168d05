import warnings

import numpy as np
import pytest
from gymnasium import spaces
from toys import BOX, Clock

import rnnrl_lessons as rl
from rnnrl_lessons.agents import AGENTS
from rnnrl_lessons.recipes import RECIPES, TUNED

UNBOUNDED = spaces.Box(-np.inf, np.inf, (1,))


@pytest.mark.parametrize(
    ("algorithm", "settings", "message"),
    [
        ("pop", {}, "Did you mean 'ppo'"),
        ("ppo", {"lerning_rate": 1}, "Did you mean 'learning_rate'"),
        ("ppo", {"gamma": 1.5}, "gamma must be a number from 0 to 1, got 1.5"),
        ("ppo", {"gamma": float("nan")}, "gamma must be"),
        ("ppo", {"epochs": 2.5}, "whole number"),
        ("ppo", {"epochs": True}, "whole number"),
        ("ppo", {"anneal": "no"}, "true or false"),
        ("ppo", {"memory": "rnn"}, "'lstm' or 'gru'"),
        ("ppo", {"head_sizes": (8, 0)}, "head_sizes"),
        ("ppo", {"sequence_length": 9, "rollout_length": 8}, "longer than rollout_length"),
        ("drqn", {"burn_in": -1}, "'episode' or a whole number of at least 0"),
        ("drqn", {"sequence_length": 50, "buffer_size": 40}, "Raise it to at least"),
        ("drqn", {"buffer_size": 10**13}, "GB of memory is free. Lower buffer_size"),
        ("drqn", {"state_every": 3, "sequence_length": 8}, "must divide"),
        ("sac", {"target_entropy": -1}, "between 0 and 0.69"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(
    algorithm, settings, message, tmp_path
):
    with pytest.raises(ValueError, match=message):
        rl.train(algorithm, Clock, steps=1, out=tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("algorithm", "space", "message"),
    [
        ("drqn", BOX, "Use ppo, sac or td3"),
        ("td3", spaces.Discrete(2), "Use ppo, drqn or sac"),
        ("sac", UNBOUNDED, "or use ppo"),
        ("drqn", spaces.MultiBinary(70), "Use ppo"),
        ("ppo", spaces.Dict(a=BOX), "No algorithm"),
    ],
)
def test_an_action_space_that_does_not_fit_names_the_algorithms_that_do(algorithm, space, message):
    with pytest.raises(ValueError, match=message):
        rl.train(algorithm, lambda: Clock(action_space=space), steps=1)


@pytest.mark.parametrize(("algorithm", "env"), TUNED)
def test_tuned_settings_are_valid_and_apply_only_when_they_are_passed(algorithm, env):
    tuned, defaults = rl.tuned(algorithm, env, tau=1), AGENTS[algorithm].settings_class()
    assert tuned.pop("tau") == 1 and defaults.of(tuned) != defaults
    with warnings.catch_warnings(action="ignore"):  # it ends within its warm-up
        assert rl.train(algorithm, env, steps=1).agent.settings == defaults


@pytest.mark.parametrize(("kind", "algorithm"), [(k, a) for k in RECIPES for a in RECIPES[k]])
def test_a_recipe_is_a_fresh_dict_of_its_algorithms_settings(kind, algorithm):
    rl.recipe(kind, algorithm).clear()
    recipe = rl.recipe(kind, algorithm)
    assert recipe and recipe.items() <= vars(AGENTS[algorithm].settings_class.of(recipe)).items()
