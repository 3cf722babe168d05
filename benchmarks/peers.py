"""The library beside sb3-contrib, TorchRL and Tianshou. Needs the `peers` extra.

A peer is offered whatever of ours it can take in a few lines: the initial weights, the last action
as an input, and our settings. It keeps what serves it best on a seed that is not reported.
"""

import itertools
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from operator import itemgetter

import gymnasium as gym
import numpy as np
import torch
from parts import CARTPOLE, both_ways, problem
from timing import race
from torch import nn

import rnnrl_lessons as rl
from rnnrl_lessons.memories import make_memory

SEEDS, TUNING_SEED, BUDGET = range(5), 100, 100_000

# RL Zoo's settings for RecurrentPPO on this task. It also normalises observations and rewards.
ZOO = {
    "policy_kwargs": {
        "ortho_init": False,
        "activation_fn": nn.ReLU,
        "lstm_hidden_size": 64,
        "net_arch": {"pi": [64], "vf": [64]},
    },
    "n_envs": 8,
    "n_steps": 32,
    "batch_size": 256,
    "n_epochs": 20,
    "gamma": 0.98,
    "gae_lambda": 0.8,
    "learning_rate": lambda left: 1e-3 * left,
    "clip_range": lambda left: 0.2 * left,
}
# Our own tuned settings, by sb3-contrib's names.
LENT = {
    "policy_kwargs": {"lstm_hidden_size": 32, "net_arch": [64]},
    "n_envs": 16,
    "n_steps": 32,
    "batch_size": 256,
    "n_epochs": 6,
    "learning_rate": lambda left: 3e-3 * left,
    "ent_coef": 0.007,
    "normalize_advantage": False,
}
SHARED = {"shared_lstm": True, "enable_critic_lstm": False}


def initialise_like_ours(network: nn.Module) -> None:
    for lstm in network.modules():
        if isinstance(lstm, nn.LSTM):
            ours = make_memory("lstm", lstm.input_size, lstm.hidden_size)
            lstm.load_state_dict(ours.rnn.state_dict())


