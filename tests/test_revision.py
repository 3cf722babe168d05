"""Each agent's loss and gradient on a fixed batch say when to raise the studies' `REVISION`.

If a change to them is meant, raise it and put the new numbers here. Stored studies are then stale.
"""

import gymnasium as gym
import pytest
import torch
from toys import BOX, Clock, collect, make_agent

from rnnrl_lessons.agents import AGENTS
from rnnrl_lessons.studies.arms import REVISION

REPLAY = {"sequence_length": 4, "burn_in": 2, "n_step": 2, "batch_size": 6, "warmup": 20}
CASES = {
    "ppo": ("ppo", None, {"sequence_length": 4, "minibatches": 1, "barrier_weight": 0.1}),
    "ppo, box": ("ppo", BOX, {"memory": "lru", "critic": "shared", "normalize_advantages": True}),
    "ppo, attention": ("ppo", None, {"memory": "transformer", "context": 3, "critic": "detached"}),
    "drqn": ("drqn", None, REPLAY),
    "sac": ("sac", BOX, REPLAY | {"memory": "gru"}),
    "sac, discrete": ("sac", gym.spaces.Discrete(3), REPLAY | {"memory": "stack"}),
    "td3": ("td3", BOX, REPLAY),
}
EXPECTED = {
    2: {
        "ppo": [0.0661132, 2.68396, -2.09652],
        "ppo, box": [2.5174, 9.42858, 3.45604],
        "ppo, attention": [0.395678, 4.5978, -8.23521],
        "drqn": [0.443555, 0.744743, -0.0516148],
        "sac": [-0.0144374, 6.62469, 0.554116],
        "sac, discrete": [7.7499, 11.3733, -5.3523],
        "td3": [3.22416, 10.3162, -7.04114],
    }
}


def loss_and_gradient(algorithm, actions, settings):
    """The loss, and the gradient's length and its part along one fixed direction."""

    def env():
        return Clock((2, 5, 9), time_limit=True, action_space=actions)

    agent = make_agent(AGENTS[algorithm], env, previous_reward=True, **settings)
    steps = collect(agent, env, 14, normalize=True)
    if algorithm == "ppo":
        rollout = agent.make_rollout(steps[3:])
        rollout.log_probs += torch.linspace(-0.5, 0.5, 33).view(11, 3)  # some ratios are clipped
        batch = next(iter(agent.batches(rollout, agent.advantages(rollout))))
    else:
        for step in steps:
            agent.replay.add(step)
        batch = next(iter(agent.batches(1)))
    (loss := agent.loss(batch)[0]).backward()
    named = sorted(agent.named_parameters())
    gradient = torch.cat([p.grad.flatten() for _, p in named if p.grad is not None])
    return [
        loss.item(),
        gradient.norm().item(),
        (gradient @ torch.arange(len(gradient)).sin()).item(),
    ]


@pytest.mark.parametrize("case", CASES)
def test_the_loss_and_gradient_are_those_of_this_revision(case):
    assert loss_and_gradient(*CASES[case]) == pytest.approx(EXPECTED[REVISION][case], rel=2e-3)
