"""Make single environments into one of Gymnasium's vectors, whose observations come packed."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any

import gymnasium as gym
import numpy as np

from rnnrl_lessons.envs.checking import checked_reset, checked_step
from rnnrl_lessons.envs.packing import Packer
from rnnrl_lessons.envs.scores import is_report
from rnnrl_lessons.envs.wrapped import keep_score

SAME_ENV = (
    "env returned the same environment twice. Make a new one at each call, as in "
    "`lambda: MyEnv()`. With only one to give, set n_envs=1 and leave eval_every at 0."
)
_NOTHING = gym.spaces.Box(0, 1, (1,), np.uint8)


class Checked(gym.Wrapper):
    """Checks and packs all that an environment returns, before a vector can cast or merge it.

    Args:
        packer: `None` for a rule, which reads `latest` and may use spaces of any kind.

    Attributes:
        latest: The observation and the info, as the environment gave them.
        resting: It has played its episode, and waits for the other columns to finish theirs.
    """

    def __init__(self, env: gym.Env, packer: Packer | None, playing: bool) -> None:
        super().__init__(env)
        self.packer, self.playing, self.resting = packer, playing, False
        self.key = keep_score(env) or "episode"
        self.observation_space = packer.packed_space if packer else _NOTHING
        self.packed = np.zeros(self.observation_space.shape, self.observation_space.dtype)
        if packer:
            packer.check(env)
        else:
            self.action_space = _NOTHING  # so the vector hands on each action as it is

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        if not self.resting:
            self._keep(*checked_reset(self.env, seed=seed, options=None), terminated=False)
        return self.packed, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        if self.resting:
            return self.packed, 0.0, False, False, {}
        observation, reward, terminated, truncated, info = checked_step(self.env, action)
        self._keep(observation, info, terminated)
        reported = info and isinstance(info, dict) and is_report(info.get(self.key))
        score = {self.key: {"r": float(np.squeeze(info[self.key]["r"]))}} if reported else {}
        return self.packed, reward, terminated, truncated, score

    def _keep(self, observation: Any, info: Any, terminated: bool) -> None:
        self.latest = observation, info
        if self.packer:
            self.packed = self.packer.pack(observation, info, terminated, self.playing)

    def close(self) -> None:
        """Whoever made the environment closes it."""


def copies(first: Any, make: Callable[[], Any], count: int, opened: ExitStack) -> list[Any]:
    """`first` and more like it, which `opened` will close. Fewer, if `make` repeats itself."""
    made = {id(first.unwrapped): first}
    while len(made) < count and id((env := make()).unwrapped) not in made:
        made[id(env.unwrapped)] = opened.enter_context(closing(env))
    return list(made.values())