class WithLastAction(gym.Wrapper):
    """The observation, then the last action, which is zeros at an episode's start."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.size = gym.spaces.flatdim(env.action_space)
        shape = (env.observation_space.shape[0] + self.size,)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, shape)

    def reset(self, **options: object) -> tuple:
        observation, info = self.env.reset(**options)
        return np.concatenate([observation, np.zeros(self.size)], dtype=np.float32), info

    def step(self, action: object) -> tuple:
        observation, *rest = self.env.step(action)
        last = gym.spaces.flatten(self.action_space, action)
        return np.concatenate([observation, last], dtype=np.float32), *rest


def unroll() -> dict:
    """Forward and backward through an LSTM: T=128, B=16, hidden 64, 2% starts."""
    from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
    from tensordict import TensorDict
    from torchrl.modules import LSTMModule, set_recurrent_mode

    lstm, inputs, starts = problem(nn.LSTM, 128, 16, 64, 0.02)
    expected = rl.unroll(lstm, inputs, None, starts, "loop")[0]
    by_env, zeros = inputs.transpose(0, 1).contiguous(), torch.zeros(1, 16, 64)
    module = LSTMModule(input_size=64, hidden_size=64, in_key="x", out_key="y")
    module.lstm.load_state_dict(lstm.state_dict())

    def sb3() -> torch.Tensor:
        flags, process = starts.T.flatten().float(), RecurrentActorCriticPolicy._process_sequence
        outputs, _ = process(by_env.flatten(0, 1), (zeros, zeros), flags, lstm)
        return outputs.view(16, 128, 64).transpose(0, 1)

    def torchrl() -> torch.Tensor:
        data = TensorDict({"x": by_env, "is_init": starts.T[..., None]}, batch_size=[16, 128])
        with set_recurrent_mode(True):
            return module(data)["y"].transpose(0, 1)

    def cut_and_pad() -> torch.Tensor:  # vectorised, in one call, and spared the final state
        begins = starts.index_fill(0, torch.tensor(0), True)
        piece = begins.T.flatten().cumsum(0).view(16, 128).T - 1
        time_ = torch.arange(128)[:, None]
        row = time_ - (time_ * begins).cummax(0).values
        padded = inputs.new_zeros(int(row.max()) + 1, int(piece.max()) + 1, 64)
        return lstm(padded.index_put_((row, piece), inputs))[0][row, piece]

    others = {"sb3-contrib": sb3, "TorchRL": torchrl, "cut and pad": cut_and_pad}
    for function in others.values():
        torch.testing.assert_close(function(), expected, atol=1e-5, rtol=0)
    others["no resets"] = lambda: lstm(inputs)[0]
    timed = {name: lambda f=f: f().sum().backward() for name, f in others.items()}
    return race({"ours": partial(both_ways, lstm, inputs, starts), **timed}, 21, least=0.05)


def sb3_ppo(
    env: str,
    steps: int,
    seed: int,
    limit: float = np.inf,
    goal: float = np.inf,
    settings: str = "RL Zoo's",
    shared: bool = False,
    our_weights: bool = False,
    last_action: bool = False,
) -> dict:
    """Train until the last 20 training episodes average `goal`, for `steps`, or `limit` seconds."""
    from sb3_contrib import RecurrentPPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    given, began = dict(LENT if settings == "ours" else ZOO), time.process_time()
    given["policy_kwargs"] = given["policy_kwargs"] | (SHARED if shared else {})
    wrapper = WithLastAction if last_action else None
    envs = make_vec_env(partial(gym.make, env), given.pop("n_envs"), seed, wrapper_class=wrapper)
    envs = VecNormalize(envs, gamma=given.get("gamma", 0.99))
    model = RecurrentPPO("MlpLstmPolicy", envs, seed=seed, **given)
    if our_weights:
        initialise_like_ours(model.policy)

    def arrived() -> bool:
        return _arrived([episode["r"] for episode in model.ep_info_buffer], goal)

    model.learn(steps, callback=lambda *_: not arrived() and time.process_time() - began < limit)
    best = float(np.mean([episode["r"] for episode in model.ep_info_buffer][-20:] or -np.inf))
    return {**_result(began, model.num_timesteps, arrived()), "best": best}


def our_ppo(env: str, steps: int, seed: int, goal: float = np.inf, **settings: object) -> dict:
    def arrived(run: rl.runs.Run) -> bool:
        return _arrived(run.history["return"], goal)

    began = time.process_time()
    run = rl.train("ppo", env, steps, seed, progress=False, callback=arrived, **settings)
    return _result(began, run.step, arrived(run))


def ppo_throughput(steps: int = 8192) -> dict:
    """The first `steps` steps, with the same network, rollout, epochs and minibatch."""
    same = {"n_envs": 8, "rollout_length": 32, "epochs": 20, "minibatches": 1}
    same |= {"hidden_size": 64, "head_sizes": (64,), "previous_action": False, "gamma": 0.98}
    same |= {"gae_lambda": 0.8, "learning_rate": 1e-3, "entropy_weight": 0}
    same |= {"normalize_advantages": True, "critic": "separate"}
    ours = partial(our_ppo, CARTPOLE, **same)
    return alternate({"ours": ours, "sb3-contrib": partial(sb3_ppo, CARTPOLE)}, steps, range(3))


def ppo_to_goal(goal: float = 450) -> dict:
    """We have our tuned settings, and sb3-contrib the best of those and RL Zoo's."""
    grid = [
        {"settings": settings, "shared": shared, "our_weights": ours, "last_action": last}
        for settings, shared, ours, last in (
            ("ours", False, True, True),
            ("ours", True, True, True),
            ("ours", False, False, True),
            ("RL Zoo's", False, True, True),
            ("RL Zoo's", False, True, False),
            ("RL Zoo's", False, False, False),
        )
    ]
    peer, tried = tuned_side(partial(sb3_ppo, CARTPOLE, goal=goal), grid, BUDGET, limit=150)
    sides = {
        "ours": partial(our_ppo, CARTPOLE, goal=goal, **rl.tuned("ppo", CARTPOLE)),
        "sb3-contrib": partial(peer, limit=200),
    }
    return {**alternate(sides, BUDGET), "tuning": tried}


