import math
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from toys import BOX, RAW, Clock, collect, make_agent, reached

import rnnrl_lessons as rl
from rnnrl_lessons.agents import AGENTS, DRQN, SAC, TD3
from rnnrl_lessons.agents.off_policy import unroll_window
from rnnrl_lessons.buffers.replay import Windows

KINDS = {"drqn": (DRQN, None), "discrete sac": (SAC, None), "sac": (SAC, BOX), "td3": (TD3, BOX)}


def filled(kind, count=40, lengths=(1, 2, 13), time_limit=False, **settings):
    """An agent with steps in its replay. Its target networks differ from the online ones."""
    cls, actions = KINDS[kind]

    def env():
        return Clock(lengths, time_limit, actions)

    base = {"sequence_length": 4, "burn_in": 3, "n_step": 2, "batch_size": 24, "buffer_size": 300}
    agent = make_agent(cls, env, **RAW | base | settings)
    steps = collect(agent, env, count)
    for step in steps:
        agent.replay.add(step)
    return agent, steps


@pytest.mark.parametrize("memory", ["lstm", "gru", "hybrid", "traces", "stack", "transformer"])
@pytest.mark.parametrize(
    ("settings", "exact"),
    [
        ({"start_state": "zero", "burn_in": 0}, False),
        ({"start_state": "zero", "burn_in": 1}, False),
        ({"start_state": "stored", "burn_in": 0}, True),
        ({"start_state": "stored", "burn_in": 3}, True),
        ({"start_state": "stored", "burn_in": 3, "state_every": 2}, True),
        ({"start_state": "zero", "burn_in": 20}, True),  # longer than any episode
        ({"burn_in": "episode"}, True),
        ({"sequence_length": "episode"}, True),
    ],
)
def test_with_frozen_weights_replay_rebuilds_the_acting_features(memory, settings, exact):
    agent, steps = filled("sac", memory=memory, previous_reward=True, **settings)
    inputs = torch.stack([step.inputs for step in steps])  # all from the random warm-up
    starts = torch.tensor(np.stack([step.starts for step in steps]))
    batch = next(agent.batches(1))
    T = len(batch.mask)
    # An observation's noise says which step it is.
    which = (batch.inputs[:T][batch.mask][:, None, 1] == inputs[..., 1].flatten()).int().argmax(1)
    for name, trunk in agent.trunks.items():
        acting, _ = trunk(inputs, agent.fresh_states(3)[name], starts)
        replayed = unroll_window(trunk, batch, batch.states[name])[:T][batch.mask]
        assert torch.allclose(replayed, acting.flatten(0, 1)[which], atol=1e-5) == exact


@pytest.mark.parametrize("kind", KINDS)
def test_burn_in_shapes_the_loss_but_takes_no_gradient(kind):
    agent, _ = filled(kind)
    batch = next(agent.batches(1))
    batch.burn_inputs.requires_grad_()
    batch.inputs.requires_grad_()
    torch.manual_seed(0)
    loss, _ = agent.loss(batch)
    loss.backward()
    assert batch.burn_inputs.grad is None and batch.inputs.grad[0].any()
    assert not batch.inputs.grad[len(batch.mask) :].any(), "bootstrap rows"
    torch.manual_seed(0)
    assert agent.loss(replace(batch, burn_inputs=batch.burn_inputs + 1))[0] != loss


@pytest.mark.parametrize("kind", KINDS)
def test_steps_outside_the_mask_do_not_count(kind):
    agent, _ = filled(kind, n_step=1)
    batch = next(agent.batches(1))
    batch.mask[:, ::2] = False
    torch.manual_seed(0)
    loss, _ = agent.loss(batch)
    batch.inputs[:, ::2], batch.rewards[:, ::2] = 50, 1e6
    torch.manual_seed(0)
    torch.testing.assert_close(agent.loss(batch)[0], loss)


def first_episode(kind, time_limit, **settings):
    """One window on a three-step episode that pays 1, 2, 3, with a spy on the targets."""
    agent, _ = filled(kind, 9, (3,), time_limit, gamma=0.5, **settings)
    windows = Windows(np.array([0]), np.array([0]), np.array([3]))
    batch, seen, real = agent.replay.read(windows, agent.inputs, 0, 2), {}, agent.targets

    def spy(batch, values):
        seen.update(values=values[:, 0], targets=real(batch, values)[:, 0])
        return seen["targets"][:, None]

    agent.targets = spy
    return agent, batch, seen


@torch.no_grad()
def make_constant(head, outputs):
    *_, weight, bias = head.parameters()
    weight.zero_()
    bias.copy_(torch.tensor(outputs).view_as(bias))


