"""The loop, the collector and play: what holds for every agent."""

import numpy as np
import pytest
import torch
from toys import BOX, RAW, TINY, Clock, collect, make_agent

import rnnrl_lessons as rl
from rnnrl_lessons.agents import AGENTS, PPO

SMALL = {"n_envs": 2, "hidden_size": 4, "head_sizes": (4,), "sequence_length": 4}
OFF = {**SMALL, "warmup": 16, "update_every": 8, "batch_size": 2, "buffer_size": 100}
SETTINGS = {"ppo": {**SMALL, "rollout_length": 8, "epochs": 1}, "drqn": OFF, "sac": OFF, "td3": OFF}


def env_for(algorithm, cls=Clock):
    return lambda: cls((1, 2, 7), action_space=None if algorithm == "drqn" else BOX)


def fingerprint(algorithm, env=None, **options):
    run = rl.train(algorithm, env or env_for(algorithm), 64, **SETTINGS[algorithm], **options)
    assert run.agent.updates > 0
    return run.history, torch.cat([p.flatten() for p in run.agent.parameters()]).tolist()


@pytest.mark.parametrize("algorithm", AGENTS)
def test_one_seed_gives_one_run_with_or_without_evaluation(algorithm):
    first = fingerprint(algorithm, seed=1)
    torch.rand(1)
    assert fingerprint(algorithm, seed=1, eval_every=20, eval_episodes=2) == first
    assert fingerprint(algorithm, seed=2) != first


@pytest.mark.filterwarnings("ignore:.*fork")
def test_subprocesses_give_the_same_run():
    assert fingerprint("ppo", subprocesses=True) == fingerprint("ppo")


@pytest.mark.parametrize("algorithm", ["ppo", "drqn"])
def test_an_environment_may_reuse_its_array(algorithm):
    class Reusing(Clock):
        def observe(self):
            array = vars(self).setdefault("array", np.zeros(2, np.float32))
            array[:] = super().observe()
            return array

    assert fingerprint(algorithm, env_for(algorithm, Reusing)) == fingerprint(algorithm)


def test_training_leaves_torch_as_it_found_it():
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    fingerprint("ppo", threads=threads + 1)
    assert torch.equal(state, torch.get_rng_state()) and threads == torch.get_num_threads()


def test_history_and_evaluations_count_real_steps():
    run = rl.train("ppo", Clock, 14, eval_every=6, eval_episodes=1, **SETTINGS["ppo"])
    assert run.history == {"step": [6, 6, 12, 12], "return": [6] * 4, "length": [3] * 4}
    assert run.evaluations == {"step": [6, 12, 14], "return": [6] * 3}


def test_the_progress_bar_goes_to_stderr(capsys):
    fingerprint("ppo", progress=True)
    assert "/64" in capsys.readouterr().err
    fingerprint("ppo")
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("time_limit", [False, True])
def test_autoreset_adds_no_step_and_keeps_the_final_observation(time_limit):
    def env():
        return Clock(time_limit=time_limit)

    steps = collect(make_agent(PPO, env, **RAW, previous_reward=True), env, 7)
    assert [step.observations[0, 0] for step in steps] == [0, 1, 2, 0, 1, 2, 0]
    assert [step.next_observations[0, 0] for step in steps] == [1, 2, 3, 1, 2, 3, 1]
    for t, step in enumerate(steps):
        assert (step.starts == (t % 3 == 0)).all()
        assert (step.truncated == (t % 3 == 2 and time_limit)).all()
        assert step.inputs[:, 2:].any() == (t % 3 > 0), "last action and reward"
        assert not step.next_states["actor"].requires_grad


def test_no_memory_means_no_last_action_unless_asked():
    assert make_agent(PPO, Clock, memory="none").inputs.size == 2
    assert make_agent(PPO, Clock, memory="none", previous_action=True).inputs.size == 4


@pytest.mark.parametrize("algorithm", AGENTS)
def test_the_player_equals_an_unroll_over_two_episodes(algorithm):
    env = env_for(algorithm)()
    agent = make_agent(AGENTS[algorithm], env_for(algorithm), previous_reward=True)
    collect(agent, env_for(algorithm), 5, normalize=True)
    player, count, rows = agent.player(), agent.inputs.moments.count, []
    env.lengths = (4,)
    for seed in range(2):
        (observation, _), reward = env.reset(seed=seed), None
        player.reset()
        for t in range(4):
            action = player.act(observation, reward)
            following, reward, *_ = env.step(action)
            rows.append((observation, action, reward, t == 0))
            observation = following
    observations, actions, rewards, starts = (np.array(column)[:, None] for column in zip(*rows))
    inputs = agent.inputs(observations, np.roll(actions, 1, 0), np.roll(rewards, 1, 0), starts)
    state = agent.fresh_states(1)["actor"]
    with torch.no_grad():
        features, state = agent.trunks["actor"](torch.tensor(inputs), state, torch.tensor(starts))
        expected = agent.choose(features[:, 0], greedy=True).clamp(-1, 1)
    np.testing.assert_allclose(actions[:, 0], expected, atol=1e-5)
    torch.testing.assert_close(player.state, state)
    assert agent.inputs.moments.count == count
    with pytest.raises(ValueError, match="previous_reward=True"):
        player.act(observation)


