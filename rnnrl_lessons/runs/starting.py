"""Make the agent that a run begins with: a new one, or a copy of one that has learned."""

import warnings
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv

from rnnrl_lessons.agents import Agent
from rnnrl_lessons.agents.sizing import check_fits
from rnnrl_lessons.envs.batches import column, to_numpy
from rnnrl_lessons.envs.checking import checked_reset
from rnnrl_lessons.envs.making import env_seeds
from rnnrl_lessons.envs.packing import critic_inputs
from rnnrl_lessons.envs.spaces import Observations, spaces_of
from rnnrl_lessons.runs.run import Run
from rnnrl_lessons.runs.saving import load, read_checkpoint

Init = str | Path | Run | Agent

CRITIC_FIRST = 0.2
"""The setting for an actor that has learned, beside a critic that has not."""

_CRITIC_SETTINGS = ("critic", "critic_info", "critic_info_size")
_CRITIC_WEIGHTS = ("trunks.critic.", "value_head.", "q_heads.", "target_", "statistics.critic_")
_REWARD_STATISTICS = ("statistics.return_", "statistics.largest_reward")


def new_agent(
    cls: type[Agent], env: gym.Env, settings: dict[str, Any], seed: int, steps: int = 0
) -> Agent:
    """An agent for `env`. If it could not train for `steps`, it is refused before it is built."""
    return _built(cls, spaces_of(env), env, {}, settings, seed, steps)


def _built(
    cls: type[Agent],
    spaces: tuple,
    env: gym.Env,
    inherited: dict[str, Any],
    given: dict[str, Any],
    seed: int,
    steps: int,
) -> Agent:
    settings = inherited | given
    if isinstance(env, VectorEnv):  # it has the columns that it has
        meant_for = settings if "n_envs" in given else settings | {"n_envs": env.num_envs}
        settings = settings | cls.settings_class.of(meant_for).for_columns(env.num_envs)
    checked = cls.settings_class.of(settings)
    check_fits(checked, Observations(spaces[0], checked.quirks), steps)
    key, size = checked.critic_extras
    if key and not size:
        _, info = checked_reset(env, seed=env_seeds(seed, 1, purpose=0)[0])
        if isinstance(env, VectorEnv) and key in info:
            info = {key: column(to_numpy(info[key]), 0, env.num_envs)}
        settings = {**settings, "critic_info_size": critic_inputs(info, key).size}
    return cls(*spaces, **settings)


def agent_of(init: Init, cls: type[Agent], settings: dict[str, Any]) -> Agent:
    """The agent that `init` stands for. Code that a file cannot hold comes from `settings`."""
    if isinstance(init, Run | Agent):
        agent = init.agent if isinstance(init, Run) else init
        _check_algorithm(agent.name, cls)
        return agent
    if not isinstance(init, str | Path):
        raise TypeError(f"init must be a run, a path or an agent, got a {type(init).__name__}.")
    stored = read_checkpoint(init)["agent"]
    _check_algorithm(stored["algorithm"], cls)
    functions = {name: settings[name] for name in stored["functions"].keys() & settings.keys()}
    return load(init, algorithm=None if stored["plays_like_stock"] else cls, **functions)


def copied_agent(
    cls: type[Agent],
    env: gym.Env,
    settings: dict[str, Any],
    old: Agent,
    seed: int = 0,
    steps: int = 0,
) -> Agent:
    """The weights, normalisation and settings of `old`, with `settings` over the last.

    The scale of the rewards is the new task's, and a critic with other settings is a new one.
    """
    old.packer.check(env)
    declared = {each.name: each.metadata for each in fields(cls.settings_class)}
    inherited = {name: value for name, value in vars(old.settings).items() if name in declared}
    if settings.get("critic_info", inherited.get("critic_info")) != inherited.get("critic_info"):
        inherited["critic_info_size"] = None
    if old.updates:  # its critic has had its turn
        inherited.pop("critic_first", None)
    if "exploration" in inherited:  # it has done its share of random play
        inherited["exploration"] = 0
    spaces = old.observations.space, old.actions.space
    agent = _built(cls, spaces, env, inherited, settings, seed, steps)
    agent.taught = True

    changes, fresh = _changes(old, agent), [*_REWARD_STATISTICS]
    fresh += [
        rules["resets"]
        for name, rules in declared.items()
        if name in settings and rules.get("resets")
    ]
    for name, (was, now) in changes.items():
        if declared[name].get("init") == "refused":
            raise ValueError(
                f"The agent in init has {name}={was!r}, and its weights do not suit {now!r}. "
                f"Leave {name} out, or train without init."
            )
        if declared[name].get("init") == "warned":
            message = (
                f"{name}={now!r} has no effect: it chooses first weights, and init gives those."
            )
            warnings.warn(message, stacklevel=3)
    if changes.keys() & _CRITIC_SETTINGS:
        print("The critic's settings have changed, so the actor is copied and the critic is new.")
        fresh += _CRITIC_WEIGHTS
        if "critic_first" not in settings:
            agent.settings = replace(agent.settings, critic_first=CRITIC_FIRST)
    _copy_weights(old, agent, tuple(fresh))
    return agent


def _changes(old: Agent, new: Agent) -> dict[str, tuple[Any, Any]]:
    """Each setting that differs, with both values. Two functions count as the same."""
    both = [vars(a.settings) | {"previous_action": a.inputs.previous_action} for a in (old, new)]
    pairs = {name: (both[0][name], now) for name, now in both[1].items() if name in both[0]}
    return {
        n: (a, b) for n, (a, b) in pairs.items() if a != b and not (callable(a) and callable(b))
    }


def _copy_weights(old: Agent, new: Agent, fresh: tuple[str, ...]) -> None:
    """All but those whose names begin with one of `fresh`. What was frozen stays so."""
    copied = {name: x for name, x in old.state_dict().items() if not name.startswith(fresh)}
    own = {name: x for name, x in new.state_dict().items() if name.startswith(fresh)}
    try:
        new.load_state_dict(copied | own)
    except RuntimeError as error:
        raise ValueError(f"The weights in init do not fit: keep its class. {error}") from error
    for name, weights in old.named_parameters():
        if name in copied and not weights.requires_grad:
            new.get_parameter(name).requires_grad_(False)
    new.reset_targets()


def _check_algorithm(name: str, cls: type[Agent]) -> None:
    if name != cls.name:
        raise ValueError(f"init is a {name} agent, so it cannot start {cls.name}. Train {name}.")
