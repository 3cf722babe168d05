"""What an agent is to imitate, checked and put into its own units: a teacher's labels, or logs."""

from collections.abc import Iterable, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from rnnrl_lessons.agents.acting import Acting
from rnnrl_lessons.agents.base import Agent
from rnnrl_lessons.agents.player import Player
from rnnrl_lessons.agents.rules import Rule, shown
from rnnrl_lessons.envs.batches import first_array, naming, to_numpy
from rnnrl_lessons.envs.checking import checked_reward
from rnnrl_lessons.envs.stepping import Envs

_ENDINGS = "terminals timeouts terminations truncations terminated truncated dones done"


class Example(NamedTuple):
    """One episode. Each part is `[T, ...]`, and the observations are packed."""

    observations: np.ndarray
    last_actions: np.ndarray
    last_rewards: np.ndarray
    labels: np.ndarray


class Teacher:
    """An agent or a rule. It is shown `info[key]` for the observation, if there is a key.

    Attributes:
        remembers: It is a rule with one memory, and so can follow only one single environment.
    """

    def __init__(self, teacher: Any, key: str | None, student: Agent, env: Any) -> None:
        self.teacher = teacher = teacher.agent if isinstance(teacher, Player) else teacher
        self.rule = None if isinstance(teacher, Agent) else Rule(teacher, teaching=True, key=key)
        self.remembers = bool(self.rule and (self.rule.reset or self.rule.wanted - {"info"}))
        self.key, self.student, self.rewards = key, student, np.zeros(1)
        if not self.rule:
            self.acting = Acting(teacher, student.settings.n_envs)
            if key is None:
                with naming("the teacher, whose own observation can be named with teacher_info"):
                    teacher.packer.check(env)

    def labels(self, envs: Envs) -> np.ndarray:
        """What it would do now in each environment: `[B, ...]`."""
        if self.rule:
            answers = self.rule.decide(envs, self.rewards)
            actions = to_numpy(answers) if envs.batched else [*map(to_numpy, answers)]
        else:
            seen, packer = shown(envs, self.key), self.teacher.packer
            if envs.batched:
                packed = packer.pack_batch(*seen[0], ~envs.acting, playing=True)
            else:
                packed = np.stack([packer.pack(*each, playing=True) for each in seen])
            actions = self.acting.decide(packed, greedy=True)
        if not hasattr(actions, "__len__") or len(actions) != envs.count:
            raise ValueError(
                f"The teacher of a vector must return {envs.count} actions, got {actions!r}."
            )
        return _labels(
            self.student, envs.observations, actions, "the teacher's column", envs.acting
        )

    def note(self, actions: np.ndarray, rewards: np.ndarray, starts: np.ndarray) -> None:
        """An agent must remember what was done, and not what it advised."""
        self.rewards = rewards
        if not self.rule:
            self.acting.actions = self.teacher.actions.from_env(actions, "column")
            self.acting.note(rewards, starts)


def logged(episodes: Iterable[Any], agent: Agent) -> list[Example]:
    """The episodes of the logs that have any steps. One log may hold several, parted by flags."""
    if isinstance(episodes, str):
        raise TypeError("episodes must be a list of episodes, or a loaded Minari dataset.")
    recorded = SimpleNamespace(
        observation_space=getattr(episodes, "observation_space", agent.observations.space),
        action_space=getattr(episodes, "action_space", agent.actions.space),
    )
    with naming("the dataset"):
        agent.packer.check(recorded)
    logs = enumerate([episodes] if isinstance(episodes, Mapping) else episodes)
    examples = [each for i, log in logs for each in _examples(log, agent, f"episode {i}")]
    if not examples:
        raise ValueError("The episodes hold no steps. Give at least one with an action.")
    return examples


def _examples(episode: Any, agent: Agent, name: str) -> list[Example]:
    def part(key: str, wanted: Any = True) -> Any:
        found = episode.get(key) if isinstance(episode, Mapping) else getattr(episode, key, None)
        if found is None and wanted:
            raise ValueError(f"In {name}: there are no {key}. Give them as a key or an attribute.")
        return to_numpy(found)

    observations, actions = part("observations"), part("actions")
    with naming(name):
        if isinstance(observations, tuple):
            observations = _parts_or_steps(observations, agent.observations.space)
        T, count = len(actions), len(first_array(observations))
    if count not in (T, T + 1):
        raise ValueError(f"In {name}: {T} actions need {T} or {T + 1} observations, got {count}.")
    if not T:
        return []
    infos = part("infos", agent.packer.mask_key and not agent.packer.mask_is_observed) or {}
    if isinstance(infos, list):
        infos = {key: [info.get(key) for info in infos] for key in infos[0]}
    final, place = np.arange(count) == T, f"{name}, step"
    packed = agent.packer.pack_batch(observations, infos, final, what=place)[:T]
    labels, rewards = _labels(agent, packed, actions, place), np.zeros(T, np.float32)
    if agent.inputs.previous_reward:
        if len(given := part("rewards")) != T:
            raise ValueError(f"In {name}: {T} actions need {T} rewards, got {len(given)}.")
        for t, reward in enumerate(given):
            with naming(f"{place} {t}"):
                rewards[t] = checked_reward(reward)
    ended = np.zeros(T, bool)
    for key in _ENDINGS.split():
        if np.ndim(flags := part(key, wanted=False)):  # one flag for a whole episode says nothing
            if np.size(flags) != T:
                raise ValueError(f"In {name}: {T} actions need {T} {key}, got {np.size(flags)}.")
            ended |= np.ravel(flags) > 0
    whole = packed, np.roll(labels, 1, axis=0), np.roll(rewards, 1), labels
    return split(Example(*whole), starts=np.r_[True, ended[:-1]])


def split(steps: Example, starts: np.ndarray) -> list[Example]:
    """Cut consecutive steps into episodes, before each of `starts` `[T]`."""
    cuts = starts.nonzero()[0][1:]
    return [Example(*each) for each in zip(*(np.split(part, cuts) for part in steps))]


def _parts_or_steps(observations: tuple, space: spaces.Space) -> Any:
    """A list holds steps. So does a tuple, unless it holds the parts of a Tuple space."""
    if not isinstance(space, spaces.Tuple):
        return list(observations)
    unclear = (
        isinstance(x, tuple) and not isinstance(s, spaces.Tuple)
        for x, s in zip(observations, space)
    )
    if len(observations) != len(space) or any(unclear):
        raise ValueError(
            "The observations must be a list with one for each step, or a tuple with an array for "
            f"each of the {len(space)} parts."
        )
    return observations


def _labels(
    agent: Agent, packed: np.ndarray, actions: Any, place: str, real: Any = True
) -> np.ndarray:
    labels = agent.actions.from_env(actions, place)
    if agent.packer.mask_size:
        forbidden = agent.packer.split(packed)[2] * agent.actions.encode(labels)
        for i in (forbidden.any(1) & real).nonzero()[0]:
            raise ValueError(f"In {place} {i}: the action mask forbids {actions[i]!r}.")
    return labels
