import importlib
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from toys import Clock

from rnnrl_lessons.figures.replay import greedy_film, history


@pytest.fixture
def drqn(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "notebooks" / "programs")
    torch.manual_seed(0)
    return importlib.import_module("drqn")


def collector_of(drqn, lengths):
    envs = drqn.make_envs(gym.envs.registration.EnvSpec("Clock", lambda: Clock(lengths)))
    return drqn.Collector(envs, drqn.new_agent(envs), seed=0)


def test_the_history_holds_the_episodes_that_were_played(drqn):
    collector, buffer, ends = collector_of(drqn, (2, 5)), drqn.ReplayBuffer(20), []
    for row in range(1, 21):
        buffer.add(collector.step(noise=1))
        if row < 20:  # an episode counts once its final row is stored
            ends += [row * drqn.N_ENVS] * int((~collector.acted).sum())
    assert history(buffer) == {"step": ends, "return": collector.returns[: len(ends)]}
    buffer.add(collector.step(noise=1))
    with pytest.raises(ValueError, match="Raise BUFFER_ROWS"):
        history(buffer)


@pytest.mark.parametrize(
    ("steps", "times", "caption"),
    [(9, [0, 2, 4, 5], "return 15 in 5 steps"), (3, [0, 2, 3], "return 6 in 3 steps")],
)
def test_a_film_ends_with_its_episode_or_its_steps(drqn, steps, times, caption):
    def draw(pen, observation):
        pen.point((observation[0], 0), "black")

    frames = greedy_film(collector_of(drqn, (5,)), draw, steps, every=2)
    assert [np.argmin(picture[0, :, 0]) for picture, _ in frames] == times
    assert [words for _, words in frames] == [""] * (len(times) - 1) + [caption]
