"""With the normalisers on: that each part of training is really connected to the next."""

import numpy as np
import pytest
import torch
from toys import BOX, TINY, Clock, Sampled, collect, make_agent, reached

import rnnrl_lessons as rl
from rnnrl_lessons.agents import DRQN, PPO, SAC, TD3


def rollout_of(agent, steps=6):
    rollout = agent.make_rollout(collect(agent, Clock, steps, normalize=True))
    return rollout, agent.advantages(rollout)


def test_training_moves_the_statistics_and_the_inputs_follow():
    agent = rl.train("ppo", Clock, 60, gamma=0.0, **TINY).agent
    assert (agent.inputs.moments.mean[0], agent.inputs.moments.count) == pytest.approx((1, 60))
    assert agent.reward_scale.divisor == pytest.approx((2 / 3) ** 0.5)
    assert collect(agent, Clock, 1)[0].inputs[0, 0] == pytest.approx(-(1.5**0.5))


def test_the_reward_scale_forgets_its_return_at_a_start():
    agent = rl.train("ppo", Clock, 60, gamma=1.0, **TINY).agent
    assert agent.reward_scale.divisor == pytest.approx(np.std([1, 3, 6]))


def test_ppo_divides_rewards_by_the_scale():
    rollout, _ = rollout_of(agent := make_agent(PPO, Clock))
    assert agent.reward_scale.divisor > 1.5
    paid = rollout.rewards[:, 0] * agent.reward_scale.divisor
    assert paid.tolist() == pytest.approx([1, 2, 3, 1, 2, 3])


def test_replay_divides_rewards_by_the_scale_and_normalises_as_acting_does_today():
    agent = make_agent(DRQN, Clock)
    for step in collect(agent, Clock, 9, normalize=True):
        agent.replay.add(step)
    batch = next(agent.batches(1))
    time = batch.inputs[..., 0] / agent.inputs.scale[0] + agent.inputs.shift[0]
    paid = batch.rewards * agent.reward_scale.divisor
    assert agent.reward_scale.divisor > 1.5 and agent.inputs.shift[0] == pytest.approx(1)
    torch.testing.assert_close(paid[batch.acted], time[batch.acted] + 1)


@pytest.mark.parametrize(("progress", "share"), [(0, 1), (0.25, 0.6), (0.5, 0.2), (1, 0.2)])
def test_drqns_epsilon_falls(progress, share):
    agent, features = make_agent(DRQN, Clock, epsilon=0.2, exploration=0.5), torch.ones(4000, 9)
    agent.progress = progress
    others = agent.choose(features, greedy=False) != agent.choose(features, greedy=True)
    assert others.float().mean() == pytest.approx(share / 2, abs=0.03)


def test_training_tells_the_agent_its_progress():
    seen = []
    options = TINY | {"rollout_length": 2}
    rl.train("ppo", Clock, 10, callback=lambda run: seen.append(run.agent.progress), **options)
    assert seen == [0, 0, 0.4, 0.4, 1]  # as it was when each rollout began


def test_ppo_deals_its_sequences_anew_in_every_epoch():
    agent, dealt = make_agent(PPO, Clock, n_envs=8, epochs=5, minibatches=2), []
    agent.update = lambda batch: dealt.append(frozenset(batch.inputs[0, :, 1].tolist()))
    agent.learn(rollout_of(agent)[0])
    assert len(dealt) == 10 and len(set(dealt)) > 4
    assert all(len(first | second) == 8 for first, second in zip(dealt[::2], dealt[1::2]))


@pytest.mark.parametrize(("critic", "trained"), [("shared", True), ("detached", False)])
def test_a_detached_critic_does_not_train_the_memory(critic, trained):
    agent = make_agent(PPO, Clock, critic=critic)
    values = agent(next(agent.batches(*rollout_of(agent))))[1]
    assert ("actor" in reached(agent, values.sum())) == trained


def test_the_barrier_still_pulls_on_an_action_that_is_all_but_ruled_out():
    weights = {"entropy_weight": 0, "value_weight": 0, "barrier_weight": 3}
    agent = make_agent(PPO, Clock, **weights)
    (bias := agent.policy_head[-1].bias).data[0] = 50
    rollout, advantages = rollout_of(agent)
    agent.loss(next(agent.batches(rollout, 0 * advantages)))[0].backward()
    assert bias.grad.tolist() == pytest.approx([1.5, -1.5])


def test_adam_gets_its_epsilon():
    assert make_agent(PPO, Clock, adam_epsilon=1e-9).optimizer.param_groups[0]["eps"] == 1e-9


@pytest.mark.parametrize("cls", [SAC, TD3])
def test_warm_up_plays_the_whole_range_and_then_the_policy(cls):
    agent = make_agent(cls, lambda: Clock(action_space=BOX), warmup=10)
    features, starts = {"actor": torch.zeros(2000, 8)}, torch.zeros(2000) > 0
    agent.policy_head[-1].bias.data[0] = 30
    actions = agent.explore(features, starts)[0]
    assert actions.min() < -0.99 and actions.max() > 0.99 and abs(actions.mean()) < 0.05
    agent.steps_seen = 10
    assert agent.explore(features, starts)[0].mean() > 0.7


def test_td3_bootstraps_from_noisy_actions_within_the_bounds():
    def env():
        return Sampled(BOX, BOX)

    judged = []

    class Noting(TD3):
        def q(self, heads, features, actions, **options):
            if heads is self.target_heads:
                judged.append(actions)
            return super().q(heads, features, actions, **options)

    rl.train(Noting, env, 60, n_envs=2, warmup=40, update_every=2, target_noise=100)
    # A new actor's actions are near 0, so nearly all of this is noise that was clipped to 0.5.
    assert 0.4 < judged[0].abs().median() < 0.6 and all(a.abs().max() <= 1 for a in judged)
