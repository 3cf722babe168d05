"""The auxiliary loss that guesses the next observation."""

import gymnasium as gym
import numpy as np
import pytest
import torch

import rnnrl_lessons as rl
from rnnrl_lessons.agents.predicting import prediction_error
from rnnrl_lessons.buffers.batch import Batch


def test_only_steps_that_follow_within_an_episode_are_guessed():
    observations = torch.tensor([1.0, 2, 50, 4, torch.nan, 70])
    inputs = torch.stack([observations, torch.full((6,), 99.0)], -1)[:, None]  # with a last action
    starts, mask = torch.tensor([[1, 0, 1, 0, 0, 0], [1, 1, 1, 1, 0, 0]]).bool()[..., None]
    predictor = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.ones_(predictor.weight)
    features = torch.tensor([5.0, 6, 3, 7, 8, 9])[:, None, None]
    error = prediction_error(predictor, features, Batch(inputs, starts, mask[:5], {}, inputs))
    error.backward()
    assert error.item() == ((5 - 2) ** 2 + (3 - 4) ** 2) / 2
    assert predictor.weight.grad.isfinite().all()


class Turning(gym.Env):
    """A point that goes round a circle. It never pays, so only guessing can teach anything."""

    observation_space, action_space = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.angle = self.np_random.uniform(0, 7)
        return self.step(0)[0], {}

    def step(self, action):
        self.angle += np.pi / 2  # so an observation alone says nothing of the next
        return np.float32([np.sin(self.angle)]), 0.0, False, False, {}


@pytest.mark.parametrize("algorithm", ["ppo", "drqn"])
def test_it_teaches_the_memory(algorithm, tmp_path):
    def error(memory):
        often = {"rollout_length": 8} if algorithm == "ppo" else {"warmup": 100}
        settings = {"prediction_weight": 1, "memory": memory, "learning_rate": 0.01, **often}
        rl.train(algorithm, Turning, 2500, out=tmp_path / memory, progress=False, **settings)
        agent = rl.load(tmp_path / memory)
        inputs = torch.zeros(12, 1, agent.inputs.size)
        inputs[:, 0, 0] = 2**0.5 * (0.8 + torch.arange(12) * np.pi / 2).sin()
        starts = (torch.arange(12) == 0)[:, None]
        features, _ = agent.trunks["actor"](inputs, agent.fresh_states(1)["actor"], starts)
        return (agent.predictor(features)[3:-1] - inputs[4:, :, :1]).square().mean()

    assert error("lstm") < 0.3 < error("none")