@dataclass(frozen=True)
class Exam:
    """Every `every` steps, `episodes` greedy episodes are played. They must average `goal`."""

    env: str
    goal: float
    episodes: int
    every: int
    kwargs: dict = field(default_factory=dict)
    # Tianshou gets these factors in place of our normalisation.
    observation_scale: tuple[float, ...] = (1,)
    reward_scale: float = 1


BALANCING = Exam(CARTPOLE, 450, 10, 2000, observation_scale=(2, 1, 12, 1), reward_scale=0.05)
RECALLING = Exam("rnnrl/Corridor-v0", 0.95, 50, 500, {"length": 20}, observation_scale=(5, 5))


class Examiner:
    """Keeps the time, and holds the exams off the clock."""

    def __init__(self, exam: Exam, limit: float) -> None:
        self.exam, self.began, self.due, self.best = exam, time.process_time(), exam.every, 0.0
        self.limit = limit

    def stops(self, step: int, play: Callable[[], float]) -> bool:
        if step >= self.due:
            paused, self.due = time.process_time(), self.due + self.exam.every
            self.best = max(self.best, float(play()))
            self.began += time.process_time() - paused
        return self.best >= self.exam.goal or time.process_time() - self.began > self.limit

    def result(self, step: int) -> dict:
        return {**_result(self.began, step, self.best >= self.exam.goal), "best": self.best}


def our_drqn(exam: Exam, steps: int, seed: int, limit: float = np.inf, **settings: object) -> dict:
    examiner, task = (
        Examiner(exam, limit),
        {"env": exam.env, "seed": seed, "env_kwargs": exam.kwargs},
    )

    def stops(run: rl.runs.Run) -> bool:
        play = partial(rl.evaluate, run.agent, episodes=exam.episodes, **task)
        return examiner.stops(run.step, lambda: play().mean())

    run = rl.train("drqn", steps=steps, progress=False, callback=stops, **task, **settings)
    return examiner.result(run.step)


