import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from gymnasium import spaces
from toys import BOX, RAW, Clock, Sampled, collect, make_agent, reached

import rnnrl_lessons as rl
from rnnrl_lessons.agents import PPO
from rnnrl_lessons.buffers.rollout import gae, to_sequences


def mixed():
    return Clock((1, 2, 9, 30))


def rollout_of(agent, env, length=14):
    """A rollout that begins in mid-episode, made while the normalisation moves."""
    return agent.make_rollout(collect(agent, env, 3 + length, normalize=True)[3:])


def worst_ratio(agent, rollout):
    batches = list(agent.batches(rollout, agent.advantages(rollout)))
    assert len(batches) == agent.settings.minibatches
    assert sum(batch.mask.sum() for batch in batches) == rollout.starts.numel()
    worst = 0
    for batch in batches:
        policy, values = agent(batch)
        ratio = (policy.log_prob(batch.actions) - batch.log_probs).exp()
        drift = values - (batch.returns - batch.advantages)
        worst = max(worst, (ratio - 1)[batch.mask].abs().max(), drift[batch.mask].abs().max())
    return worst


@pytest.mark.parametrize("memory", ["lstm", "gru"])
@pytest.mark.parametrize("layers", [1, 3])
@pytest.mark.parametrize(("n_envs", "minibatches"), [(1, 2), (2, 4), (5, 4), (5, 5)])
def test_every_ratio_is_1_before_the_first_update(memory, layers, n_envs, minibatches):
    settings = {"memory": memory, "layers": layers, "n_envs": n_envs, "minibatches": minibatches}
    agent = make_agent(PPO, mixed, rollout_length=14, sequence_length=5, **settings)
    rollout = rollout_of(agent, mixed)
    assert rollout.starts[1:].any() and not rollout.starts[::5].all()
    assert worst_ratio(agent, rollout) < 1e-5
    agent.settings = replace(agent.settings, start_state="zero")
    assert worst_ratio(agent, rollout) > 1e-3


@pytest.mark.parametrize("critic", ["separate", "shared", "memoryless"])
@pytest.mark.parametrize("memory", ["lstm", "hybrid", "traces", "stack", "transformer", "none"])
@pytest.mark.parametrize("actions", [spaces.Box(-2, 3, (2,)), spaces.MultiDiscrete([2, 3])])
def test_the_ratio_is_1_for_other_critics_memories_and_spaces(critic, memory, actions):
    def env():
        return Sampled(spaces.Dict(a=spaces.MultiDiscrete([2, 3]), b=copy.copy(BOX)), actions)

    settings = {"critic": critic, "memory": memory, "previous_reward": True, "minibatches": 2}
    agent = make_agent(PPO, env, noise_correlation=0.8, **settings)
    assert worst_ratio(agent, rollout_of(agent, env)) < 1e-5


def test_gae_by_hand():
    # A step, a time limit, a termination, and a step that the rollout cuts short.
    rewards, values = torch.tensor([[1.0, 2, 1000, 3]]).T, torch.tensor([[4.0, 6, 0, 1]]).T
    next_values = torch.tensor([[6.0, 20, torch.nan, 8]]).T
    terminated, truncated = torch.eye(4).bool()[:, 2:3], torch.eye(4).bool()[:, 1:2]
    advantages = gae(rewards, values, next_values, terminated, truncated, gamma=0.5, lam=0.5)
    assert advantages[:, 0].tolist() == [0 + 0.25 * 6, 6, 1000, 6]


def test_a_time_limit_is_valued_as_if_the_episode_went_on():
    def rollout(**options):
        def env():
            return Clock(noise=0, action_space=spaces.Discrete(1), **options)

        agent = make_agent(PPO, env, previous_reward=True, **RAW)
        return agent.make_rollout(collect(agent, env, 5))

    cut, whole = rollout(lengths=(3,), time_limit=True), rollout(lengths=(9,))
    torch.testing.assert_close(cut.next_values[:3], whole.values[1:4])
    assert cut.starts[3].all()
    torch.testing.assert_close(cut.values[3:], whole.values[:2])


def test_the_bootstrap_does_not_depend_on_where_the_rollout_ends():
    agent = make_agent(PPO, mixed, **RAW)
    steps = collect(agent, mixed, 9)
    short, long = agent.make_rollout(steps[:5]), agent.make_rollout(steps)
    going_on = ~short.terminated
    assert going_on[-1].any()
    torch.testing.assert_close(short.next_values[going_on], long.values[1:6][going_on])