@pytest.mark.parametrize("time_limit", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_targets_by_hand_on_a_three_step_episode(kind, time_limit):
    agent, batch, seen = first_episode(kind, time_limit)
    if kind == "drqn":  # the online network prefers action 0, whatever the target thinks of 1
        make_constant(agent.q_head, [1.0, 0])
        make_constant(agent.target_head, [8.0, 100])
        value = 8
    elif kind == "discrete sac":  # half of min(4, 6) and of min(20, 12), plus entropy
        make_constant(agent.policy_head, [0.0, 0])
        make_constant(agent.target_heads, [[4.0, 20], [6, 12]])
        agent.log_temperature.data.fill_(math.log(2))
        value = 8 + 2 * math.log(2)
    else:
        make_constant(agent.target_heads, [9.0, 8])
        value = 8
        if kind == "sac":
            agent.log_temperature.data.fill_(-30)
    agent.loss(batch)
    end = value if time_limit else 0
    expected = [1 + 2 / 2 + value / 4, 2 + 3 / 2 + end / 4, 3 + end / 2]
    assert seen["targets"].tolist() == pytest.approx(expected)


def test_continuous_sac_adds_entropy_to_its_targets():
    agent, batch, seen = first_episode("sac", False)
    make_constant(agent.target_heads, [0.0, 0])
    agent.log_temperature.data.fill_(math.log(2))
    _, diagnostics = agent.loss(batch)
    torch.testing.assert_close(seen["values"][:3].mean(), 2 * diagnostics["entropy"])


@pytest.mark.parametrize("kind", ["drqn", "discrete sac", "td3"])
def test_target_networks_read_the_episode_themselves(kind):
    agent, batch, seen = first_episode(kind, True, **({"target_noise": 0} if kind == "td3" else {}))

    def features(trunk):
        return trunk(batch.inputs, agent.fresh_states(1)["actor"], batch.starts)[0][:, 0]

    own = features(agent.target_trunk)
    if kind == "drqn":
        best = agent.q_head(features(agent.trunks["actor"])).argmax(-1)
        expected = agent.target_head(own)[range(5), best]
    elif kind == "td3":
        actions = agent.target_policy_head(features(agent.target_actor_trunk)).tanh()
        expected = agent.target_heads(torch.cat([own, actions], -1)).amin(0)[:, 0]
    else:
        agent.log_temperature.data.fill_(-30)
        probs = agent.policy_head(features(agent.trunks["actor"])).softmax(-1)
        expected = (probs * agent.target_heads(own).amin(0)).sum(-1)
    # The same rows again, with the first as burn-in.
    agent.loss(agent.replay.read(Windows(*np.array([[0], [1], [2]])), agent.inputs, 1, 2))
    torch.testing.assert_close(seen["values"], expected[1:])


def test_judging_another_action_moves_only_that_steps_q():
    agent, batch, _ = first_episode("sac", False)
    _, features, _ = agent.features(batch)
    other = batch.actions.clone()
    other[1] += 0.5
    moved = agent.q(agent.q_heads, features, other) != agent.q(
        agent.q_heads, features, batch.actions
    )
    assert moved.any(0)[:, 0].tolist() == [False, True, False, False, False]
    assert torch.equal(batch.inputs[1:4, 0, 2:], batch.actions[:3, 0]), "it reads those taken"


@pytest.mark.parametrize("critic", ["separate", "shared"])
@pytest.mark.parametrize("kind", ["discrete sac", "sac", "td3"])
def test_which_weights_each_loss_reaches(kind, critic):
    agent, _ = filled(kind, critic=critic)
    batch, real, critic_losses = next(agent.batches(1)), agent.critic_loss, []
    agent.critic_loss = lambda *args: critic_losses.append(real(*args)) or torch.zeros(())
    rest = reached(agent, agent.loss(batch)[0]) - {"log_temperature"}
    assert rest == ({"policy_head", "actor"} if critic == "separate" else {"policy_head"})
    assert reached(agent, critic_losses[0]) == {"q_heads", agent.critic_name}


@pytest.mark.parametrize(("target", "rises"), [(0.69, True), (0.001, False)])
def test_the_temperature_chases_the_entropy_target(target, rises):
    agent, _ = filled("discrete sac", target_entropy=target)
    before = agent.log_temperature.item()
    agent.update(next(agent.batches(1)))
    assert (agent.log_temperature.item() > before) == rises


def test_td3_delays_its_actor():
    agent, _ = filled("td3", policy_delay=3)
    logs = [agent.update(batch) for batch in agent.batches(4)]
    assert ["actor_loss" in each for each in logs] == [True, False, False, True]


def test_updates_keep_their_schedule_and_targets_follow():
    agent, steps = filled("drqn", warmup=6, update_every=1.5, tau=0.25, learning_rate=0)
    online, target = agent.q_head[0].weight, agent.target_head[0].weight
    gap = target - online
    for step in steps[:4]:
        agent.observe(step)
    assert agent.updates == 4
    torch.testing.assert_close(target - online, 0.75**4 * gap)


class Recall(gym.Env):
    """A cue of ±1, then a blank. The second action pays 1 if its sign is the cue's, else 0."""

    observation_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, action_space):
        self.action_space = action_space or gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.asked = self.np_random.choice([-1, 1]), False
        return np.float32([self.cue]), {}

    def step(self, action):
        answer = action[0] if self.action_space.shape else 2 * action - 1
        last, self.asked = self.asked, True
        return np.float32([0]), last * (1 + self.cue * answer) / 2, last, False, {}


