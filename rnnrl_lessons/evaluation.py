"""The loop that plays: measure an agent, or a rule, without changing it."""

import warnings
from contextlib import nullcontext
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import VectorEnv

from rnnrl_lessons.agents import Agent
from rnnrl_lessons.agents.acting import Acting
from rnnrl_lessons.agents.player import Player
from rnnrl_lessons.agents.rules import Rule
from rnnrl_lessons.envs.making import EnvSource, env_seeds, make_env, opened_env
from rnnrl_lessons.envs.stepping import Envs
from rnnrl_lessons.support.seeding import seeded
from rnnrl_lessons.support.settings import whole_number

_SIDE_BY_SIDE = 25


def evaluate(
    agent: Any,
    env: Any,
    episodes: int = 100,
    seed: int = 0,
    greedy: bool = True,
    *,
    env_kwargs: dict[str, Any] | None = None,
    max_steps: int = 20_000,
    cut_short: bool = False,
) -> np.ndarray:
    """Play episodes to their end, and return each one's undiscounted return: `[episodes]`.

    Each episode is finished, so short ones are not favoured. Where `info` holds an episode's own
    return, as it does under `RecordEpisodeStatistics`, that is the one returned.

    Args:
        agent: An agent, or a rule: a function from the raw observation to an action. A rule that
            remembers is an object with `reset()` and `act(observation)`. Either is also given
            `info` or `reward`, if it has an argument of that name.
        env: A Gymnasium id, a function that returns an environment, or an environment. On a
            vector of them, each column plays its share, and a rule is given whole batches. Its
            `reset`, if any, is given `which` `[B]`, true where an episode starts.
        episodes: How many to play.
        seed: With the same seed, every agent and rule meets the same first observations, as long
            as the environment obeys its seed.
        greedy: Take the best action. Otherwise sample, as the agent does when it explores.
        env_kwargs: Passed to `gymnasium.make`, or to the function.
        max_steps: An episode that gets this long is taken to be endless, which is an error.
        cut_short: Score such an episode as it stands, with a warning in place of the error.
    """
    episodes, seed = whole_number("episodes", episodes, 1), whole_number("seed", seed, 0)
    limit = whole_number("max_steps", max_steps, 1)
    if isinstance(agent, Player):
        agent, greedy = agent.agent, agent.greedy
    player: Agent | Rule
    if isinstance(agent, Agent):
        player, packer, device, count = agent, agent.packer, agent.device, _SIDE_BY_SIDE
    else:  # a rule may remember, so it is given one environment
        player, packer, device, count = Rule(agent), None, torch.device("cpu"), 1
    given = isinstance(env, gym.Env) and not isinstance(env, VectorEnv)
    make, count = partial(make_env, env, env_kwargs), 1 if given else min(count, episodes)
    seeds, returns = env_seeds(seed, episodes, purpose=1), list[float]()
    with (
        seeded(seed, device),
        nullcontext(env) if given else opened_env(env, env_kwargs) as first,
        Envs(first, make, count, packer, playing=True, or_fewer=True) as envs,
    ):
        for at in range(0, episodes, envs.count):
            group = seeds[at : at + envs.count]
            returns += _play(player, envs, group, bool(greedy), limit, cut_short)
    return np.array(returns)


def _play(
    player: Any, envs: Envs, seeds: list[int], greedy: bool, limit: int, cut_short: bool
) -> list[float]:
    """One episode for each seed, side by side. Whatever a column plays after it is not counted."""
    envs.reset(seeds)
    acting = Acting(player, envs.count) if isinstance(player, Agent) else None
    rewards, scores = np.zeros(envs.count), dict[int, float]()
    for _ in range(limit):
        actions = (
            acting.decide(envs.observations, greedy) if acting else player.decide(envs, rewards)
        )
        rewards = envs.step(actions, again=False).rewards
        if acting:
            acting.note(rewards, envs.starts)
        for episode in envs.ended:
            if episode.column < len(seeds):
                scores.setdefault(episode.column, episode.score)
        if len(scores) == len(seeds):
            break
    else:
        _report_endless(limit, cut_short)
    return [scores.get(i, envs.scores.returns[i]) for i in range(len(seeds))]


def score_of_run(
    run: Any,
    env: EnvSource,
    env_kwargs: dict[str, Any],
    episodes: int,
    seed: int,
    greedy: bool = True,
) -> float:
    """The mean return of a run's agent. However long an episode is, it does not end the run."""
    limit = max(100_000, 2 * max(run.history["length"], default=0))
    options: dict[str, Any] = {"env_kwargs": env_kwargs, "max_steps": limit, "cut_short": True}
    return float(evaluate(run.agent, env, episodes, seed, greedy, **options).mean())


def _report_endless(limit: int, cut_short: bool) -> None:
    remedy = (
        "Give the environment a time limit (gymnasium.wrappers.TimeLimit, or max_episode_steps)"
    )
    if not cut_short:
        raise ValueError(
            f"An episode did not end within {limit} steps. {remedy}, or raise max_steps."
        )
    warnings.warn(f"An episode was scored on its first {limit} steps. {remedy}.", stacklevel=4)
