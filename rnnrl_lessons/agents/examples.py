"""What an agent is to imitate, checked and put into its own units: a teacher's labels, or logs."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from rnnrl_lessons.agents.acting import Acting
from rnnrl_lessons.agents.base import Agent
from rnnrl_lessons.envs.batched import Batched, first_array, to_numpy
from rnnrl_lessons.envs.packing import entry, naming
from rnnrl_lessons.envs.stepping import checked_reward


class Example(NamedTuple):
    """One episode. Each part is `[T, ...]`, and the observations are packed."""

    observations: np.ndarray
    last_actions: np.ndarray
    last_rewards: np.ndarray
    labels: np.ndarray


class Teacher:
    """A function or an agent. It is shown `info[key]` for the observation, if there is a key."""

    def __init__(self, teacher: Any, key: str | None, student: Agent, env: Any) -> None:
        if not callable(teacher):
            raise TypeError(
                f"teacher must be an agent or a function, got a {type(teacher).__name__}. "
                "For a run, pass run.agent. For a folder or a file, pass rl.load(path)."
            )
        self.teacher, self.key, self.student = teacher, key, student
        is_agent = isinstance(teacher, Agent)
        self.acting = Acting(teacher, student.settings.n_envs) if is_agent else None
        if is_agent and key is None:
            with naming("the teacher, whose own observation can be named with teacher_info"):
                teacher.packer.check(env)

    def labels(self, envs: Any) -> np.ndarray:
        """What it would do now in each environment: `[B, ...]`."""
        teacher, batched, B = self.teacher, isinstance(envs, Batched), len(envs.starts)
        shown = [envs.raw] if batched else [env.latest for env in envs.envs]
        if self.key is not None:
            shown = [(entry(info, "teacher_info", self.key), info) for _, info in shown]
        if self.acting is None:
            answers = [to_numpy(teacher(*each)) for each in shown]
            actions = answers[0] if batched else answers
        elif batched:
            packed = teacher.packer.pack_batch(*shown[0], ~envs.acting, playing=True)
            actions = self.acting.decide(packed, greedy=True)
        else:
            packed = np.stack([teacher.packer.pack(*each, playing=True) for each in shown])
            actions = self.acting.decide(packed, greedy=True)
        if not hasattr(actions, "__len__") or len(actions) != B:
            raise ValueError(f"The teacher of a vector must return {B} actions, got {actions!r}.")
        return _labels(self.student, envs.observations, actions, "the teacher's column")

    def note(self, actions: np.ndarray, rewards: np.ndarray, starts: np.ndarray) -> None:
        """A teacher with a memory must remember what was done, and not what it advised."""
        if self.acting is not None:
            self.acting.actions = self.teacher.actions.from_env(actions, "column")
            self.acting.note(rewards, starts)


def logged(episodes: Iterable[Any], agent: Agent) -> list[Example]:
    """The logs that have any steps."""
    if isinstance(episodes, str | Mapping):
        raise TypeError("episodes must be a list of episodes, or a loaded Minari dataset.")
    examples = [_example(each, agent, f"episode {i}") for i, each in enumerate(episodes)]
    if not any(examples):
        raise ValueError("The episodes hold no steps. Give at least one with an action.")
    return [each for each in examples if each]


def _example(episode: Any, agent: Agent, name: str) -> Example | None:
    def part(key: str, wanted: Any = True) -> Any:
        found = episode.get(key) if isinstance(episode, Mapping) else getattr(episode, key, None)
        if found is None and wanted:
            raise ValueError(f"In {name}: there are no {key}. Give them as a key or an attribute.")
        return to_numpy(found)

    observations, actions = part("observations"), part("actions")
    if isinstance(observations, tuple) and not isinstance(agent.observations.space, spaces.Tuple):
        observations = list(observations)
    with naming(name):
        T, count = len(actions), len(first_array(observations))
    if count not in (T, T + 1):
        raise ValueError(f"In {name}: {T} actions need {T} or {T + 1} observations, got {count}.")
    if not T:
        return None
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
    return Example(packed, np.roll(labels, 1, axis=0), np.roll(rewards, 1), labels)


def _labels(agent: Agent, packed: np.ndarray, actions: Any, place: str) -> np.ndarray:
    labels = agent.actions.from_env(actions, place)
    if agent.packer.mask_size:
        forbidden = agent.packer.split(packed)[2] * agent.actions.encode(labels)
        for i in forbidden.any(1).nonzero()[0]:
            raise ValueError(f"In {place} {i}: the action mask forbids {actions[i]!r}.")
    return labels