def tianshou_drqn(
    exam: Exam,
    steps: int,
    seed: int,
    window: int,
    learning_rate: float,
    epsilon: float = 0.1,
    gamma: float = 0.99,
    n_step: int = 8,
    update_every: int = 32,
    our_weights: bool = False,
    last_action: bool = False,
    limit: float = np.inf,
) -> dict:
    """Tianshou's `Recurrent` network with 32 units, as ours has."""
    from tianshou.algorithm.modelfree.dqn import DQN, DiscreteQLearningPolicy
    from tianshou.algorithm.optim import AdamOptimizerFactory
    from tianshou.data import Collector, VectorReplayBuffer
    from tianshou.env import DummyVectorEnv
    from tianshou.utils.net.common import Recurrent
    from tianshou.utils.torch_utils import policy_within_training_step

    def make(reward_scale: float) -> gym.Env:
        env, scale = gym.make(exam.env, **exam.kwargs), np.float32(exam.observation_scale)
        env = gym.wrappers.TransformObservation(env, lambda x: x * scale, None)
        env = WithLastAction(env) if last_action else env
        return gym.wrappers.TransformReward(env, lambda reward: reward * reward_scale)

    examiner = Examiner(exam, limit)
    np.random.seed(seed)
    torch.manual_seed(seed)
    training, testing = (
        DummyVectorEnv([partial(make, exam.reward_scale)] * 16),
        DummyVectorEnv([partial(make, 1)] * 10),
    )
    training.seed(16 * seed)
    testing.seed(10_000 + 10 * seed)
    shape = make(1).observation_space.shape
    network = Recurrent(layer_num=1, state_shape=shape, action_shape=2, hidden_layer_size=32)
    if our_weights:
        initialise_like_ours(network)
    policy = DiscreteQLearningPolicy(model=network, action_space=training.action_space[0])
    targets = {"gamma": gamma, "n_step_return_horizon": n_step, "target_update_freq": 30}
    dqn = DQN(policy=policy, optim=AdamOptimizerFactory(lr=learning_rate), **targets)
    buffer = VectorReplayBuffer(BUDGET, 16, stack_num=window, ignore_obs_next=True)
    collector, tester = (
        Collector(dqn, training, buffer, exploration_noise=True),
        Collector(dqn, testing),
    )
    collector.reset()

    def play() -> float:
        return tester.collect(n_episode=exam.episodes, reset_before_collect=True).returns.mean()

    step = 0
    while step < steps and not examiner.stops(step, play):
        policy.set_eps_training(max(epsilon, 1 - step / 10_000))
        with policy_within_training_step(policy):
            step += collector.collect(n_step=64).n_collected_steps
            for _ in range(64 // update_every if step > 1000 else 0):
                dqn.update(buffer, sample_size=128)
    return examiner.result(step)


def drqn_to_balance() -> dict:
    """Each side at the best of 18 settings. Ours vary the library's tuned ones."""
    ours = [
        rl.tuned("drqn", CARTPOLE, learning_rate=rate, exploration=share, sequence_length=window)
        for rate, share, window in itertools.product((3e-3, 1e-2), (0.1, 0.05, 0.02), (4, 8, 16))
    ]
    theirs = [
        {"window": window, "learning_rate": rate, "epsilon": epsilon}
        | {"our_weights": lent, "last_action": last}
        for (rate, epsilon), (lent, last), window in itertools.product(
            ((3e-3, 0.4), (1e-3, 0.1)), ((True, True), (False, True), (False, False)), (4, 8, 16)
        )
    ]
    sides, tried = {}, {}
    for name, side, grid in (("ours", our_drqn, ours), ("Tianshou", tianshou_drqn, theirs)):
        sides[name], tried[name] = tuned_side(partial(side, BALANCING), grid, BUDGET, limit=20)
    return {**alternate(sides, BUDGET, range(5, 10)), "tuning": tried}


def drqn_to_recall() -> dict:
    """Each library with our initial weights and with torch's, each at the best of one grid."""
    grid = [
        {"learning_rate": rate, "gamma": gamma, "update_every": every}
        for rate, gamma, every in itertools.product((1e-2, 3e-3, 1e-3), (0.5, 0.99), (8, 32))
    ]
    whole = {"sequence_length": "episode", "previous_action": False}
    ours = partial(our_drqn, RECALLING, n_step=1, **whole)
    theirs = partial(tianshou_drqn, RECALLING, n_step=1, window=21)
    sides, tried = {}, {}
    for name, side in {
        "ours": ours,
        "Tianshou": partial(theirs, our_weights=True),
        "ours, torch's weights": partial(ours, memory=nn.LSTM),
        "Tianshou, torch's weights": partial(theirs, limit=60),
    }.items():
        sides[name], tried[name] = tuned_side(side, grid, 12_000, limit=15)
    return {**alternate(sides, BUDGET), "tuning": tried}


def tuned_side(
    side: Callable[..., dict], grid: list[dict], steps: int, limit: float = np.inf
) -> tuple[Callable, list[dict]]:
    """`side` with the settings that arrive soonest on an unreported seed, and all the trials.

    A trial ends after `limit` seconds, or when it can no longer be the soonest.
    """
    side(1100, TUNING_SEED, **grid[0])  # pay for lazy imports first
    tried: list[dict] = []
    for each in grid:
        soonest = min((run["seconds"] for run in tried if run["arrived"]), default=limit)
        tried.append({**each, **side(steps, TUNING_SEED, limit=soonest, **each)})
        print(tried[-1], flush=True)
    arrived = [run for run in tried if run["arrived"]]
    best = (
        min(arrived, key=itemgetter("seconds")) if arrived else max(tried, key=itemgetter("best"))
    )
    return partial(side, **{name: best[name] for name in grid[0]}), tried


def alternate(sides: dict[str, Callable], steps: int, seeds: range = SEEDS) -> dict:
    """The sides take turns, seed by seed. Returns their median seconds, and every run."""
    for side in sides.values():
        side(1100, 0)  # pay for lazy imports first
    runs = [
        {"side": name, "seed": seed, **f(steps, seed)}
        for seed in seeds
        for name, f in sides.items()
    ]
    medians = {n: statistics.median(r["seconds"] for r in runs if r["side"] == n) for n in sides}
    return {**medians, "runs": runs}


def _arrived(returns: list[float], goal: float) -> bool:
    return len(returns) >= 20 and bool(sum(returns[-20:]) / 20 >= goal)


def _result(began: float, steps: int, arrived: bool) -> dict:
    return {"seconds": time.process_time() - began, "steps": int(steps), "arrived": arrived}
