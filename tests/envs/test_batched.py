"""A vector environment, in every autoreset mode, gives what single environments give."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper
from toys import BOX, Clock, make_agent

import rnnrl_lessons as rl
from rnnrl_lessons.agents import AGENTS, DRQN, PPO
from rnnrl_lessons.collecting import Collector

INFO = {"action_mask": "legal", "critic_info": "truth"}


class Scripted(gym.Env):
    """All that it does follows from its number and its past actions, whatever its seed."""

    observation_space = spaces.Dict(at=spaces.Box(-99, 99, (3,)), coin=spaces.Discrete(2, start=5))

    def __init__(self, number, action_space=None):
        self.number, self.episode = number, 0
        self.action_space = action_space or spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.episode, self.time, self.total = 0 if seed is not None else self.episode + 1, 0, 0
        return self.observe()

    def step(self, action):
        self.time, self.total = self.time + 1, self.total + float(np.sum(action))
        end, limit = self.time > (self.number + self.episode) % 4, self.episode % 2 == 0
        observation, info = self.observe()
        terminated = end and not limit
        return observation, 1 + self.total, terminated, end and limit, {} if terminated else info

    def observe(self):
        seen = {"at": np.float32([self.number, self.time, self.total]), "coin": 5 + self.time % 2}
        legal = np.arange(3) != (self.time + self.number) % 3
        return seen, {"legal": legal, "truth": np.array([self.episode, self.time + 0.5])}


def singles(actions=None):
    numbers = iter(range(99))
    return lambda: Scripted(next(numbers), actions)


def vector(mode, actions=None, count=3):
    """With `copy=False`, it writes every observation into the same arrays."""
    makers = [lambda n=n: Scripted(n, actions) for n in range(count)]
    return SyncVectorEnv(makers, copy=False, autoreset_mode=mode)


class InTorch(VectorWrapper):
    def reset(self, *, seed=None, options=None):
        options = options and {"reset_mask": options["reset_mask"].numpy()}
        return self.tensors(self.env.reset(seed=seed, options=options))

    def step(self, actions):
        return self.tensors(self.env.step(actions.numpy()))

    def tensors(self, value):
        if isinstance(value, dict):
            return {key: self.tensors(part) for key, part in value.items()}
        if isinstance(value, tuple):
            return tuple(map(self.tensors, value))
        return value if value.dtype == object else torch.from_numpy(value)


class Sure(PPO):
    def explore(self, features, starts, allowed=None):
        policy = self.policy(features["actor"], allowed)
        actions = policy.mode()
        return actions, {"log_probs": policy.log_prob(actions), "values": self.value(features)}


@pytest.fixture(params=AutoresetMode, ids=lambda mode: mode.name)
def mode(request):
    return request.param


def played(agent, env, count):
    collector = Collector(agent, env)
    return [collector.step() for _ in range(count)]


@pytest.mark.parametrize("wrap", [lambda env: env, InTorch], ids=["numpy", "torch"])
def test_ppo_learns_from_the_same_transitions_as_with_single_environments(mode, wrap):
    agent = make_agent(Sure, singles(), previous_reward=True, critic_info_size=2, **INFO)
    ours, theirs = (
        agent.make_rollout(played(agent, e, 30)) for e in (wrap(vector(mode)), singles())
    )
    assert ours.mask.all() == (mode is not AutoresetMode.NEXT_STEP)
    assert theirs.truncated[:15].any() and theirs.terminated[:15].any()
    for rollout in (ours, theirs):
        rollout.advantages = agent.advantages(rollout)
        rollout.next_values[rollout.terminated] = 0
    names = "inputs starts actions log_probs values next_values rewards terminated truncated"
    for b in range(3):
        for name in [*names.split(), "advantages"]:
            real = getattr(ours, name)[ours.mask[:, b], b]
            torch.testing.assert_close(real[:15], getattr(theirs, name)[:15, b], msg=name)
    (batch,) = rl.buffers.rollout.shuffled(
        rl.buffers.rollout.to_sequences(ours, ours.values, 30), 1
    )
    loss = agent.loss(batch)[0]
    batch.returns[~ours.mask] = batch.advantages[~ours.mask] = 99
    assert agent.loss(batch)[0] == loss


@pytest.mark.parametrize("prioritized", [False, True])
def test_replay_holds_the_same_rows_as_with_single_environments(mode, prioritized):
    agents = []
    for env in (vector(mode), singles()):
        settings = {"epsilon": 0, "exploration": 0, "warmup": 0, "sequence_length": 4}
        agent = make_agent(
            DRQN, singles(), action_mask="legal", prioritized=prioritized, **settings
        )
        agents.append(agent)
        for step in played(agent, env, 30):
            agent.store(step)
    ours, theirs = (
        {k: v for b in a.buffers_to_store() for k, v in b.state_dict().items()} for a in agents
    )
    acted = theirs["acted"][:15]
    for name in ("observations", "actions", "rewards", "terminated", "acted", "ages"):
        assert torch.equal(ours[name][:15], theirs[name][:15]), name
    going_on = acted & (theirs["ages"][:15] > 0)
    torch.testing.assert_close(*(each["states/actor"][:15][going_on] for each in (ours, theirs)))
    assert not prioritized or torch.equal(
        *(each["priorities/weights"][:15] for each in (ours, theirs))
    )


@pytest.mark.parametrize("algorithm", AGENTS)
def test_every_agent_trains_evaluates_and_resumes_and_counts_no_false_step(
    tmp_path, mode, algorithm
):
    taken = []

    class Counting(Scripted):
        def step(self, action):
            taken.append(1)
            return super().step(action)

    def make():
        actions = BOX if algorithm == "td3" else None
        return SyncVectorEnv([lambda: Counting(3, actions)] * 2, autoreset_mode=mode)

    more = {"rollout_length": 1} if algorithm == "ppo" else {"warmup": 8, "update_every": 4}
    run = rl.train(algorithm, make, 24, out=tmp_path, hidden_size=4, **more)
    agent = run.agent
    assert run.step == len(taken) == agent.inputs.moments.count == agent.reward_scale.moments.count
    assert run.history["length"][:6] == [4, 4, 1, 1, 2, 2] and agent.updates and not agent.skipped
    assert algorithm == "ppo" or agent.steps_seen == run.step
    assert rl.resume(tmp_path, make(), steps=40).step == len(taken) == 40
    assert rl.evaluate(agent, make, 5).shape == (5,)


def test_each_column_plays_its_share_of_an_evaluation(mode):
    agent = make_agent(PPO, singles(), previous_reward=True, critic_info_size=2, **INFO)

    def alone(number):
        env, player, total, reward, ended = Scripted(number), agent.player(), 0, None, False
        seen, info = env.reset(seed=0)
        while not ended:
            seen, reward, *endings, info = env.step(player.act(seen, reward, info["legal"]))
            total, ended = total + reward, any(endings)
        return total

    expected = np.array([alone(number % 3) for number in range(8)])
    assert rl.evaluate(agent, vector(mode), 8).tolist() == expected.tolist()

    class Rule:  # a player of batches, as a rule
        player = agent.player(n_envs=3)
        reset = player.reset

        def act(self, observations, info, reward):
            return self.player.act(observations, reward, info["legal"] | ~info["_legal"][:, None])

    assert rl.evaluate(Rule(), vector(mode), 8).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (
            lambda r: r[0]["at"].__setitem__((2, 0), np.nan),
            "column 2: .*NaN.*observation\\['at'\\]",
        ),
        (lambda r: r[0]["coin"].__setitem__(1, 9), "column 1: .*not in Discrete"),
        (lambda r: r[0].update(at=r[0]["at"][:, :2]), r"column 0: .*shape \(2,\)"),
        (lambda r: r[0].update(at=r[0]["at"][:2]), "batch of 3 was expected"),
        (lambda r: r[1].__setitem__(1, np.inf), "column 1: .*reward inf"),
        (lambda r: r[4]["truth"].__setitem__((2, 1), np.nan), "column 2: .*NaN.*truth"),
        (lambda r: r[4]["legal"].__setitem__(1, False), "column 1: .*allows no action"),
        (lambda r: r[4]["_truth"].__setitem__(2, False), "column 2: critic_info='truth'"),
        (lambda r: r[4].pop("final_obs"), "final_obs.*must hold"),
    ],
)
def test_a_fault_names_its_column(spoil, words):
    class Spoiling(VectorWrapper):
        def step(self, actions):
            spoil(result := self.env.step(actions))
            return result

    with pytest.raises(ValueError, match=words):
        rl.train("ppo", Spoiling(vector(AutoresetMode.SAME_STEP)), 12, **INFO)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"subprocesses": True}, "Leave subprocesses out"),
        ({"eval_every": 5}, "Give a function"),
        ({"env_kwargs": {"a": 1}}, "made already"),
    ],
)
def test_what_a_vector_cannot_do_is_refused(options, words):
    with pytest.raises(ValueError, match=words):
        rl.train("ppo", vector(AutoresetMode.NEXT_STEP), 12, **options)


@pytest.mark.filterwarnings("ignore:.*(seeds are fixed|precision lowered)")
@pytest.mark.parametrize("library", ["gymnasium", "envpool"])
def test_it_learns_cartpole_in_a_real_vector(library):
    def make():
        if library == "gymnasium":
            return gym.make_vec("CartPole-v1", 32, "vector_entry_point")
        return pytest.importorskip("envpool").make(
            "CartPole-v1", "gymnasium", num_envs=32, num_threads=1
        )

    run = rl.train("ppo", make, 12_000, memory="none", eval_every=12_000, learning_rate=0.01)
    assert run.history["return"] == run.history["length"]  # each real step pays 1
    assert run.evaluations["return"][-1] > 100 > 3 * np.mean(run.history["return"][:32])


@pytest.mark.parametrize("as_array", [False, True])
def test_final_observations_arrive_without_any_info_too(as_array):
    class Stacked(VectorWrapper):
        def step(self, actions):
            observations, *rest, info = self.env.step(actions)
            if as_array and "final_obs" in info:
                rows = zip(info["final_obs"], observations)
                info["final_obs"] = np.stack([new if old is None else old for old, new in rows])
            return observations, *rest, info

    makers = [lambda n=n: Clock((n,)) for n in (2, 3)]
    env = Stacked(SyncVectorEnv(makers, autoreset_mode=AutoresetMode.SAME_STEP))
    steps = played(make_agent(PPO, Clock), env, 4)
    times = [step.next_observations[:, 0].tolist() for step in steps]
    assert times == [[1, 1], [2, 2], [1, 3], [2, 1]]


def test_a_rule_may_keep_the_arrays_that_a_simulator_reuses(mode):
    kept = []
    env = SyncVectorEnv([Clock], copy=False, autoreset_mode=mode)
    rl.evaluate(lambda seen: kept.append(seen) or np.zeros(1, int), env, 1)
    assert [seen[0, 0] for seen in kept] == [0, 1, 2]


def test_what_a_false_step_pays_is_not_counted():
    inner = SyncVectorEnv([Clock], autoreset_mode=AutoresetMode.NEXT_STEP)
    env = gym.wrappers.vector.TransformReward(inner, lambda rewards: rewards + 10)
    assert rl.train("ppo", env, 9).history["return"] == [36] * 3


def test_a_batched_player_forgets_the_last_action_only_where_it_is_reset():
    agent = make_agent(PPO, lambda: Clock(action_space=BOX))
    player, seen = agent.player(n_envs=2), np.ones((2, 2), np.float32)
    first = player.act(seen)
    player.reset(np.array([True, False]))
    assert np.isclose(player.act(seen), first, atol=1e-6)[:, 0].tolist() == [True, False]