def test_evaluation_plays_as_the_player_does():
    class PaysTheAction(Clock):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, float(action[0]), *rest

    def env():
        return PaysTheAction((6,), action_space=BOX, noise=0)

    agent = make_agent(AGENTS["sac"], env, previous_reward=True)
    player, one, total, reward = agent.player(), env(), 0, None
    observation, _ = one.reset(seed=0)
    for _ in range(6):
        observation, reward, *_ = one.step(player.act(observation, reward))
        total += reward
    np.testing.assert_allclose(rl.evaluate(agent, env, 30), total, atol=1e-5)
    sampled = rl.evaluate(agent, env, 3, greedy=False)
    assert len(set(sampled)) == 3
    assert np.array_equal(sampled, rl.evaluate(agent, env, 3, greedy=False))


def test_evaluation_does_not_favour_short_episodes():
    returns = rl.evaluate(make_agent(PPO, Clock), lambda: Clock((1, 30)), episodes=110)
    assert returns.shape == (110,) and 0.35 < (returns > 1).mean() < 0.65


def test_one_environment_shared_by_all_is_refused():
    env = Clock()
    with pytest.raises(ValueError, match="same environment twice"):
        rl.train("ppo", lambda: env, 1)


class Poisoned(PPO):
    bad = ()

    def loss(self, batch):
        loss, diagnostics = super().loss(batch)
        return loss * (torch.inf if self.updates + self.skipped in self.bad else 1), diagnostics


def test_an_infinite_gradient_is_skipped_and_reported():
    with pytest.warns(RuntimeWarning, match="Skipped an update"):
        run = rl.train(type("Once", (Poisoned,), {"bad": [2]}), Clock, 64, **SETTINGS["ppo"])
    assert run.agent.skipped == 1
    assert run.diagnostics["name"][-1] == "skipped_updates" and run.diagnostics["value"][-1] == 1
    for weights, state in run.agent.optimizer.state.items():
        assert weights.isfinite().all() and state["exp_avg_sq"].isfinite().all()
        assert state["step"] == run.agent.updates > 2


@pytest.mark.filterwarnings("ignore:Skipped an update")
def test_gradients_that_stay_infinite_stop_the_run():
    with pytest.raises(FloatingPointError, match="10 updates in a row"):
        rl.train(type("Always", (Poisoned,), {"bad": range(999)}), Clock, 999, **SETTINGS["ppo"])


def test_a_long_gradient_is_clipped_and_the_memory_has_its_own_rate():
    agent = make_agent(PPO, Clock, max_grad_norm=0.25, learning_rate=0.2, memory_learning_rate=0.02)
    agent.loss = lambda _: (sum(weights.sum() for weights in agent.parameters()), {})
    before = {name: weights.detach().clone() for name, weights in agent.named_parameters()}
    agent.progress = 0.5
    agent.update(None)
    assert torch.cat([p.grad.flatten() for p in agent.parameters()]).norm() == pytest.approx(0.25)
    for name, weights in agent.named_parameters():
        moved = (before[name] - weights.detach()).mean()
        assert moved == pytest.approx(0.01 if "rnn" in name else 0.1, rel=0.01)


@pytest.mark.parametrize("algorithm", ["ppo", "drqn"])
def test_a_run_of_one_update_changes_the_weights(algorithm):
    more = {} if algorithm == "ppo" else {"warmup": 500}
    still, moved = (
        rl.train(algorithm, Clock, 512, learning_rate=r, **more).agent for r in (0, 0.1)
    )
    assert moved.optimizer.param_groups[0]["lr"] >= 0.1 / 32
    assert not all(map(torch.equal, still.trunks.parameters(), moved.trunks.parameters()))


def test_evaluations_can_have_an_environment_of_their_own(tmp_path):
    def long():
        return Clock((4,))

    run = rl.train(
        "ppo", Clock, 16, out=tmp_path, env_kwargs={"lengths": (2,)}, eval_env=long, **TINY
    )
    assert set(run.history["return"]) == {3} and run.evaluations == {"step": [16], "return": [10]}
    with pytest.raises(ValueError, match="--eval-env"):
        rl.resume(tmp_path, Clock, steps=32)
    assert rl.resume(tmp_path, Clock, steps=32, eval_env=long).evaluations["return"] == [10, 10]
    assert [file.name for file in tmp_path.glob("best*")] == ["best.pt"]


def test_an_encoder_is_brought_to_where_it_is_probed():
    class Elsewhere(torch.nn.Linear):
        moved = False

        def _apply(self, function):
            self.moved = True
            return super()._apply(function)

        def forward(self, inputs):
            assert self.moved
            return super().forward(inputs)

    assert rl.train("ppo", Clock, 16, encoder=lambda space: Elsewhere(2, 3), **TINY).agent.updates