def test_sequences_count_up_within_one_environment():
    agent = make_agent(PPO, mixed, rollout_length=14, sequence_length=4, minibatches=5)
    numbers = torch.arange(14.0)[:, None] + 100 * torch.arange(3)
    seen = []
    for batch in agent.batches(rollout_of(agent, mixed), numbers):
        assert (batch.advantages.diff(dim=0)[batch.mask[1:]] == 1).all()
        seen += batch.advantages[batch.mask].tolist()
    assert sorted(seen) == sorted(numbers.flatten().tolist())


def one_batch(agent, env=mixed, length=14):
    rollout = rollout_of(agent, env)
    return to_sequences(rollout, agent.advantages(rollout), length)


@pytest.mark.parametrize("normalize", [False, True])
def test_the_loss_matches_a_sum_over_real_steps_whatever_the_padding_holds(normalize):
    weights = {"value_weight": 0.3, "entropy_weight": 0.2}
    agent = make_agent(PPO, mixed, clip_range=0.1, normalize_advantages=normalize, **weights)
    batch = one_batch(agent, length=4)
    batch.log_probs += torch.randn_like(batch.log_probs) / 3
    assert not batch.mask.all()
    for padded in (batch.inputs, batch.advantages, batch.returns, batch.log_probs):
        padded[~batch.mask] = -1e6
    (policy, values), real = agent(batch), batch.mask
    ratio = (policy.log_prob(batch.actions) - batch.log_probs)[real].exp()
    advantages = batch.advantages[real]
    if normalize:
        advantages = (advantages - advantages.mean()) / advantages.std(correction=0)
    held = torch.where(advantages > 0, ratio.clamp(max=1.1), ratio.clamp(min=0.9))
    error = (values - batch.returns)[real].square()
    expected = (0.3 * error - held * advantages - 0.2 * policy.entropy()[real]).mean()
    loss, _ = agent.loss(batch)
    torch.testing.assert_close(loss, expected)
    gradients = [torch.autograd.grad(each, list(agent.parameters())) for each in (loss, expected)]
    torch.testing.assert_close(*gradients)


def test_a_minibatch_of_one_step_stays_finite():
    agent = make_agent(PPO, mixed, normalize_advantages=True)
    assert agent.update(one_batch(agent, length=1).columns(torch.tensor([0])))["loss"].isfinite()


def test_the_last_step_has_a_gradient_at_the_first_input():
    agent = make_agent(PPO, mixed)
    batch = one_batch(agent, lambda: Clock((99,)))
    batch.inputs.requires_grad_()
    agent(batch)[0].log_prob(batch.actions)[-1].sum().backward()
    assert batch.inputs.grad[0].any()


@pytest.mark.parametrize(
    ("critic", "trunk"), [("separate", {"critic"}), ("shared", {"actor"}), ("memoryless", set())]
)
def test_which_weights_the_value_reaches(critic, trunk):
    agent = make_agent(PPO, mixed, critic=critic)
    assert reached(agent, agent(one_batch(agent))[1].sum()) == {"value_head", *trunk}


def test_noise_lingers_within_an_episode_only():
    def env():
        return Clock((5,), action_space=BOX)

    agent = PPO(env().observation_space, BOX, n_envs=400, noise_correlation=0.8, initial_std=1)
    torch.manual_seed(0)
    noise = np.stack([step.actions[:, 0] for step in collect(agent, env, 6)])
    assert noise[1:5].std() == pytest.approx(1, abs=0.1)
    assert np.corrcoef(noise)[3, 4] == pytest.approx(0.8, abs=0.07)
    assert np.corrcoef(noise)[4, 5] == pytest.approx(0, abs=0.15)


def test_one_environment_works_with_more_minibatches_than_sequences():
    agent = make_agent(PPO, mixed, n_envs=1, minibatches=4, epochs=3)
    agent.learn(rollout_of(agent, mixed))
    assert agent.updates == 3


def test_the_last_rollout_is_learned_from_though_it_is_short():
    lengths = []

    class Counting(PPO):
        def learn(self, rollout):
            lengths.append(len(rollout.starts))
            return super().learn(rollout)

    rl.train(Counting, Clock, steps=22, n_envs=2, rollout_length=4)
    assert lengths == [4, 4, 3]