@pytest.mark.parametrize("kind", KINDS)
def test_it_learns_the_true_q_values_of_a_task_that_needs_memory(kind):
    cls, actions = KINDS[kind]
    extra = {"temperature": 1e-3, "target_entropy": -6 if actions else 0.01} if cls is SAC else {}
    if cls is TD3:  # noise on the bootstrap action would lower the true values
        extra = {"target_noise": 0}
    settings = {"n_envs": 8, "warmup": 400, "update_every": 4, "batch_size": 16, "tau": 0.1}
    settings |= {"sequence_length": "episode", "n_step": 1, "gamma": 0.5, "learning_rate": 1e-2}
    settings |= {"hidden_size": 8, "head_sizes": (32,), "previous_action": False, **RAW, **extra}
    agent = rl.train(cls, lambda: Recall(actions), 2400, **settings).agent
    inputs = torch.tensor([[[-1.0], [1]], [[0], [0]]])  # two steps of each cue
    trunk = agent.trunks["actor" if cls is DRQN else "critic"]
    features, _ = trunk(inputs, agent.fresh_states(2)["actor"], torch.zeros(2, 2, dtype=torch.bool))
    if cls is DRQN:
        q = agent.q_head(features)
    else:
        both = [torch.full((2, 2, 1), a) for a in (-1.0, 1.0)]
        both = both if actions else [(a[..., 0] > 0).long() for a in both]
        q = torch.stack([agent.q(agent.q_heads, features, a).mean(0) for a in both], -1)
    truth = torch.tensor([[[0.5, 0.5], [0.5, 0.5]], [[1, 0], [0, 1]]])
    torch.testing.assert_close(q.detach(), truth, atol=0.12, rtol=0)
    assert rl.evaluate(agent, lambda: Recall(actions), 20).min() > 0.7  # 0.5 without memory


@pytest.mark.parametrize("kind", ["sac", "td3"])
def test_the_control_recipe_learns_to_remember_and_keeps_its_whitening(kind, tmp_path):
    def env():
        return Recall(BOX)

    small = {"n_envs": 8, "warmup": 200, "update_every": 8, "head_sizes": (32,), "batch_size": 16}
    small |= {"previous_action": False, "learning_rate": 1e-2, "tau": 0.2}
    rl.train(kind, env, 1600, out=tmp_path, **rl.recipe("control", kind, **small))
    agent = rl.load(tmp_path)
    online, target = agent.trunks["actor"].memory, agent.target_trunk.memory
    assert online.matrix.abs().max() > 2
    torch.testing.assert_close(target.matrix, online.matrix, atol=0.1, rtol=0.1)
    assert rl.evaluate(agent, env, 20).min() > 0.7  # 0.5 without memory


@pytest.mark.parametrize("kind", ["sac", "td3"])
def test_the_control_recipe_does_not_punish_reaching_a_goal(kind):
    settings = AGENTS[kind].settings_class.of(rl.recipe("control", kind))
    assert settings.termination_cost == 0


@pytest.mark.parametrize("time_limit", [False, True])
def test_a_termination_costs_and_a_time_limit_does_not(time_limit):
    def batch(cost):
        agent, _ = filled("sac", time_limit=time_limit, termination_cost=cost, previous_reward=True)
        return agent.read(agent.replay.draw_windows(24, 4, 3))

    free, costly = batch(0), batch(7)
    assert torch.equal(free.inputs, costly.inputs) and free.terminated.any() != time_limit
    torch.testing.assert_close(free.rewards - costly.rewards, 7.0 * free.terminated)
